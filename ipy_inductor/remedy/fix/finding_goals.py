"""What a search is after in code that runs: that a graph break, a recompile or a bypassed wrapper is gone."""

from __future__ import annotations

from collections.abc import Hashable

from ipy_inductor import user_code
from ipy_inductor.bridge.replay.outcome import Outcome
from ipy_inductor.diagnose import remarks
from ipy_inductor.diagnose.failure import recognise_break
from ipy_inductor.diagnose.findings import guards
from ipy_inductor.plain import count
from ipy_inductor.remedy.bench import Bench
from ipy_inductor.remedy.cures.live import Live
from ipy_inductor.remedy.cures.situation import Situation
from ipy_inductor.remedy.plans import Cure, Plan
from ipy_inductor.remedy.search import RECOMPILES
from ipy_inductor.remedy.wholes import Wholes
from ipy_inductor.report.record import Finding

from .goals import Goal, has_settled, last_to_compile


class BreakGone(Goal):
    """The finding's own first, and then as many of the others as can be cured."""

    def __init__(self, finding: Finding, wholes: Wholes, live: Live | None, bench: Bench) -> None:
        super().__init__(wholes, live, bench)
        self._finding = finding

    def shows(self, outcome: Outcome) -> bool:
        return outcome.passed and any(self._is_ours(one) for one in self._breaks(Plan(), outcome))

    def shortfall(self, plan: Plan, outcome: Outcome) -> str | None:
        if any(map(self._is_ours, self._breaks(plan, outcome))):
            return "the graph still breaks there"
        if outcome.hit_limit and not self.baseline.hit_limit:
            return "it then hits the recompile limit"
        before, after = self._breaks(Plan(), self.baseline), self._breaks(plan, outcome)
        if outcome.graphs >= self.baseline.graphs and len(after) >= len(before):
            return f"still {count(outcome.graphs, 'graph')}, with {count(len(after), 'graph break')}"
        return super().shortfall(plan, outcome)

    def gain(self, outcome: Outcome) -> str:
        before, left = self.baseline.graphs, len(set(map(remarks.break_reason, outcome.breaks)))
        graphs = f"From {count(before, 'graph')} to {outcome.graphs}"
        if before == outcome.graphs:
            graphs = "What ran in eager is now in the graph"
        if left:
            return f"{graphs}, with {count(left, 'graph break')} left."
        if self._finding["kind"] == "skipped_function":
            return f"{graphs}, with no graph break, and the skipped function is compiled."
        return f"{graphs}, with no graph break."

    def situations(self, plan: Plan, outcome: Outcome) -> list[Situation]:
        breaks = self._breaks(plan, outcome)
        ours = list(filter(self._is_ours, breaks))
        return super().situations(plan, outcome) or ours or breaks

    def also_cures(self, other: Finding, plan: Plan, outcome: Outcome) -> bool:
        before, after = self._breaks(Plan(), self.baseline), self._breaks(plan, outcome)
        cured = set().union(*map(_lines_of, before)) - set().union(*map(_lines_of, after))
        return other["kind"] not in RECOMPILES and any(
            one["source"] in cured for one in other["locations"][:1]
        )

    def _breaks(self, plan: Plan, outcome: Outcome) -> list[Situation]:
        found: dict[Hashable, Situation] = {}
        for text in dict.fromkeys(outcome.breaks):
            cause, stack = recognise_break(text), tuple(remarks.break_stack(text))
            situation = self._situation(
                cause.rule if cause else None, stack, remarks.break_detail(text), plan, outcome
            )
            situation.names, situation.is_tracing, situation.is_fatal = (
                cause.names if cause else {},
                True,
                False,
            )
            found[situation.key] = max(
                found.get(situation.key, situation), situation, key=lambda one: len(one.stack)
            )
        return list(found.values())

    def _is_ours(self, situation: Situation) -> bool:
        is_there = any(place["source"] in _lines_of(situation) for place in self._finding["locations"])
        return is_there and self._finding["rule"] in (situation.rule, None)


class RecompilesGone(Goal):
    def __init__(self, finding: Finding, wholes: Wholes, live: Live | None, bench: Bench) -> None:
        super().__init__(wholes, live, bench)
        self._finding = finding
        self._graphs: dict[tuple[Cure, ...], int] = {}  # under each plan that was taken up

    def shows(self, outcome: Outcome) -> bool:
        is_limit = self._finding["kind"] == "recompile_limit" and outcome.replayed != "call"
        return outcome.passed and (outcome.hit_limit if is_limit else outcome.recompiles > 0)

    def shortfall(self, plan: Plan, outcome: Outcome) -> str | None:
        graphs = f"still {count(outcome.graphs, 'graph')} in {count(len(outcome.graphs_after), 'call')}"
        if outcome.hit_limit:
            return f"{graphs}, and it hits the limit"
        if any(cure.raises_limit for cure in plan.cures):
            return super().shortfall(plan, outcome) if self.baseline.hit_limit else graphs
        if outcome.graphs >= self.baseline.graphs or not has_settled(outcome):
            return graphs
        return super().shortfall(plan, outcome)

    def gain(self, outcome: Outcome) -> str:
        last = last_to_compile(outcome)
        start = f"From {count(self.baseline.graphs, 'graph')} to {outcome.graphs}"
        if outcome.graphs >= self.baseline.graphs:
            start = f"No call falls back to eager, with {count(outcome.graphs, 'graph')}"
        quiet = len(outcome.graphs_after) - last
        if not has_settled(outcome):
            return f"{start}. It was still recompiling at the end, so more calls may reach the new limit."
        return f"{start}; no recompile in {count(quiet, 'call')} after call {last}."

    def situations(self, plan: Plan, outcome: Outcome) -> list[Situation]:
        """A plan that has cured one function goes on to the next that hits the limit."""
        if outcome.symptom:
            return super().situations(plan, outcome)
        if not plan.cures:
            rule, text = self._finding["rule"] or self._finding["kind"], self._finding["detail"]
        elif outcome.hit_limit and outcome.graphs < self._graphs.get(plan.cures[:-1], 0):
            rule, text = "recompile_limit", "\n".join(guards.listed(outcome.failed_guards))
        else:
            return []
        self._graphs[plan.cures] = outcome.graphs
        situation = self._situation(rule, tuple(remarks.guard_stack(text)), text, plan, outcome)
        situation.is_tracing, situation.is_fatal = True, False
        return [situation]

    def also_cures(self, other: Finding, plan: Plan, outcome: Outcome) -> bool:
        """One call says nothing of other functions, and nor does a loop that was cut before they got to the limit."""
        is_whole = outcome.replayed != "call" and not outcome.was_cut
        return other["kind"] == "recompile_limit" and is_whole and has_settled(outcome)


class BypassGone(Goal):
    """A model was compiled, and the code went round its wrapper."""

    def shows(self, outcome: Outcome) -> bool:
        return outcome.passed and bool(outcome.never_called)

    def shortfall(self, plan: Plan, outcome: Outcome) -> str | None:
        return (
            "the model still runs in eager"
            if outcome.graphs <= self.baseline.graphs
            else super().shortfall(plan, outcome)
        )

    def gain(self, outcome: Outcome) -> str:
        return "The model is now compiled."

    def situations(self, plan: Plan, outcome: Outcome) -> list[Situation]:
        if outcome.symptom or plan.cures:
            return super().situations(plan, outcome)
        situation = self._situation("bypassed", (), "", plan, outcome)
        situation.is_tracing, situation.is_fatal = True, False
        return [situation]


def _lines_of(situation: Situation) -> set[str]:
    """The innermost, and the user's innermost, as text: an edit moves their numbers."""
    users = [place for place in situation.stack if user_code.is_user(place[0])]
    places = [*situation.frames[-1:], *users[-1:]]
    return {situation.source_at(place).strip() for place in places} - {""}
