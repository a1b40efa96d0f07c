"""The kernel's side: one job for each attempt, so that a crash or a hang costs only that attempt."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Iterator

import torch

from ipy_inductor.bridge.carry import fx_graphs, triton_kernels
from ipy_inductor.bridge.carry.state import State
from ipy_inductor.bridge.jobs.base import TorchJob
from ipy_inductor.bridge.recording import provenance
from ipy_inductor.bridge.recording.captured_graph import CapturedGraph
from ipy_inductor.bridge.replay.attempt import Attempt, ReplayedGraph, Variant
from ipy_inductor.bridge.replay.graph_variants import steps
from ipy_inductor.bridge.replay.inputs import count_missing
from ipy_inductor.bridge.replay.listing import ListGraph, Listing
from ipy_inductor.bridge.replay.outcome import Outcome, Symptom
from ipy_inductor.bridge.replay.run_repro import RunRepro
from ipy_inductor.diagnose.evidence import Origin
from ipy_inductor.worker.messages import Event, Result
from ipy_inductor.worker.outcomes import Stopped

from . import remote, repeatable


class Replayer:
    """Holds a captured graph's inputs. `waiting` is called many times a second, and may raise to stop a job.

    Raises Uncarried if the captured cannot run in a worker.
    """

    def __init__(self, captured: CapturedGraph, max_bytes: int, waiting: Callable[[], None]) -> None:
        self.captured, self._waiting = captured, waiting
        values = captured.inputs()
        with repeatable.outside_modes():
            repeatable.refuse_unless_repeatable(_overloads_in(captured.original), values, max_bytes)
            computed = [
                n for n, value in enumerate(values) if isinstance(value, torch.Tensor) and value.grad_fn
            ]
        self.made_up = count_missing(captured.original, values)
        self._graph = ReplayedGraph(
            captured.original, values, computed, triton_kernels.used_by(captured.original)
        )

    def steps(self) -> list[Origin]:
        """What `Variant.steps` counts."""
        return [provenance.origin_of(node) for node in steps(self.captured.original)]

    def attempt(self, variant: Variant, timeout: float | None = None) -> Outcome:
        return self._outcome(Attempt(self._graph, variant), self.captured.state, timeout)

    def listing(self, with_data: bool) -> Listing:
        return self._run(ListGraph(self._graph, with_data), self.captured.state, None, Outcome())

    def run_script(self, text: str, timeout: float | None) -> Outcome:
        """With none of the kernel's settings, passes or lowerings."""
        bare = dataclasses.replace(self.captured.state, config={}, tables=None, choices=None)
        return self._outcome(RunRepro(text), bare, timeout)

    def _outcome(self, job: TorchJob[None], state: State, timeout: float | None) -> Outcome:
        outcome = Outcome()
        try:
            self._run(job, state, timeout, outcome)
        except Stopped as stop:
            if outcome.phase == "eager":
                outcome.eager_error = str(stop)
            else:
                outcome.symptom, outcome.stop = Symptom.of_stop(stop), stop
        return outcome

    def _run(self, job: TorchJob[Result], state: State, timeout: float | None, outcome: Outcome) -> Result:
        def listen(event: Event) -> None:
            if isinstance(event, Outcome):
                vars(outcome).update(vars(event))
            self._waiting()

        self._waiting()
        request = remote.Request(job, state, self.captured.uses_gpu, timeout)
        with repeatable.outside_modes():
            return remote.run(request, listen)[0]


def _overloads_in(module: torch.fx.GraphModule) -> Iterator[torch._ops.OpOverload]:
    for node in fx_graphs.all_nodes(module):
        op = getattr(node.target, "_opoverload", node.target)  # a `custom_op` has one
        if isinstance(op, torch._ops.OpOverloadPacket):
            op = getattr(op, op.overloads()[0])
        if isinstance(op, torch._ops.OpOverload):
            yield op
