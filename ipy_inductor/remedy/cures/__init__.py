"""The catalogue of cures, by the id of the rule that recognises their cause. Reading it imports none of them.

A proposal is a function from a `Situation` to `Cure`s, named here as "module:function". It need not be sure, since
nothing is offered that was not run. Its module's `EXAMPLES` show what it must change, and what it must not.
"""

from __future__ import annotations

import pkgutil
from collections.abc import Callable, Iterable
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from ipy_inductor.remedy.plans import Cure

    from .situation import Situation

Proposal = Callable[["Situation"], Iterable["Cure"]]

SEARCH_HINT = "`%inductor_fix` looks for a change that cures this."

REGIONS = "regions:largest_that_trace"

# Cheapest first.
BY_RULE: dict[str, tuple[str, ...]] = {
    "backward_autocast": ("wrong_results:backward_without_autocast",),
    "backward_in_graph": ("settings:TRACE_BACKWARD",),
    "bypassed": ("regions:in_place",),
    "data_dependent_branch": ("branches:without_branch",),
    "data_dependent_size": ("statements:check_size",),
    "donated_buffer": ("settings:KEEP_SAVED_TENSORS",),
    "dynamic_output_shape": ("settings:KEEP_DYNAMIC_SHAPES",),
    "export_constraints": ("exports:within_limits",),
    "export_input_type": ("exports:register_classes",),
    "export_output_type": ("exports:register_classes",),
    "frozen_weight": ("wrong_results:without_freezing", "wrong_results:reset_before_call"),
    "hook_added_late": ("wrong_results:GUARD_HOOKS", "wrong_results:reset_before_call"),
    "legacy_variable": ("calls:detach_variables",),
    "logging_call": ("settings:for_logging",),
    "marked_dimension_fixed": ("calls:soften_marks", "settings:IGNORE_MARKS"),
    "onednn_lstm": ("settings:without_onednn",),
    "parameter_in_graph": ("settings:TRACE_PARAMETERS",),
    "recompile": ("rewrites:rate_as_tensor", "settings:against_recompiles"),
    "recompile_limit": ("rewrites:rate_as_tensor", "settings:against_recompiles", "settings:raise_limit"),
    "rejected_operation": ("calls:modern_constructors",),
    "recurrent_layer": ("settings:TRACE_RNNS",),
    "scalar_output": ("settings:KEEP_SCALARS",),
    "side_effect_in_checkpoint": ("settings:ALLOW_CHECKPOINT_EFFECTS",),
    "symbolic_flag": ("rewrites:plain_bool",),
    "skipped_call": ("python_values:skip_housekeeping",),
    "stale_code": ("wrong_results:reset_before_call",),
    "unused_output": ("wrong_results:detach_output",),
    "written_before_backward": ("statements:copy_before_writing",),
    # These are left to the general means.
    **dict.fromkeys(
        (
            "data_dependent_loop", "disabled_function", "feature_in_use", "generator_argument", "graph_break",
            "no_lowering", "python_random", "side_effect_in_operator",
            "symbolic_size", "torchscript_module", "unsupported_dtype", "zero_tensor",
            "inference_tensor", "library_asks_for_break", "object_as_argument", "retain_grad", "side_effect_in_hook",
        ),
        (),
    ),
}  # fmt: skip
# For any cause, by the name of the lowest `Rank` that they yield. Each is called only when that rank's turn has come.
GENERAL: dict[str, tuple[str, ...]] = {
    "KNOWN": ("rewrites:other_layout", "inductor:likeliest"),
    "GENERAL": (
        "exports:register_unnamed_classes",
        "named_settings:named_by_torch",
        "switches:other_argument",
        "switches:other_implementation",
        "python_values:numpy_scalars_as_numbers",
        "python_values:trace_by_running",
        "inductor:fewest_fallbacks",
        "layers:flip_switches",
        "inductor:other_fallbacks",
    ),
    "BOUNDARY": (REGIONS, "breaks:keep_helper_out", "breaks:keep_statement_out"),
    "LAST": ("breaks:drop_fullgraph", "skipped_frames:keep_cause_out"),
}


def is_worth_searching(rule: str | None, eager_fails: bool) -> bool:
    """A rule that is not in the catalogue has a cause which no change to the code or the compiler cures."""
    return not eager_fails and (rule is None or rule in BY_RULE)


def proposal(name: str) -> Proposal:
    found: Proposal = pkgutil.resolve_name(f"{__name__}.{name}")
    return found
