"""Send kept calls to workers, from any number of threads."""

from __future__ import annotations

import contextlib
import dataclasses
from collections.abc import Sequence

import torch

from ipy_inductor.bridge.carry.state import State
from ipy_inductor.bridge.carry.storages import SharedCopies
from ipy_inductor.bridge.jobs.base import TorchJob
from ipy_inductor.bridge.recording.calls.kept_call import KeptCall
from ipy_inductor.bridge.recording.captured_graph import CapturedGraph
from ipy_inductor.bridge.recording.trace import TraceRecord
from ipy_inductor.bridge.replay.call.attempt import CallAttempt, CallVariant
from ipy_inductor.bridge.replay.outcome import CallOutcome, Outcome
from ipy_inductor.bridge.replay.packing import ListOperators, PackedCalls
from ipy_inductor.bridge.replay.repro.run_repro import RunRepro
from ipy_inductor.bridge.replay.settings import INDUCTOR
from ipy_inductor.worker.messages import Event, Listener, Result
from ipy_inductor.worker.outcomes import Stopped

from . import remote, repeatable, replayer


class CallReplayer:
    """Takes one copy of the calls, as their objects are now. Raises Uncarried if they cannot be carried.

    They are calls of one compiled function, in order, and all run under the modes and settings of the last.
    """

    def __init__(self, calls: Sequence[KeptCall], on_event: Listener) -> None:
        now = State.take()
        process = dataclasses.replace(now.process, modes=calls[-1].modes)
        self.state = dataclasses.replace(now, process=process, config=calls[-1].settings)
        self.uses_gpu = torch.cuda.is_initialized()
        self._copies = SharedCopies()  # the workers map its file
        builtin = remote.run(remote.Request(ListOperators(), now.for_running(), self.uses_gpu), on_event)[0]
        with repeatable.outside_modes():
            self.packed = PackedCalls.of(calls, builtin, self._copies)

    def run(self, job: TorchJob[Result], on_event: Listener, timeout: float | None = None) -> Result:
        """`job` has `packed` among its fields. Raises Uncarried and the worker's outcomes."""
        return remote.run(remote.Request(job, self.state, self.uses_gpu, timeout), on_event)[0]

    def attempt(self, variant: CallVariant, on_event: Listener, timeout: float | None) -> CallOutcome:
        outcome, breaks = CallOutcome(), list[str]()

        def listen(event: Event) -> None:
            if isinstance(event, CallOutcome):
                vars(outcome).update(vars(event))
            elif isinstance(event, TraceRecord) and _is_break(event):
                breaks.append(event.fields["payload"])
            on_event(event)

        try:
            self.run(CallAttempt(self.packed, variant), listen, timeout)
        except Stopped as stop:
            outcome.end_by(stop)
        outcome.breaks = breaks
        return outcome

    def run_script(self, text: str, on_event: Listener, timeout: float | None) -> Outcome:
        """With none of the kernel's settings, passes or lowerings."""
        events: list[Event] = [Outcome()]

        def listen(event: Event) -> None:
            events.append(event)
            on_event(event)

        with contextlib.suppress(Stopped):
            remote.run(
                remote.Request(RunRepro(text), replayer.bare(self.state), self.uses_gpu, timeout), listen
            )
        return next(event for event in reversed(events) if isinstance(event, Outcome))

    def graphs(self, variant: CallVariant, on_event: Listener, timeout: float | None) -> list[CapturedGraph]:
        """Those that Dynamo captures in the calls, each ready to be compiled by itself."""
        listing = dataclasses.replace(variant, compile_graphs=False, run_eager=False, list_graphs=True)
        options = {(INDUCTOR, key): value for key, value in self.packed.compile_arguments.options.items()}
        found = []
        for graph in self.run(CallAttempt(self.packed, listing), on_event, timeout):
            process = dataclasses.replace(self.state.process, modes=graph.modes)
            state = dataclasses.replace(self.state, process=process, config={**self.state.config, **options})
            found.append(CapturedGraph.standing_alone(graph.module, state, self.uses_gpu, graph.inputs))
        return found


def _is_break(record: TraceRecord) -> bool:
    return bool(record.fields["metadata"].get("artifact", {}).get("name") == "dynamo_graph_break_reason")
