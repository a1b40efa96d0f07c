"""The job that runs a graph in eager, and compares that with what the kernel's compiled code gave."""

from __future__ import annotations

import dataclasses

import torch

from ipy_inductor.bridge.carry import triton_kernels
from ipy_inductor.bridge.carry.pickling import Serializer
from ipy_inductor.bridge.jobs.base import TorchJob
from ipy_inductor.bridge.replay import graph_call
from ipy_inductor.bridge.replay.attempt import ReplayedGraph, symptom_of
from ipy_inductor.bridge.replay.compare import Results, Tolerance
from ipy_inductor.bridge.replay.outcome import Symptom

from . import non_finite
from .non_finite import NonFinite


@dataclasses.dataclass
class Verdict:
    difference: Symptom | None = None
    is_rounding: bool = False  # the difference is, by the float64 run
    is_random: bool = False  # so only shapes and dtypes were compared
    eager_error: str | None = None  # with one, nothing was compared
    non_finite: NonFinite | None = None


@dataclasses.dataclass
class Judge(TorchJob[Verdict]):
    contents = "the graph, an input or a result"
    runs_operators = True

    graph: ReplayedGraph
    results: Results  # the forward's; or, with `tangents`, the backward's
    tangents: dict[int, torch.Tensor] | None  # by the position of the output
    tolerance: Tolerance
    finds_non_finite: bool

    def perform(self, serializer: Serializer) -> Verdict:
        triton_kernels.install(self.graph.triton)
        torch.manual_seed(0)
        before = graph_call.random_state()
        try:
            eager = self._eager(wide=False)
        except Exception as error:
            return Verdict(eager_error=symptom_of(error).text)
        verdict = Verdict(is_random=graph_call.random_state() != before)
        comparison = graph_call.comparison_with(eager, self.tolerance, self._eager)
        verdict.difference = comparison.first_difference(self.results, values=not verdict.is_random)
        verdict.is_rounding = verdict.difference is not None and comparison.is_rounding(self.results)
        if self.finds_non_finite:
            verdict.non_finite = non_finite.first(self.graph, self.results, self.tangents)
        return verdict

    def _eager(self, wide: bool) -> Results:
        call = self.graph.call().widen() if wide else self.graph.call()
        results = call.forward(self.graph.module)
        return results if self.tangents is None else call.backward(self.tangents)
