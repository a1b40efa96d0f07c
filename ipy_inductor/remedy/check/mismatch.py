"""What is behind a difference from eager: which operator, and whether a fault, rounding or torch's cache."""

from __future__ import annotations

import contextlib
import dataclasses

import torch
from torch.utils._pytree import tree_leaves

from ipy_inductor.bridge.carry import Uncarried
from ipy_inductor.bridge.isolation.replayer import Replayer
from ipy_inductor.bridge.recording import provenance
from ipy_inductor.bridge.recording.captured_graph import CapturedGraph
from ipy_inductor.bridge.replay import graph_variants
from ipy_inductor.bridge.replay.change import Change
from ipy_inductor.bridge.replay.outcome import Symptom
from ipy_inductor.bridge.replay.subjects.graph import Graph
from ipy_inductor.bridge.replay.variant import Variant
from ipy_inductor.diagnose.evidence import Evidence, Suspect
from ipy_inductor.remedy.first_to_fail import first_to_fail
from ipy_inductor.remedy.search import BUDGET, Clock, OutOfTime
from ipy_inductor.worker.outcomes import Unavailable

_EMULATE = "torch._inductor.config.emulate_precision_casts = True"
_HALF = (torch.float16, torch.bfloat16)
_REMOVED = (
    "Eager rounds to half precision after each operator, while compiled code keeps float32 within a kernel. "
    f"With `{_EMULATE}` it rounds as eager does, and then matched."
)
_ROUNDING = (
    "This is rounding, not a fault: compiled code is about as close to a float64 run as eager is, or closer. "
    "Compute this part in a wider dtype, or allow for it with --rtol and --atol."
)
_STALE = (
    "The code came from torch's cache, and a new compile of the same graph matches eager: the cache's key misses "
    "something that changed. --fresh compiles past the cache."
)
_STALE_FLOAT = (
    "That may be a Python float; `torch._dynamo.config.specialize_float = True` puts floats in the key."
)
_NOT_REPEATED = "A second compile of the same graph matches eager, so the operator and the line are guesses."
_FAULT = "Rounding does not explain it. `%inductor_fix` looks for a workaround."
_UNEXPLAINED_IN_HALF = (
    "It stayed when compiled code was asked to round as eager does, though half precision may still play a part. "
    "`%inductor_fix` looks for a workaround."
)


@dataclasses.dataclass
class Mismatch:
    difference: Symptom
    call: int = 1
    is_rounding: bool = False
    suspects: list[Suspect] = dataclasses.field(default_factory=list)
    hints: list[str] = dataclasses.field(default_factory=list)

    @property
    def headline(self) -> str:
        first = self.suspects[0] if self.suspects else None
        return "".join(
            [
                "Compiled code disagrees with eager",
                " by rounding" if self.is_rounding else "",
                f" on call {self.call:,}" if self.call > 1 else "",
                f", first at {first.origin.target}" if first and not first.guess else "",
                f": {self.difference.text}",
            ]
        )

    @property
    def message(self) -> str:
        """With the hints, for code that meets the exception outside a captured cell."""
        return "\n  Hint: ".join([self.headline, *self.hints])

    def amend(self, evidence: Evidence) -> None:
        evidence.kind, evidence.stage, evidence.process = "mismatch", "run", "worker"
        evidence.headline, evidence.suspects, evidence.hints = self.headline, self.suspects, self.hints


def explain(
    mismatch: Mismatch, captured: CapturedGraph, replayer: Replayer[Graph], variant: Variant, clock: Clock
) -> Mismatch:
    """Fills in what a few more compiles can tell within the budget."""
    clock.budget = clock.elapsed + BUDGET
    module, variant = replayer.subject.module, dataclasses.replace(variant, caches="ignore")
    mismatch.suspects = _guesses(module)
    with contextlib.suppress(OutOfTime, Uncarried, Unavailable):
        clock.doing = "compiling the graph again, to find the cause"
        if replayer.attempt(variant).passed:
            stale = [_STALE, *([_STALE_FLOAT] if _has_float_arguments(module) else [])]
            cached = any(entry["cached"] for entry in captured.graphs)
            mismatch.hints = stale if cached else [_NOT_REPEATED]
            return mismatch
        if mismatch.difference.name == "values":
            mismatch.hints = [_ROUNDING if mismatch.is_rounding else _FAULT]
            emulated = dataclasses.replace(
                variant, change=Change(f"import torch._inductor.config\n{_EMULATE}")
            )
            if _uses_half(module) and replayer.attempt(emulated).passed:
                mismatch.is_rounding, mismatch.hints = True, [_REMOVED]
            elif _uses_half(module) and not mismatch.is_rounding:
                mismatch.hints = [_UNEXPLAINED_IN_HALF]
        mismatch.suspects = first_to_fail(replayer, variant, clock, lambda outcome: outcome.differs)
    return mismatch


def _guesses(module: torch.fx.GraphModule) -> list[Suspect]:
    """The last steps first, and before them those that take a float: it is what a cache's key can miss."""
    steps = sorted(graph_variants.steps(module), key=_takes_float)[::-1]
    return [Suspect(None, provenance.origin_of(node), guess=True) for node in steps]


def _takes_float(node: torch.fx.Node) -> bool:
    return any(isinstance(one.meta.get("example_value"), torch.SymFloat) for one in node.all_input_nodes)


def _has_float_arguments(module: torch.fx.GraphModule) -> bool:
    return any(map(_takes_float, module.graph.nodes))


def _uses_half(module: torch.fx.GraphModule) -> bool:
    values = tree_leaves([node.meta.get("example_value") for node in module.graph.nodes])
    return any(isinstance(value, torch.Tensor) and value.dtype in _HALF for value in values)
