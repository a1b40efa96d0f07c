"""Work out a proposal ahead of its turn, so that a long search soon has a candidate to show."""

from __future__ import annotations

from typing import NamedTuple

from ipy_inductor.bridge.carry import Uncarried
from ipy_inductor.bridge.replay.outcome import Outcome
from ipy_inductor.remedy import cures, side_by_side
from ipy_inductor.remedy.cures.situation import Situation
from ipy_inductor.remedy.plans import Cure, Plan

from .goals import Goal
from .trials import Trials


class Scouted(NamedTuple):
    cures: list[Cure]
    screened: dict[Plan, Outcome]  # as far as the first that passes


class Scout:
    """It starts at once. Stop it when a proof needs the cores."""

    def __init__(self, goal: Goal, trials: Trials, situation: Situation, proposal: cures.Proposal) -> None:
        self._goal, self._trials = goal, trials
        self._situation, self._proposal = situation, proposal
        self._attempts = side_by_side.Attempts(1, goal.bench.clock)
        self._future = self._attempts.start(self._scout)

    @property
    def is_at_work(self) -> bool:
        return not self._future.done()

    def stop(self) -> None:
        self._attempts.close()

    def result_for(self, situation: Situation, proposal: cures.Proposal) -> Scouted | None:
        """Waits for it, and raises what it raised. None if it has not gone that way, or was stopped on it."""
        is_cut = self._attempts.is_closed and (
            self._future.cancelled() or self._future.exception() is not None
        )
        if is_cut or (situation, proposal) != (self._situation, self._proposal):
            return None
        return side_by_side.result_of(self._future)

    def _scout(self) -> Scouted:
        found = Scouted(list(self._proposal(self._situation)), {})
        for plan in map(self._situation.plan.plus, found.cures):
            try:
                outcome = found.screened[plan] = self._trials.trace(plan)
            except Uncarried:  # the search will meet it again, and say so
                continue
            if outcome.passed and not self._goal.shortfall(plan, outcome):
                self._goal.bench.clock.candidate = plan.title
                break
        return found
