"""Try this plan on this subject: once, and ahead of time where a worker is free."""

from __future__ import annotations

import concurrent.futures
import functools
from collections.abc import Callable, Hashable

from ipy_inductor.bridge.carry import Uncarried
from ipy_inductor.bridge.replay.change import Change
from ipy_inductor.bridge.replay.outcome import Outcome
from ipy_inductor.bridge.replay.variant import Variant
from ipy_inductor.remedy import side_by_side, words
from ipy_inductor.remedy.cures.situation import Situation
from ipy_inductor.remedy.plans import Plan
from ipy_inductor.remedy.side_by_side import result_of

from . import cells
from .goals import Goal


class Trials:
    """Close it, to stop what is still under way. `graphs_wanted` is how many the kernel made up to its failure."""

    def __init__(self, goal: Goal, graphs_wanted: int | None) -> None:
        self._goal, self._wholes, self._bench, self._graphs_wanted = (
            goal,
            goal.wholes,
            goal.bench,
            graphs_wanted,
        )
        self.width = side_by_side.width()
        self._attempts = side_by_side.Attempts(self.width + 1, self._bench.clock)
        self._futures: dict[Hashable, concurrent.futures.Future[Outcome]] = {}

    def close(self) -> None:
        self._attempts.close()

    def start_screening(self, plan: Plan, situation: Situation) -> concurrent.futures.Future[Outcome]:
        """On the smallest thing that shows the situation."""
        if (plan.cures[-1].is_for_inductor or not self._wholes) and (part := situation.part):
            return self._started(("part", plan), functools.partial(part.attempt, plan.draft.code))
        return self._started(("traced", plan), functools.partial(self.trace, plan))

    def screen(self, plan: Plan, situation: Situation) -> Outcome:
        return result_of(self.start_screening(plan, situation))

    def prove(self, plan: Plan, screened: Outcome) -> Outcome:
        """On the largest subject that can be had. One that nothing has shown to be sound gives way if it is not."""
        wholes = self._wholes
        while wholes:
            self._bench.clock.doing = f"running your {wholes.replayed} again in a worker"
            key = ("proof", plan, len(wholes.passed_over), wholes.calls)
            outcome = result_of(self._started(key, lambda: self._on_whole(plan, screened.calls_needed + 2)))
            if wholes.baseline:
                return outcome
            if reason := words.why_inconclusive(outcome):
                wholes.give_way(reason, outcome)
            elif outcome.passed and outcome.was_cut and not self._has_reached_failure(outcome):
                wholes.establish(self._goal.shows, by_tracing=False)
            else:
                return outcome
        return result_of(self._started(("graph", plan), lambda: self._on_graph(plan)))

    def by_the_plans_lines(self, plan: Plan, proof: Outcome) -> Outcome:
        """A proof runs edited functions from the workaround's text, so its stacks name no line of their files."""
        live = self._goal.live
        in_place = {live.cell.path} if live else {source.path for source in plan.users_sources}
        is_moved = any(source.path not in in_place for source in plan.sources)
        if not (is_moved and proof.evidence and self._wholes):
            return proof
        return result_of(self._started(("compiled", plan), lambda: self._wholes.compare(plan.draft)))

    def cells_of(self, plan: Plan) -> list[str]:
        """Raises Uncarried."""
        return cells.of(plan, self._goal.live) if self._goal.live else []

    def trace(self, plan: Plan) -> Outcome:
        """In the caller's thread. Raises Uncarried."""
        change = self._final(plan) if plan.is_users_own else plan.draft
        return self._wholes.trace(change, measures_work=plan.has_eager_parts)

    def note_traced(self, plan: Plan, outcome: Outcome) -> None:
        self._started(("traced", plan), lambda: outcome)

    def _final(self, plan: Plan) -> Change:
        live = self._goal.live
        return cells.as_change(self.cells_of(plan), live) if live else plan.change

    def _on_whole(self, plan: Plan, calls: int) -> Outcome:
        # The user's own run can then take the compiled code. Their own fix may change what no cache key covers.
        shares = self._goal.live is not None and not plan.is_users_own
        return self._wholes.compare(
            self._final(plan),
            calls=calls,
            caches="share" if shares else "ignore",
            has_eager_parts=plan.has_eager_parts,
            is_users_own=plan.is_users_own,
        )

    def _on_graph(self, plan: Plan) -> Outcome:
        graph = self._goal.graph
        if graph is None or plan.sources:
            raise Uncarried(self._wholes.passed_over[-1].reason)
        self._bench.clock.doing = "running the whole graph in a worker"
        return graph.whole.compare(Variant(Change(plan.draft.code), self._bench.variant.tolerance))

    def _has_reached_failure(self, outcome: Outcome) -> bool:
        return self._graphs_wanted is not None and outcome.graphs >= self._graphs_wanted

    def _started(self, key: Hashable, attempt: Callable[[], Outcome]) -> concurrent.futures.Future[Outcome]:
        def conclusive_or_not() -> Outcome:
            try:
                return attempt()
            except Uncarried as reason:
                return Outcome("call", problem=str(reason))

        if key not in self._futures:
            self._futures[key] = self._attempts.start(conclusive_or_not)
        return self._futures[key]
