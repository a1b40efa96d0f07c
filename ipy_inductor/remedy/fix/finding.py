"""Find a plan under which a call that passed has fewer graphs, or stops compiling again."""

from __future__ import annotations

import contextlib
from collections.abc import Generator, Iterator

from ipy_inductor.bridge.carry import Uncarried
from ipy_inductor.bridge.recording.calls.kept_call import KeptCall
from ipy_inductor.bridge.replay.outcome import CallOutcome
from ipy_inductor.diagnose import remarks
from ipy_inductor.plain import count
from ipy_inductor.remedy import cures, search
from ipy_inductor.remedy.cures import settings
from ipy_inductor.remedy.cures.fault import Fault
from ipy_inductor.remedy.failing_part import Bench
from ipy_inductor.remedy.side_by_side import side_by_side
from ipy_inductor.remedy.whole_call import WholeCall
from ipy_inductor.remedy.workarounds import Cure, Plan
from ipy_inductor.report.record import Finding

from . import offers

_CALLS = 12  # half as many again as torch's limit on recompiles
_MAX_CURES = 16

_Break = tuple[str, str]  # torch's title for it, and the user's line


class FindingSearch:
    def __init__(self, finding: Finding, bench: Bench, found: offers.Offers) -> None:
        self._finding, self._bench, self._offers = finding, bench, found
        self._is_recompile = finding["kind"] in search.RECOMPILES
        self.cured: set[str] = set()  # the lines whose breaks the workaround removes

    def run(self, candidates: list[list[KeptCall]]) -> str:
        """`candidates` has the calls of each compiled function."""
        self._bench.clock.doing = "running your call again in a worker"
        for calls in candidates:
            self._call = WholeCall(
                calls if self._is_recompile else calls[:1],
                self._bench,
                count=_CALLS if self._is_recompile else 1,
            )
            self._is_large = search.size_of(None, calls) > search.LARGE
            baseline = self._call.trace(Plan(), run_eager=True)
            if baseline.passed and self._shows_it(baseline):
                break
        else:
            return "Run again in a worker, no call did the same. So no workaround could be proven."
        against = self._against_recompiles if self._is_recompile else self._against_breaks
        for plan, outcome in map(self._proved, against(baseline)):
            if outcome.passed and outcome.graphs:
                self._offers.offer(
                    plan, "call", f"{self._gain(baseline, outcome)} {offers.measured_on_call(outcome)}"
                )
                self.cured = {line for _, line in self._breaks(Plan(), baseline)}
                self.cured -= {line for _, line in self._breaks(plan, outcome)}
                return f"Found in {self._offers.tried}."
        if not self._finding["attempts"]:
            return "The catalogue has no cure for this cause."
        return f"No workaround was found in {self._offers.tried}."

    def _proved(self, plan: Plan) -> tuple[Plan, CallOutcome]:
        """Code that a cure brings into the graph may fail there. If the catalogue knows why, that cure joins."""
        while True:
            self._bench.clock.doing = f"running your call again in a worker, to prove: {plan.title}"
            outcome = self._call.prove(plan, is_large=self._is_large)
            self._offers.note(plan, offers.in_words(outcome))
            proposed = cures.proposed_for(self._call.fault_in(outcome, plan)) if outcome.evidence else []
            cure = next((one for one in proposed if one not in plan.cures), None)
            if cure is None or len(plan.cures) >= _MAX_CURES or self._call.changes_meaning(plan.plus(cure)):
                return plan, outcome
            plan = plan.plus(cure)

    def _shows_it(self, outcome: CallOutcome) -> bool:
        if self._is_recompile:
            return outcome.graphs > outcome.graphs_after[0]
        return any(map(self._is_ours, self._breaks(Plan(), outcome)))

    def _is_ours(self, found: _Break) -> bool:
        return found[1] in (location["source"] for location in self._finding["locations"])

    def _gain(self, before: CallOutcome, after: CallOutcome) -> str:
        gain = f"From {count(before.graphs, 'graph')} to {after.graphs}"
        if not self._is_recompile:
            if left := len(set(after.breaks)):
                return f"{gain}, with {count(left, 'graph break')} left."
            was_skipped = self._finding["kind"] == "skipped_function"
            return f"{gain}, with no graph break{', and the skipped function is compiled' * was_skipped}."
        last = after.graphs_after.index(after.graphs) + 1
        return f"{gain}; no recompile in {count(len(after.graphs_after) - last, 'call')} after call {last}."

    def _against_recompiles(self, baseline: CallOutcome) -> Iterator[Plan]:
        fault = self._call.fault("recompile", (), Plan(), {})
        singles = [Plan((cure,)) for cure in settings.matching(fault)]
        together = [Plan(tuple(plan.cures[0] for plan in singles))] if len(singles) > 1 else []
        for plan, outcome in self._traced([*singles, *together]):
            has_stopped = outcome.graphs_after[len(outcome.graphs_after) // 2 - 1] == outcome.graphs
            if has_stopped and outcome.graphs < baseline.graphs:
                yield plan
            else:
                self._offers.note(
                    plan, f"still {count(outcome.graphs, 'graph')} in {len(outcome.graphs_after)} calls"
                )

    def _against_breaks(self, baseline: CallOutcome) -> Iterator[Plan]:
        """One plan for all the breaks that can be cured, the finding's own first; else for fewer of them."""
        plans, outcome, given_up = [Plan()], baseline, set[_Break]()
        while len(plans) <= _MAX_CURES:
            left = {
                key: fault for key, fault in self._breaks(plans[-1], outcome).items() if key not in given_up
            }
            if not left:
                break
            key = min(left, key=lambda key: not self._is_ours(key))
            if step := self._without(key, left[key], plans[-1]):
                plans.append(step[0])
                outcome = step[1]
            elif len(plans) == 1:
                return
            else:
                given_up.add(key)
        if outcome.graphs < baseline.graphs or len(set(outcome.breaks)) < len(set(baseline.breaks)):
            yield from (plan for plan in dict.fromkeys([plans[-1], plans[1]]) if plan.cures[-1].title)

    def _without(self, key: _Break, fault: Fault, plan: Plan) -> tuple[Plan, CallOutcome] | None:
        proposed: list[Cure] = [cure for cure in cures.proposed_for(fault) if cure not in plan.cures]
        with contextlib.closing(self._traced([plan.plus(cure) for cure in proposed])) as tries:
            for candidate, outcome in tries:
                if key not in self._breaks(candidate, outcome):
                    return candidate, outcome
                self._offers.note(candidate, "the graph still breaks there")
        return None

    def _traced(self, plans: list[Plan]) -> Generator[tuple[Plan, CallOutcome], None, None]:
        """Those that keep the meaning and do not fail."""

        def attempt(plan: Plan) -> CallOutcome | str:
            self._bench.clock.doing = f"trying: {plan.title}"
            try:
                difference = self._call.changes_meaning(plan)
                outcome = self._call.trace(plan) if difference is None else None
            except Uncarried as reason:
                return f"cannot be tried: {reason}"
            return f"changes the meaning: {difference}" if outcome is None else outcome

        with contextlib.closing(side_by_side(attempt, plans, self._bench.clock)) as tries:
            for plan, outcome in tries:
                self._offers.note(plan, outcome if isinstance(outcome, str) else offers.in_words(outcome))
                if isinstance(outcome, CallOutcome) and outcome.passed:
                    yield plan, outcome

    def _breaks(self, plan: Plan, outcome: CallOutcome) -> dict[_Break, Fault]:
        found: dict[_Break, Fault] = {}
        for text in outcome.breaks:
            fault = self._call.fault(remarks.break_detail(text), tuple(remarks.break_stack(text)), plan, {})
            found.setdefault((remarks.break_title(text), fault.own_text), fault)
        return found
