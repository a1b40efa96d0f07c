"""Cures that are settings of Dynamo, functorch or Inductor."""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple

from ipy_inductor.bridge.carry.state import State
from ipy_inductor.bridge.replay import settings
from ipy_inductor.bridge.replay.settings import DYNAMO, FUNCTORCH, INDUCTOR
from ipy_inductor.remedy.workarounds import Cure

from .fault import Fault


class Setting(NamedTuple):
    module: str
    key: str
    value: int
    title: str
    cost: str
    pattern: str = ""  # searched in torch's text of the fault

    def cures(self, state: State) -> Iterator[Cure]:
        """None if this torch lacks it, or if the user has set it themselves."""
        if (
            settings.has_default(state, self.module, self.key)
            and settings.default_of(self.module, self.key) != self.value
        ):
            statements = (f"{self.module}.{self.key} = {self.value!r}",)
            yield Cure(
                f"{self.title} ({self.key} = {self.value})",
                f"{self.cost}.",
                (f"import {self.module}",),
                statements,
            )


_RECOMPILES = r"\b[Rr]ecompil|RecompileLimit"
# fmt: off
SETTINGS = (
    Setting(DYNAMO, "allow_rnn", True, "Trace recurrent layers",
        "Their time steps are unrolled, so long sequences compile slowly", r"RNN, GRU, or LSTM"),
    Setting(DYNAMO, "capture_scalar_outputs", True, "Keep `item()` in the graph",
        "Such numbers are unknown while compiling", r"Tensor\.item|capture_scalar_outputs|tolist"),
    Setting(DYNAMO, "capture_dynamic_output_shape_ops", True, "Keep sizes that depend on data in the graph",
        "Such sizes are unknown while compiling", r"Dynamic shape operator|capture_dynamic_output_shape_ops"),
    Setting(DYNAMO, "skip_fwd_side_effects_in_bwd_under_checkpoint", True, "Allow side effects under checkpoint",
        "They happen in the forward only, and not again when the backward recomputes", r"(?i)checkpoint|side effect"),
    Setting(DYNAMO, "trace_autograd_ops", True, "Trace `backward` and `autograd.grad`",
        "Torch calls this experimental", r"trace_autograd_ops|Tensor\.backward"),
    Setting(DYNAMO, "graph_break_on_nn_param_ctor", False, "Trace the making of a Parameter",
        "Torch calls this experimental", r"graph_break_on_nn_param_ctor|nn\.Parameter\(\)"),
    Setting(DYNAMO, "allow_ignore_mark_dynamic", True, "Let a marked dimension be fixed",
        "Another size of it compiles again, with no error", r"Constraints violated"),
    Setting(FUNCTORCH, "donated_buffer", False, "Keep the tensors saved for the backward",
        "The backward cannot reuse their memory", r"donated buffers"),
    Setting(DYNAMO, "allow_unspec_int_on_nn_module", True, "Let a module's integers vary",
        "Code is no longer specialised to them once they have changed", _RECOMPILES),
    Setting(DYNAMO, "assume_static_by_default", False, "Compile for any size from the first call",
        "Kernels are not specialised to sizes, and can be slower", _RECOMPILES),
    Setting(DYNAMO, "force_parameter_static_shapes", False, "Let the shapes of parameters vary",
        "Kernels are not specialised to them, and can be slower", _RECOMPILES),
    Setting(DYNAMO, "recompile_limit", 64, "Allow more recompiles",
        "Each new value still compiles again, until the higher limit", r"(?i)RecompileLimit|recompile_limit reached"),
)
# For a graph that fails in Inductor, narrowest first. None of them stops it from generating code.
# Here the pattern is searched in words for the graph: "cpu" or "gpu", and "half" if it has such tensors.
SWITCHES = (
    Setting(INDUCTOR, "cpp.simdlen", 1, "Generate C++ without vector types", "Kernels can be far slower", "cpu"),
    Setting(INDUCTOR, "max_fusion_size", 1, "Do not fuse loops", "More kernels run, with more memory traffic"),
    Setting(INDUCTOR, "inplace_buffers", False, "Do not compute in place", "Graphs take more memory"),
    Setting(INDUCTOR, "allow_buffer_reuse", False, "Do not reuse buffers", "Graphs allocate more often"),
    Setting(INDUCTOR, "pattern_matcher", False, "Turn off pattern matching", "Patterns like attention stay unfused"),
    Setting(INDUCTOR, "layout_optimization", False, "Keep eager's memory layouts", "Convolutions can be slower"),
    Setting(INDUCTOR, "split_reductions", False, "Do not split reductions", "Long ones are less parallel", "gpu"),
    Setting(INDUCTOR, "triton.persistent_reductions", False, "Loop in every reduction", "Short ones are slower", "gpu"),
    Setting(INDUCTOR, "joint_graph_constant_folding", False, "Do not fold constants", "Each call computes them"),
    Setting(INDUCTOR, "realize_opcount_threshold", 1, "Store intermediate results", "There is more memory traffic"),
)
ROUNDING = Setting(INDUCTOR, "emulate_precision_casts", True, "Round as eager does",
    "Half-precision kernels do extra casts")
# What torch says of a call that only logs, and the function that it names.
_LOGGING = (
    (r"builtin operator `print`|Reordered logging|[Dd]ebugging function", "print"),
    (r"`_warnings\.warn\.?`", "warnings.warn"),
    (r'logging[/\\]__init__\.py", line \d+, in (debug|info|warning|error|log)\b', r"logging.\1"),
    (r"method: <\w*Logger .*?>\.(\w+),", r"logging.Logger.\1"),
)
# fmt: on


def matching(fault: Fault) -> Iterator[Cure]:
    for setting in SETTINGS:
        if fault.says(setting.pattern):
            yield from setting.cures(fault.state)


def without_onednn(fault: Fault) -> Iterator[Cure]:
    """An LSTM on the CPU is traced into an operator of oneDNN's that cannot be lowered, or that saves a None."""
    # https://github.com/pytorch/pytorch/issues/158007
    if fault.says(r"mkldnn_rnn|'NoneType' object has no attribute '_is_view'"):
        cost = "Convolutions and recurrent layers on the CPU can be slower, in eager too."
        yield Cure("Turn oneDNN off", cost, statements=("torch.backends.mkldnn.enabled = False",))


def for_logging(fault: Fault) -> Iterator[Cure]:
    for pattern, template in _LOGGING:
        if match := fault.says(pattern):
            name = match.expand(template)
            if ".Logger." not in name:  # torch can postpone only plain functions
                title, cost = f"Run `{name}` after the graph", f"What `{name}` writes comes later."
                yield from _adding(name, ("reorderable_logging_functions",), title, cost, fault.state)
            title, cost = f"Skip `{name}` in compiled code", f"`{name}` writes nothing there."
            yield from _adding(
                name, ("ignore_logging_functions", "ignore_logger_methods"), title, cost, fault.state
            )


def _adding(name: str, keys: tuple[str, ...], title: str, cost: str, state: State) -> Iterator[Cure]:
    """`keys` are what torch's releases call the set."""
    imports = (f"import {DYNAMO}", *([f"import {name.partition('.')[0]}"] if "." in name else []))
    for key in [key for key in keys if settings.has_default(state, DYNAMO, key)][:1]:
        yield Cure(title, cost, imports, (f"{DYNAMO}.{key}.add({name})",))
