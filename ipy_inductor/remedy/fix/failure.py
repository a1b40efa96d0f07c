"""Find the plans under which a failed call passes: cure one fault, see what it uncovers, and go on."""

from __future__ import annotations

import contextlib
import dataclasses
import itertools
from collections.abc import Generator, Hashable, Iterable, Iterator

from ipy_inductor.bridge.carry import Uncarried
from ipy_inductor.bridge.isolation.replayer import Replayer
from ipy_inductor.bridge.recording.calls.kept_call import KeptCall
from ipy_inductor.bridge.recording.captured_graph import CapturedGraph
from ipy_inductor.bridge.replay.outcome import CallOutcome, Outcome
from ipy_inductor.diagnose import stages
from ipy_inductor.remedy import cures, failing_part, search, whole_call
from ipy_inductor.remedy.cures import breaks
from ipy_inductor.remedy.cures.fault import Fault
from ipy_inductor.remedy.cures.inductor import GraphCures
from ipy_inductor.remedy.failing_part import Bench, Part
from ipy_inductor.remedy.side_by_side import side_by_side
from ipy_inductor.remedy.whole_call import WholeCall
from ipy_inductor.remedy.workarounds import Cure, Plan, fallback
from ipy_inductor.report.record import Failure, new_failure

from . import offers

_MAX_CURES = 16  # in one plan
_MAX_FALLBACKS = 4  # more than these for one fault amount to not compiling
_FURTHER_TRIES = 3  # for other cures of the same fault, once one is proven


@dataclasses.dataclass
class _Obstacle:
    """The fault that a plan has come up against."""

    key: Hashable  # equal for the same fault at the same place
    fault: Fault
    is_tracing: bool = False
    part: Part | None = None  # if one graph fails by itself
    graph_cures: GraphCures | None = None


class NotReproduced(Exception):
    """The text is the note that the search ends with."""


class FailureSearch:
    def __init__(
        self,
        failure: Failure,
        captured: CapturedGraph | None,
        calls: list[KeptCall],
        bench: Bench,
        found: offers.Offers,
    ) -> None:
        self._failure, self._captured, self._calls = failure, captured, calls
        self._bench, self._clock, self._offers = bench, bench.clock, found
        self._is_large = search.size_of(captured, calls) > search.LARGE
        # By itself, the last call would compile for fixed sizes, and might pass without any cure.
        needed = calls if captured and captured.is_dynamic else calls[-1:]
        self._call: WholeCall | None = whole_call.of_failure(failure, needed, bench) if calls else None
        self._no_call = "the call was not kept"  # why a proof is on the graph
        self._graph: Replayer | None = None
        self._screened: dict[Plan, Outcome | str] = {}
        self._proofs: dict[Plan, Outcome] = {}
        self._obstacles: dict[Plan, _Obstacle] = {}
        self._next_fault = ""  # the furthest one that a cure has uncovered

    def run(self) -> str:
        root = self._first_obstacle()
        for with_breaks in (False, True):
            with contextlib.closing(self._solutions(Plan(), root, {root.key}, with_breaks)) as solutions:
                for plan in solutions:
                    self._offer(plan)
                    if len(self._offers.plans) >= offers.MAX_OFFERS:
                        break
            if self._offers.plans:
                limit = "" if self._call else f" The whole call was not tried, since {self._no_call}."
                return f"Found in {self._offers.tried}.{limit}"
        note = f"No workaround was found in {self._offers.tried}.{self._next_fault}"
        if root.fault.state.is_customised():
            note += " Passes or lowerings of your own take part in this compile; try it without them."
        return note

    def _solutions(
        self, plan: Plan, obstacle: _Obstacle, passed: set[Hashable], with_breaks: bool
    ) -> Generator[Plan, None, None]:
        """`passed` has the keys of the obstacles on the way here."""
        further = 0
        for tier in self._tiers(plan, obstacle, with_breaks):
            plans = (plan.plus(cure) for cure in tier if cure not in plan.cures)
            with contextlib.closing(
                side_by_side(lambda one: self._screen(one, obstacle), plans, self._clock)
            ) as tries:
                for candidate, outcome in tries:
                    if isinstance(outcome, Outcome):
                        yield from self._follow(candidate, outcome, obstacle, passed, with_breaks)
                    further += bool(self._offers.plans)
                    # Others are looked for only where that is cheap, and only against the last fault.
                    if self._offers.plans and (
                        self._is_large or obstacle.part is None or further > _FURTHER_TRIES
                    ):
                        return
            if self._offers.plans:
                return

    def _follow(
        self, plan: Plan, outcome: Outcome, obstacle: _Obstacle, passed: set[Hashable], with_breaks: bool
    ) -> Iterator[Plan]:
        """`outcome` is the plan's on the part that showed the obstacle."""
        if outcome.passed:
            is_first = len(plan.cures) == 1 and obstacle.part is not None and not self._offers.plans
            if is_first and obstacle.part and not isinstance(outcome, CallOutcome):
                self._offers.offer(
                    plan, "part", offers.measured_on_graph(outcome, obstacle.part.replayer.made_up)
                )
            outcome = self._prove(plan)
            self._offers.withdraw(plan)
        elif not isinstance(outcome, CallOutcome):
            return
        if outcome.passed:
            if not isinstance(outcome, CallOutcome) or outcome.graphs:
                yield plan
            else:
                self._offers.note(plan, "nothing is compiled any more")
        elif outcome.symptom and len(plan.cures) < _MAX_CURES and not self._offers.plans:
            if plan not in self._obstacles:
                self._obstacles[plan] = self._obstacle(plan, outcome)
            if (following := self._obstacles[plan]).key not in passed:
                self._offers.note(plan, f"gets further, then {offers.in_words(outcome)}")
                self._next_fault = f" The first fault can be cured, and then it {offers.in_words(outcome)}."
                # Where Dynamo stopped, a break is tried from the start, without the cures that it makes needless.
                may_break = with_breaks and not following.is_tracing
                yield from self._solutions(plan, following, {*passed, following.key}, may_break)

    def _tiers(self, plan: Plan, obstacle: _Obstacle, with_breaks: bool) -> Iterator[Iterable[Cure]]:
        """Each is made only once those before it have failed."""
        if not (with_breaks and obstacle.is_tracing):
            proposed = cures.proposed_for(obstacle.fault) if self._call else []
            yield itertools.chain(proposed, obstacle.graph_cures.likeliest() if obstacle.graph_cures else ())
        if graph_cures := obstacle.graph_cures:
            for operators in (graph_cures.suspects, graph_cures.operators):
                yield self._fewest_fallbacks(plan, obstacle, operators)
            yield graph_cures.others()
        if with_breaks and self._call:
            yield breaks.narrowest(obstacle.fault, dynamo_can_break=obstacle.is_tracing)

    def _fewest_fallbacks(self, plan: Plan, obstacle: _Obstacle, operators: list[str]) -> list[Cure]:
        """If all of them together cure it, the few that are needed."""

        def cures_it(fewer: list[str]) -> bool:
            outcome = self._screen(plan.plus(fallback(fewer)), obstacle)
            return isinstance(outcome, Outcome) and outcome.passed

        needed = search.shrink(operators, cures_it) if len(operators) > 1 and cures_it(operators) else []
        return [fallback(needed)] if 1 < len(needed) <= _MAX_FALLBACKS else []

    def _screen(self, plan: Plan, obstacle: _Obstacle) -> Outcome | str:
        """The plan's outcome on the smallest thing that shows the obstacle, or why it is no good."""
        if plan not in self._screened:
            self._clock.doing = f"attempt {len(self._screened) + 1}: {plan.title}"
            self._offers.note(plan, offers.UNFINISHED)
            try:
                self._screened[plan] = outcome = self._first_try(plan, obstacle)
            except Uncarried as reason:
                self._screened[plan] = outcome = f"cannot be tried: {reason}"
            self._offers.note(plan, outcome if isinstance(outcome, str) else offers.in_words(outcome))
        return self._screened[plan]

    def _first_try(self, plan: Plan, obstacle: _Obstacle) -> Outcome | str:
        cure = plan.cures[-1]
        if obstacle.part and (cure.is_for_inductor or not self._call):
            return obstacle.part.attempt(plan.code)
        assert self._call
        if difference := self._call.changes_meaning(plan):
            return f"changes the meaning: {difference}"
        return self._call.trace(plan) if obstacle.is_tracing else self._prove(plan)

    def _prove(self, plan: Plan) -> Outcome:
        if plan not in self._proofs:
            self._proofs[plan] = outcome = self._on_call(plan) or self._on_graph(plan)
            self._offers.note(plan, offers.in_words(outcome))
        return self._proofs[plan]

    def _on_call(self, plan: Plan) -> CallOutcome | None:
        """None if the call turns out to be of no use, and there is a graph to fall back on."""
        if self._call is None:
            return None
        self._clock.doing = f"running your call again in a worker, to prove: {plan.title}"
        try:
            outcome = self._call.prove(plan, is_large=self._is_large)
            if outcome.eager_error is None or self._graph is None:
                return outcome
            self._no_call = f"in a worker it fails in eager ({outcome.eager_error})"
        except Uncarried as reason:
            if self._graph is None:
                raise
            self._no_call = str(reason)
        self._call = None
        return None

    def _on_graph(self, plan: Plan) -> Outcome:
        assert self._graph
        self._clock.doing = f"proving on the whole graph: {plan.title}"
        return Part(self._graph, self._bench, needs_data=True).attempt(plan.code)

    def _offer(self, plan: Plan) -> None:
        outcome = self._proofs[plan]
        if isinstance(outcome, CallOutcome):
            self._offers.offer(plan, "call", offers.measured_on_call(outcome))
        elif self._graph:
            self._offers.offer(plan, "part", offers.measured_on_graph(outcome, self._graph.made_up))

    def _first_obstacle(self) -> _Obstacle:
        """From the failed graph if that fails by itself, since the whole call may take minutes to get there."""
        failure, reason = self._failure, None
        if self._captured and not (self._call and failure["stage"] in ("trace", "aot")):
            try:
                graph = self._bench.replayer(self._captured)
                part = failing_part.find(graph, failure, "", self._bench)
                if (reason := _why_no_search(failure, part.baseline, graph.made_up)) is None:
                    self._graph = graph
                    return self._in_graph(Plan(), failure, graph, part)
            except Uncarried as error:
                reason = f"No search was possible: {error}."
        if self._call:
            try:
                self._call, outcome = whole_call.failing(
                    failure, self._calls, self._bench, is_large=self._is_large
                )
                if (reason := _why_no_search(failure, outcome, 0)) is None:
                    return self._obstacle(Plan(), outcome)
            except Uncarried as error:
                reason = reason or f"No search was possible: {error}."
        raise NotReproduced(reason)

    def _obstacle(self, plan: Plan, outcome: Outcome) -> _Obstacle:
        evidence = outcome.evidence if isinstance(outcome, CallOutcome) else None
        stage = stages.stage_of(evidence) if evidence else None
        if self._call and isinstance(outcome, CallOutcome):
            fault = self._call.fault_in(outcome, plan)
        else:
            assert self._graph
            fault = Fault("", (), self._graph.captured.state)
        if stage != "trace" and not cures.proposed_for(fault):
            self._clock.doing = "looking for the graph that fails"
            for graph in self._graphs(plan, outcome):
                if found := self._failing_alone(plan, outcome, graph):
                    return found
        return _Obstacle((outcome.symptom, *fault.frames[-1:], fault.own_text), fault, stage == "trace")

    def _graphs(self, plan: Plan, outcome: Outcome) -> Iterator[Replayer]:
        """The last first: a forward that fails is that one."""
        if self._call is None or not isinstance(outcome, CallOutcome):
            yield from filter(None, [self._graph])
            return
        for captured in self._call.graphs(plan)[: outcome.graphs][::-1]:
            with contextlib.suppress(Uncarried):
                yield self._bench.replayer(captured)

    def _failing_alone(self, plan: Plan, outcome: Outcome, graph: Replayer) -> _Obstacle | None:
        assert outcome.symptom
        failure: Failure | None = new_failure("run", outcome.symptom.kind, outcome.symptom.text)
        with contextlib.suppress(Uncarried):
            if outcome.symptom.kind == "exception":
                failure = graph.diagnosed(plan.code, self._bench.timeout)
            if failure:
                part = failing_part.find(graph, failure, plan.code, self._bench)
                if not search.why_not_reproduced(failure, part.baseline, 0):
                    return self._in_graph(plan, failure, graph, part)
        return None

    def _in_graph(self, plan: Plan, failure: Failure, graph: Replayer, part: Part) -> _Obstacle:
        stack = part.blamed[0].stack if part.blamed else ()
        fault = Fault(failure["message"].partition("\n")[0], stack, graph.captured.state, plan.edits)
        if self._calls:
            fault.site, fault.fullgraph = self._calls[-1].site, self._calls[-1].compile_arguments.fullgraph
        return _Obstacle((part.baseline.symptom, stack), fault, False, part, part.cures(failure, graph))


def _why_no_search(failure: Failure, outcome: Outcome, made_up: int) -> str | None:
    if outcome.eager_error:
        inputs = "random inputs (the real ones are gone)" if made_up else "your inputs"
        return (
            f"Eager fails on {inputs} too ({outcome.eager_error}), "
            "so no change to the compiler can give a right result."
        )
    reason = search.why_not_reproduced(failure, outcome, made_up)
    return reason and f"{reason} So no workaround could be proven."
