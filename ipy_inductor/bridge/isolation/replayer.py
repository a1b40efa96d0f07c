"""Send a captured graph to workers: one job for each attempt, so that a crash or a hang costs only that attempt."""

from __future__ import annotations

import dataclasses
import sys
from collections.abc import Callable, Iterator, Sequence

import torch
from torch._inductor.utils import InputType

from ipy_inductor.bridge.carry import Uncarried, fx_graphs, triton_kernels
from ipy_inductor.bridge.carry.state import State
from ipy_inductor.bridge.carry.storages import SharedCopies
from ipy_inductor.bridge.jobs.base import TorchJob
from ipy_inductor.bridge.recording import provenance
from ipy_inductor.bridge.recording.captured_graph import CapturedGraph
from ipy_inductor.bridge.recording.graph import RecordedGraph
from ipy_inductor.bridge.replay import graph_variants, inputs
from ipy_inductor.bridge.replay.attempt import Attempt, ReplayedGraph, Variant
from ipy_inductor.bridge.replay.compile_only import CompileOnly, Lowered
from ipy_inductor.bridge.replay.outcome import Outcome, Rewrite
from ipy_inductor.bridge.replay.repro.listing import ListGraph, Listing
from ipy_inductor.bridge.replay.repro.run_repro import RunRepro
from ipy_inductor.diagnose.evidence import Origin
from ipy_inductor.diagnose.failure import diagnose
from ipy_inductor.diagnose.locations import Sources
from ipy_inductor.report.record import Failure, new_graph
from ipy_inductor.worker.messages import Event, Result
from ipy_inductor.worker.outcomes import Stopped

from . import remote, repeatable


class Replayer:
    """Holds a captured graph's inputs. `waiting` is called many times a second, and may raise to stop a job.

    Raises Uncarried if the graph cannot run in a worker.
    """

    def __init__(self, captured: CapturedGraph, max_bytes: int, waiting: Callable[[], None]) -> None:
        self.captured, self._waiting, self._copies = captured, waiting, SharedCopies()
        module, values = captured.original, captured.inputs()
        with repeatable.outside_modes():
            repeatable.refuse_unless_repeatable(_overloads_in(module), values, max_bytes)
            computed = [
                n for n, value in enumerate(values) if isinstance(value, torch.Tensor) and value.grad_fn
            ]
        self.made_up = inputs.count_missing(module, values)
        self._graph = ReplayedGraph(module, values, computed, triton_kernels.used_by(module))

    @property
    def input_bytes(self) -> int:
        return inputs.bytes_of(self._graph.module, self._graph.values)

    def steps(self) -> list[Origin]:
        """What `Variant.steps` counts."""
        return [provenance.origin_of(node) for node in graph_variants.steps(self._graph.module)]

    def around(self, positions: Sequence[int], radius: int) -> Replayer | None:
        """A part of the graph, around these steps, with made-up inputs. None if it cannot stand alone."""
        steps = graph_variants.steps(self._graph.module)
        try:
            return self.of(graph_variants.around(self._graph.module, {steps[n] for n in positions}, radius))
        except Uncarried:
            return None

    def with_small_inputs(self) -> Replayer | None:
        """The same graph on made-up tensors whose long dimensions are shortened."""
        with repeatable.outside_modes():
            values = inputs.shortened(self._graph.module)
        return self.of(self._graph.module, values) if values else None

    def of(self, module: torch.fx.GraphModule, values: Sequence[InputType] = ()) -> Replayer:
        """Another graph, under the same state. Its tensors are made up, here or in the worker."""
        values = values or [
            None if torch.is_tensor(one) else inputs.hint(one) for one in inputs.examples_of(module)
        ]
        captured = CapturedGraph.standing_alone(module, self.captured.state, self.captured.uses_gpu, values)
        replayer = Replayer(captured, sys.maxsize, self._waiting)
        replayer.made_up = len(values)
        return replayer

    def attempt(self, variant: Variant, timeout: float | None = None) -> Outcome:
        return self._outcome(Attempt(self._graph, variant), self.captured.state, timeout)[0]

    def compile_only(
        self, setup: str, timeout: float | None, *, list_operators: bool = False
    ) -> tuple[Outcome, Lowered | None]:
        """Forward and backward. It sends no data."""
        job = CompileOnly(self._graph.module, self._graph.triton, setup, list_operators)
        return self._outcome(job, self.captured.state, timeout)

    def diagnosed(self, setup: str, timeout: float | None) -> Failure | None:
        """What a captured cell would have said of compiling it, if that raises."""
        lowered = self.compile_only(setup, timeout)[1]
        if lowered is None or (evidence := lowered.evidence) is None:
            return None
        graph = RecordedGraph(new_graph("replayed"), "inference")
        lowered.fill(graph)
        evidence.graph, evidence.lines = graph.entry, graph.lines
        return diagnose(evidence, Sources())

    def listing(self, with_data: bool) -> Listing:
        return self._run(ListGraph(self._graph, with_data), self.captured.state, None, Outcome())

    def run_script(self, text: str, timeout: float | None) -> Outcome:
        """With none of the kernel's settings, passes or lowerings."""
        return self._outcome(RunRepro(text), bare(self.captured.state), timeout)[0]

    def _outcome(
        self, job: TorchJob[Result], state: State, timeout: float | None
    ) -> tuple[Outcome, Result | None]:
        outcome = Outcome()
        try:
            return outcome, self._run(job, state, timeout, outcome)
        except Stopped as stop:
            outcome.end_by(stop)
            return outcome, None

    def _run(self, job: TorchJob[Result], state: State, timeout: float | None, outcome: Outcome) -> Result:
        def listen(event: Event) -> None:
            if isinstance(event, Outcome):
                vars(outcome).update(vars(event), rewrites=outcome.rewrites)
            elif isinstance(event, Rewrite):
                outcome.rewrites.append(event)
            self._waiting()

        self._waiting()
        request = remote.Request(job, state, self.captured.uses_gpu, timeout, self._copies)
        with repeatable.outside_modes():
            return remote.run(request, listen)[0]


def bare(state: State) -> State:
    return dataclasses.replace(state, config={}, tables=None, choices=None)


def _overloads_in(module: torch.fx.GraphModule) -> Iterator[torch._ops.OpOverload]:
    for node in fx_graphs.all_nodes(module):
        op = getattr(node.target, "_opoverload", node.target)  # a `custom_op` has one
        if isinstance(op, torch._ops.OpOverloadPacket):
            op = getattr(op, op.overloads()[0])
        if isinstance(op, torch._ops.OpOverload):
            yield op
