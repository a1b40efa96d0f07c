"""Try a plan on the user's whole call."""

from __future__ import annotations

import dataclasses
import functools

from ipy_inductor.bridge.isolation.call_replayer import CallReplayer
from ipy_inductor.bridge.recording.calls.kept_call import KeptCall
from ipy_inductor.bridge.recording.captured_graph import CapturedGraph
from ipy_inductor.bridge.replay import settings
from ipy_inductor.bridge.replay.call.attempt import CallVariant
from ipy_inductor.bridge.replay.call.same_meaning import SameMeaning
from ipy_inductor.bridge.replay.outcome import CallOutcome, Outcome
from ipy_inductor.bridge.replay.repro.source_scripts import Script, SourceScripts
from ipy_inductor.diagnose.evidence import Place
from ipy_inductor.diagnose.stacks import parse_traceback
from ipy_inductor.report.record import Failure
from ipy_inductor.worker.messages import Event
from ipy_inductor.worker.outcomes import Stopped

from .cures.fault import Fault
from .failing_part import Bench
from .workarounds import Plan


class WholeCall:
    """The calls are copied at the first attempt, which raises Uncarried if they cannot be."""

    def __init__(
        self, calls: list[KeptCall], bench: Bench, *, count: int = 1, retain_graph: bool = False
    ) -> None:
        self.calls, self._bench = calls, bench
        self._variant = CallVariant(bench.variant.tolerance, calls=count, retain_graph=retain_graph)

    @functools.cached_property
    def replayer(self) -> CallReplayer:
        return CallReplayer(self.calls, self._waiting)

    def fault(self, text: str, stack: tuple[Place, ...], plan: Plan, symbols: dict[str, str]) -> Fault:
        call = self.calls[-1]
        return Fault(
            text, stack, self.replayer.state, plan.edits, call.site, call.compile_arguments.fullgraph, symbols
        )

    def fault_in(self, outcome: CallOutcome, plan: Plan) -> Fault:
        if (evidence := outcome.evidence) is None:
            return self.fault(outcome.symptom.text if outcome.symptom else "", (), plan, {})
        text = "\n".join(f"{one.type}: {one.message}" for one in evidence.chain)
        stacks = (evidence.traced, *(one.origin.stack for one in evidence.suspects), parse_traceback(text))
        return self.fault(text, tuple(next(filter(None, stacks), ())), plan, outcome.symbols)

    def trace(self, plan: Plan, *, run_eager: bool = False) -> CallOutcome:
        """With Dynamo alone."""
        return self._attempt(dataclasses.replace(self._with(plan), compile_graphs=False, run_eager=run_eager))

    def prove(self, plan: Plan, *, is_large: bool) -> CallOutcome:
        """Compiled, against the unedited code in eager.

        Inductor draws other random numbers than eager, so their values take a compile with ATen's. A large model
        gets only that one.
        """
        variant = self._with(plan)
        own = None if is_large else self._attempt(variant)
        if own and not (own.passed and own.skipped_values):
            return own
        outcome = self._attempt(dataclasses.replace(variant, same_random=True))
        if own and not (outcome.passed or (outcome.symptom and outcome.symptom.kind == "mismatch")):
            outcome = own
        elif own:
            outcome.graphs, outcome.kernels = own.graphs, own.kernels
        if outcome.skipped_values:
            outcome.caveats.append(
                "Where results depend on random numbers, only shapes and dtypes were compared."
            )
        elif outcome.is_random:
            how = "Values were compared" if own else "It was compiled only"
            outcome.caveats.append(f"{how} with ATen's random numbers in place of Inductor's.")
        return outcome

    def changes_meaning(self, plan: Plan) -> str | None:
        """Of its last cure. Forcing a side runs it, so Dynamo must first have found no effect there."""
        if not (pairs := plan.cures[-1].must_agree):
            return None
        if len(pairs) > 1 and "torch.cond(" in pairs[0].after.sources[-1][1]:
            traced = self.trace(plan)
            if traced.symptom or traced.breaks:
                return "a side of the branch cannot be traced, and so may have effects"
        try:
            job = SameMeaning(self.replayer.packed, list(pairs))
            return self.replayer.run(job, self._waiting, self._bench.timeout)
        except Stopped as stop:
            return str(stop)

    def graphs(self, plan: Plan) -> list[CapturedGraph]:
        try:
            return self.replayer.graphs(self._with(plan), self._waiting, self._bench.timeout)
        except Stopped:
            return []

    def scripts(self, stack: list[Place], backward: bool, with_data: bool) -> list[Script]:
        state = self.replayer.state
        preamble = [line for line in settings.as_statements(state) if "num_threads" not in line]
        job = SourceScripts(
            self.replayer.packed, stack, preamble, settings.as_contexts(state), backward, with_data
        )
        return self.replayer.run(job, self._waiting, self._bench.timeout)

    def run_script(self, text: str) -> Outcome:
        return self.replayer.run_script(text, self._waiting, self._bench.timeout)

    def _with(self, plan: Plan) -> CallVariant:
        return dataclasses.replace(self._variant, setup=plan.code, edits=plan.edits)

    def _attempt(self, variant: CallVariant) -> CallOutcome:
        return self.replayer.attempt(variant, self._waiting, self._bench.timeout)

    def _waiting(self, event: Event) -> None:
        self._bench.clock.tick()


def of_failure(failure: Failure, calls: list[KeptCall], bench: Bench) -> WholeCall:
    return WholeCall(calls, bench, retain_graph="retain_graph" in failure["message"])


def failing(
    failure: Failure, calls: list[KeptCall], bench: Bench, *, is_large: bool
) -> tuple[WholeCall, CallOutcome]:
    """The last call alone or, if it takes those before it to fail, all of them; and how that ends."""
    bench.clock.doing = "running your call again in a worker, reproducing the failure"
    for some in (calls[-1:], calls)[: len(calls)]:
        call = of_failure(failure, some, bench)
        is_tracing = failure["stage"] == "trace"
        outcome = call.trace(Plan(), run_eager=True) if is_tracing else call.prove(Plan(), is_large=is_large)
        if not outcome.passed:
            break
    return call, outcome
