"""Cures that are settings of Dynamo, functorch or Inductor."""

from __future__ import annotations

import dataclasses
import re
from collections.abc import Iterator

from ipy_inductor.bridge.replay import settings
from ipy_inductor.bridge.replay.settings import DYNAMO, FUNCTORCH, INDUCTOR
from ipy_inductor.remedy.plans import Cure, Rank

from .example import Example
from .situation import Situation

_NAME_GUARD = re.compile(r"""== (['"])[^\d'"]*\1""")


@dataclasses.dataclass(frozen=True)
class Setting:
    """A proposal. It yields nothing if this torch lacks the setting, or if the user has set it themselves."""

    module: str
    key: str
    value: float
    title: str
    cost: str
    device: str | None = None  # "cpu" or "gpu", if it bears on only one

    def __call__(self, situation: Situation) -> Iterator[Cure]:
        is_open = settings.has_default(situation.state, self.module, self.key)
        if is_open and settings.default_of(self.module, self.key) != self.value:
            yield Cure(
                f"{self.title} ({self.key} = {self.value})",
                f"{self.cost}.",
                (f"import {self.module}",),
                (f"{self.module}.{self.key} = {self.value!r}",),
                is_for_inductor=self.module == INDUCTOR,
            )


# fmt: off
TRACE_RNNS = Setting(DYNAMO, "allow_rnn", True, "Trace recurrent layers",
    "Their time steps are unrolled, so long sequences compile slowly")
KEEP_SCALARS = Setting(DYNAMO, "capture_scalar_outputs", True, "Keep `item()` in the graph",
    "Such numbers are unknown while compiling")
KEEP_DYNAMIC_SHAPES = Setting(DYNAMO, "capture_dynamic_output_shape_ops", True,
    "Keep sizes that depend on data in the graph", "Such sizes are unknown while compiling")
ALLOW_CHECKPOINT_EFFECTS = Setting(DYNAMO, "skip_fwd_side_effects_in_bwd_under_checkpoint", True,
    "Allow side effects under checkpoint", "They happen in the forward only, and not when the backward recomputes")
TRACE_BACKWARD = Setting(DYNAMO, "trace_autograd_ops", True, "Trace `backward` and `autograd.grad`",
    "Torch calls this experimental")
TRACE_PARAMETERS = Setting(DYNAMO, "graph_break_on_nn_param_ctor", False, "Trace the making of a Parameter",
    "Torch calls this experimental")
IGNORE_MARKS = Setting(DYNAMO, "allow_ignore_mark_dynamic", True, "Let a marked dimension be fixed",
    "Another size of it compiles again, with no error")
KEEP_SAVED_TENSORS = Setting(FUNCTORCH, "donated_buffer", False, "Keep the tensors saved for the backward",
    "The backward cannot reuse their memory")
_LETTING_VARY = (
    Setting(DYNAMO, "allow_unspec_int_on_nn_module", True, "Let a module's integers vary",
        "Code is no longer specialised to them once they have changed"),
    Setting(DYNAMO, "assume_static_by_default", False, "Compile for any size from the first call",
        "Kernels are not specialised to sizes, and can be slower"),
    Setting(DYNAMO, "force_parameter_static_shapes", False, "Let the shapes of parameters vary",
        "Kernels are not specialised to them, and can be slower"),
)
_MORE_RECOMPILES = Setting(DYNAMO, "recompile_limit", 64, "Allow more recompiles",
    "Each new value still compiles once, and after 64 values the function runs in eager again")
# For a graph that fails in Inductor, narrowest first. None of them stops it from generating code.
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
# fmt: on


def against_recompiles(situation: Situation) -> Iterator[Cure]:
    """Each alone, with one that torch names first, and then all together."""
    ordered = sorted(_LETTING_VARY, key=lambda setting: setting.key not in situation.text)
    cures = [cure for setting in ordered for cure in setting(situation)]
    yield from cures
    if len(cures) > 1:
        yield Cure(
            "Let sizes, a module's integers and the shapes of parameters vary",
            "Kernels are not specialised to any of them, and can be slower.",
            cures[0].imports,
            tuple(line for cure in cures for line in cure.statements),
        )


def raise_limit(situation: Situation) -> Iterator[Cure]:
    """A string with no digits names one of a few choices. Any other value must be seen to come round again."""
    for cure in _MORE_RECOMPILES(situation):
        yield dataclasses.replace(
            cure,
            rank=Rank.GENERAL,
            raises_limit=True,
            only_postpones=not _NAME_GUARD.search(situation.text),
        )


def without_onednn(situation: Situation) -> Iterator[Cure]:
    """An LSTM on the CPU is traced into an operator of oneDNN's that cannot be lowered, or that saves a None."""
    # https://github.com/pytorch/pytorch/issues/158007
    cost = "Convolutions and recurrent layers on the CPU can be slower, in eager too."
    yield Cure("Turn oneDNN off", cost, statements=("torch.backends.mkldnn.enabled = False",))


def for_logging(situation: Situation) -> Iterator[Cure]:
    if (name := situation.names.get("logging_function")) is None:
        return
    if not name.startswith("logging.Logger."):  # torch can postpone only plain functions
        cure = Cure(f"Run `{name}` after the graph", f"What `{name}` writes comes later.")
        yield from _adding(name, ("reorderable_logging_functions",), cure, situation)
    cure = Cure(f"Skip `{name}` in compiled code", differs=(f"`{name}` writes nothing in compiled code.",))
    yield from _adding(name, ("ignore_logging_functions", "ignore_logger_methods"), cure, situation)


def _adding(name: str, keys: tuple[str, ...], cure: Cure, situation: Situation) -> Iterator[Cure]:
    """`keys` are what torch's releases call the set."""
    imports = (f"import {DYNAMO}", *([f"import {name.partition('.')[0]}"] if "." in name else []))
    for key in [key for key in keys if settings.has_default(situation.state, DYNAMO, key)][:1]:
        yield dataclasses.replace(cure, imports=imports, statements=(f"{DYNAMO}.{key}.add({name})",))


EXAMPLES = (
    Example(TRACE_RNNS, "pass  # <-", "torch._dynamo.config.allow_rnn = True"),
    Example(
        IGNORE_MARKS,
        "import torch._dynamo\ntorch._dynamo.config.allow_ignore_mark_dynamic = True  # <-",
        None,
    ),
    Example(
        against_recompiles, "pass  # <-", "static_shapes = False", text="Set force_parameter_static_shapes"
    ),
    Example(
        for_logging,
        "pass  # <-",
        "reorderable_logging_functions.add(print)",
        names={"logging_function": "print"},
    ),
    Example(
        for_logging,
        "pass  # <-",
        ".add(logging.Logger.info)",
        names={"logging_function": "logging.Logger.info"},
    ),
    Example(for_logging, "pass  # <-", None),
)
