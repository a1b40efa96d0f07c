"""The job that checks, in eager, that an edit changes nothing: on today's input, and on each side of a branch."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Sequence
from typing import NamedTuple

import torch

from ipy_inductor.bridge import patch_points
from ipy_inductor.bridge.carry.pickling import Serializer
from ipy_inductor.bridge.jobs.base import TorchJob
from ipy_inductor.bridge.patching import Patch, R
from ipy_inductor.bridge.replay import graph_call
from ipy_inductor.bridge.replay.attempt import symptom_of
from ipy_inductor.bridge.replay.compare import Results, Tolerance
from ipy_inductor.bridge.replay.packing import PackedCalls
from ipy_inductor.worker import link

from .edited_code import Edits
from .results import Run, random_states


class Versions(NamedTuple):
    when: str  # "where the condition is true"
    before: Edits
    after: Edits


@dataclasses.dataclass
class SameMeaning(TorchJob[str | None]):
    """Its result is the first difference."""

    packed: PackedCalls
    pairs: list[Versions]

    def perform(self, serializer: Serializer) -> str | None:
        link.retire()
        Patch(patch_points.TORCH_COND, _plain_cond).apply()
        for when, before, after in self.pairs:
            if difference := self._difference(before, after):
                return f"{when}, {difference}"
        return None

    def _difference(self, before: Edits, after: Edits) -> str | None:
        want, got = self._results(before), self._results(after)
        if isinstance(want, str) or isinstance(got, str):
            if isinstance(want, str) == isinstance(got, str):
                return None
            return f"the edited code raises {got}" if isinstance(got, str) else "only the original raises"
        comparison = graph_call.comparison_with(want, Tolerance(), lambda wide: {})
        found = comparison.first_difference({**dict.fromkeys(want), **got})
        return found.text.replace("eager", "the original") if found else None

    def _results(self, edits: Edits) -> Results | str:
        """Or the error."""
        loaded = edits.load(self.packed, eager=True)
        run = Run(loaded)
        try:
            run.forward(loaded.target, 1)
        except Exception as error:
            return symptom_of(error).text
        drawn = hash(tuple(random_states()))
        try:
            if run.has_backward:
                run.backward()
        except Exception as error:
            return {**run.results, "the backward's error": type(error).__name__}
        # A side that is not taken gives a parameter zeros in place of no gradient, as all compiled code does.
        results = {name: one for name, one in run.results.items() if "gradient" not in name or _is_used(one)}
        return {**results, "the state of the random generators": drawn}


def _is_used(gradient: torch.Tensor | list[int] | None) -> bool:
    return isinstance(gradient, torch.Tensor) and bool(gradient.any())


def _plain_cond(
    original: Callable[..., R],
    condition: torch.Tensor | bool,
    if_true: Callable[..., R],
    if_false: Callable[..., R],
    operands: Sequence[torch.Tensor] = (),
) -> R:
    return (if_true if condition else if_false)(*operands)
