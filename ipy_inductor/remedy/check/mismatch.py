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
from ipy_inductor.bridge.replay.settings import INDUCTOR
from ipy_inductor.bridge.replay.subjects.graph import Graph
from ipy_inductor.bridge.replay.variant import Variant
from ipy_inductor.diagnose.evidence import CheckedCause, Evidence, Suspect
from ipy_inductor.remedy.first_to_fail import first_to_fail
from ipy_inductor.remedy.search import BUDGET, Clock, OutOfTime
from ipy_inductor.worker.outcomes import Unavailable

from . import gradients

_EMULATE = "torch._inductor.config.emulate_precision_casts = True"
_HALF = (torch.float16, torch.bfloat16)
_REMOVED = (
    "Eager rounds to half precision after each operator, while compiled code keeps float32 within a kernel. "
    f"With `{_EMULATE}` it rounds as eager does, and then matched."
)
ROUNDING = (
    "This is rounding, not a fault: compiled code is about as close to a float64 run as eager is, or closer. "
    "Compute this part in a wider dtype, or allow for it with --rtol and --atol."
)
_STALE = (
    "The code came from torch's cache. On the same inputs, the graph differs again when it is taken from there, and "
    "matches eager when it is compiled anew: the cache's key misses something. --fresh compiles past the cache."
)
_MAYBE_STALE = (
    "The code came from torch's cache, and a new compile matches eager on the same inputs. That the cached code is out "
    "of date is a guess, which --fresh would test."
)
_UNFREEZE = "Call `torch.compiler.reset()` after changing a weight, or leave freezing off."
FROZEN = f"With freezing, compiled code keeps the weights that it was compiled with. A new compile matches. {_UNFREEZE}"
MAYBE_FROZEN = (
    "Freezing is on, and a new compile matches eager. Most likely a weight has changed since the code was compiled. "
    f"{_UNFREEZE}"
)
_AUTOCAST_OFF = 'torch._functorch.config.backward_pass_autocast = "off"'
_AUTOCAST = (
    "Torch compiles the backward as if it were called under the same autocast as the forward, so what the forward "
    f"keeps in float32 is narrowed there. With `{_AUTOCAST_OFF}` it matched; set that before the first call."
)
_STALE_FLOAT = (
    "It may be a Python float; `torch._dynamo.config.specialize_float = True` puts floats in the key."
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
    rule: CheckedCause | None = None
    cause: str = ""  # a clause, if an experiment has shown it

    @property
    def headline(self) -> str:
        first = self.suspects[0] if self.suspects else None
        return "".join(
            [
                "Compiled code disagrees with eager",
                " by rounding" if self.is_rounding else "",
                f" on call {self.call:,}" if self.call > 1 else "",
                f", since {self.cause}" if self.cause else "",
                f", first at {first.origin.target}" if first and not (first.guess or self.cause) else "",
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
        evidence.rule = self.rule


def explain(
    mismatch: Mismatch, captured: CapturedGraph, replayer: Replayer[Graph], variant: Variant, clock: Clock
) -> Mismatch:
    """Fills in what a few more compiles can tell within the budget."""
    clock.budget = clock.elapsed + BUDGET
    module = replayer.subject.module
    variant = dataclasses.replace(variant, caches="ignore", weighs_rounding=True)
    mismatch.suspects = _guesses(module)
    with contextlib.suppress(OutOfTime, Uncarried, Unavailable):
        clock.doing = "compiling the graph again, to find the cause"
        again = replayer.attempt(variant)
        if again.passed and not again.skipped:
            _not_repeated(mismatch, captured, replayer, variant)
        if not again.differs:
            return mismatch
        if mismatch.difference.name == "values":
            if again.phase == "backward" and _is_autocast(mismatch, replayer, variant):
                return mismatch
            mismatch.is_rounding = mismatch.is_rounding or again.is_rounding
            mismatch.hints = [ROUNDING if mismatch.is_rounding else _FAULT]
            emulated = replayer.attempt(_with(variant, _EMULATE)) if _uses_half(module) else None
            if emulated and emulated.passed:
                mismatch.is_rounding, mismatch.hints = True, [_REMOVED]
            elif emulated and emulated.differs and not mismatch.is_rounding:
                mismatch.hints = [_UNEXPLAINED_IN_HALF]
        graph = replayer.subject
        # A beginning of the graph has other outputs, which the user's gradients do not fit.
        plain = replayer.of(Graph(module, graph.values, graph.computed, graph.triton))
        if getattr(graph, "backward", None) is None or plain.attempt(variant).differs:
            mismatch.suspects = first_to_fail(plain, variant, clock, lambda outcome: outcome.differs)
    return mismatch


def _with(variant: Variant, setting: str) -> Variant:
    module = setting.partition(" = ")[0].rpartition(".")[0]
    return dataclasses.replace(variant, change=Change(f"import {module}\n{setting}"))


def _not_repeated(
    mismatch: Mismatch, captured: CapturedGraph, replayer: Replayer[Graph], variant: Variant
) -> None:
    """A compile past the cache has matched, on the same inputs and gradients."""
    mismatch.hints = [_NOT_REPEATED]
    if replayer.state.config.get((INDUCTOR, "freezing")) and not replayer.state.process.modes.grad:
        mismatch.rule, mismatch.hints = "frozen_weight", [MAYBE_FROZEN]
    elif any(entry["cached"] for entry in captured.graphs):
        mismatch.hints = [_MAYBE_STALE]
        if replayer.attempt(dataclasses.replace(variant, caches="read")).differs:
            mismatch.hints = [_STALE]
        mismatch.hints += [_STALE_FLOAT] if _has_float_arguments(replayer.subject.module) else []


def _is_autocast(mismatch: Mismatch, replayer: Replayer[Graph], variant: Variant) -> bool:
    if not any(is_on for is_on, _ in replayer.state.process.modes.autocast.values()):
        return False
    if not replayer.attempt(_with(variant, _AUTOCAST_OFF)).passed:
        return False
    mismatch.rule, mismatch.hints = "backward_autocast", [_AUTOCAST]
    mismatch.cause = "its backward runs under the forward's autocast"
    mismatch.suspects = gradients.kept_wide(replayer.subject.module) or mismatch.suspects
    return True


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
