"""The search: propose cures, screen each plan, see what it uncovers, and prove those that pass.

The agenda gives the best rank first and, within a rank, goes on with the longest plan.
"""

from __future__ import annotations

import collections
import dataclasses
import heapq
import itertools
from collections.abc import Hashable

from ipy_inductor.bridge.carry import Uncarried
from ipy_inductor.bridge.replay.change import Change
from ipy_inductor.bridge.replay.outcome import Outcome
from ipy_inductor.remedy import cures, words
from ipy_inductor.remedy.cures.situation import Situation
from ipy_inductor.remedy.plans import Cure, Plan, Rank
from ipy_inductor.remedy.search import OutOfTime
from ipy_inductor.worker.outcomes import JobFailed, Unavailable

from .goals import Goal
from .offers import MAX_OFFERS, Offers
from .scout import Scout
from .trials import Trials

_MAX_CURES = 24  # in one plan
_MAX_VISITS = 2  # of one situation, by different plans
_POOR_SHARE = 0.5  # of the work that is compiled; below it, even a large model gets another try
_FURTHER_TRIES = 3  # once a workaround is proven


@dataclasses.dataclass
class Propose:
    situation: Situation
    proposal: cures.Proposal


@dataclasses.dataclass
class Screen:
    situation: Situation
    plan: Plan


@dataclasses.dataclass
class Prove:
    situation: Situation
    plan: Plan
    screened: Outcome


@dataclasses.dataclass(order=True)
class _Entry:
    rank: Rank
    shortness: int
    order: tuple[int, int]
    step: Propose | Screen | Prove = dataclasses.field(compare=False)


class Search:
    def __init__(self, goal: Goal, trials: Trials, offers: Offers) -> None:
        self._goal, self._trials, self._offers = goal, trials, offers
        self._agenda: list[_Entry] = []
        self._numbers = itertools.count()
        self._visits: collections.Counter[Hashable] = collections.Counter()
        # Situations, each with the title of a cure that left it as it was
        self._in_vain: set[tuple[Hashable, str]] = set()
        self._drafts: set[Change] = set()  # of the plans so far; two proposals may come to the same
        self._proposes = True
        self._scout: Scout | None = None
        self._further, self._is_cheap_to_go_on = 0, False
        self.furthest: Outcome | None = None  # the last failure that a cure uncovered

    def run(self, situations: list[Situation]) -> None:
        for situation in situations:
            self._take_up(situation)
        self._send_scout()
        try:
            while self._agenda and not self._has_enough():
                self._look_ahead()
                self._take_step(heapq.heappop(self._agenda))
        finally:
            self._recall_scout()

    def try_only(self, cure: Cure, situation: Situation) -> None:
        self._proposes = False
        self._add(Screen(situation, situation.plan.plus(cure)), cure.rank, 1)
        self.run([])

    def _take_step(self, entry: _Entry) -> None:
        match entry.step:
            case Propose(situation, proposal):
                self._propose(situation, proposal, entry)
            case Screen(situation, plan):
                self._screen(situation, plan)
            case Prove(situation, plan, screened):
                self._prove(situation, plan, screened)

    def _send_scout(self) -> None:
        """Regions nearly always trace, and need no other cure first."""
        regions = cures.proposal(cures.REGIONS)
        steps = (entry.step for entry in self._agenda if isinstance(entry.step, Propose))
        if self._trials.width > 1 and (step := next((one for one in steps if one.proposal is regions), None)):
            self._scout = Scout(self._goal, self._trials, step.situation, regions)

    def _recall_scout(self) -> None:
        if self._scout:
            self._scout.stop()
        self._goal.bench.clock.candidate = ""

    def _take_up(self, situation: Situation) -> None:
        self._visits[situation.key] += 1
        plan = situation.plan
        names = [
            (Rank.KNOWN, name) for name in cures.BY_RULE.get(situation.rule or "", ()) if situation.wholes
        ]
        names += [(Rank[rank], name) for rank, listed in cures.GENERAL.items() for name in listed]
        # Where Dynamo stopped, a boundary is drawn from the start, without the cures that it makes needless.
        is_too_late = bool(plan.cures) and situation.is_tracing and plan.rank < Rank.BOUNDARY
        if situation.outcome.exporting_at:  # a program is one graph
            names = [(rank, name) for rank, name in names if rank < Rank.BOUNDARY]
        # Where regions fail after Dynamo, another boundary is likelier to do than a cure on top of them.
        is_put_off = any(cure.regions for cure in plan.cures) and not situation.is_tracing
        length = 0 if is_put_off else len(plan.cures) + 1
        for rank, name in names:
            if rank < Rank.BOUNDARY or not is_too_late:
                self._add(Propose(situation, cures.proposal(name)), max(rank, plan.rank), length)

    def _propose(self, situation: Situation, proposal: cures.Proposal, entry: _Entry) -> None:
        try:
            proposed = self._proposed(situation, proposal)
        except Uncarried:
            return
        except OutOfTime:
            raise
        except Exception as error:  # a fault of ours costs this one proposal
            if isinstance(error, Unavailable) and not isinstance(error, JobFailed):
                raise
            self._offers.note_fault(error)
            return
        for cure in proposed:
            if cure not in situation.plan.cures and (situation.key, cure.title) not in self._in_vain:
                plan = situation.plan.plus(cure)
                if plan.draft not in self._drafts:
                    self._drafts.add(plan.draft)
                    self._add(Screen(situation, plan), plan.rank, len(plan.cures), entry.order[0])

    def _proposed(self, situation: Situation, proposal: cures.Proposal) -> list[Cure]:
        if not (scouted := self._scout and self._scout.result_for(situation, proposal)):
            return list(proposal(situation))
        for plan, outcome in scouted.screened.items():
            self._trials.note_traced(plan, outcome)
        return scouted.cures

    def _screen(self, situation: Situation, plan: Plan) -> None:
        self._further += bool(self._offers.proven)
        self._goal.bench.clock.doing = f"attempt {self._offers.attempts + 1}: {plan.title}"
        outcome = self._trials.screen(plan, situation)
        is_of_part = outcome.replayed in ("part", "graph")
        shortfall = self._goal.shortfall(plan, outcome) if outcome.passed else None
        self._offers.note(
            plan, shortfall or words.of_attempt(outcome), in_vain=bool(outcome.symptom or shortfall)
        )
        if not is_of_part:
            self._go_on(situation, plan, outcome)
        if outcome.passed and not shortfall:
            if is_of_part and len(plan.cures) == 1 and not self._offers.plans and situation.part:
                self._offers.offer_part(plan, outcome, situation.part.replayer.subject.made_up)
            self._add(Prove(situation, plan, outcome), plan.rank, len(plan.cures), first=True)

    def _prove(self, situation: Situation, plan: Plan, screened: Outcome) -> None:
        self._recall_scout()
        self._goal.bench.allow_for(screened.operators)
        self._goal.bench.clock.candidate = plan.title
        outcome = self._trials.prove(plan, screened)
        self._goal.bench.clock.candidate = ""
        shortfall = self._goal.shortfall(plan, outcome) if outcome.passed else None
        self._offers.withdraw(plan)
        self._offers.note(
            plan, shortfall or words.of_attempt(outcome), in_vain=bool(outcome.symptom or shortfall)
        )
        if outcome.passed and not shortfall:
            made_up = self._goal.graph.whole.subject.made_up if self._goal.graph else 0
            said = [self._goal.gain(outcome), words.share(screened), words.measured(outcome, made_up)]
            measured = " ".join(filter(None, said))
            self._offers.offer(plan, outcome, measured, self._trials.cells_of(plan), screened)
            self._is_cheap_to_go_on = situation.is_fatal and (
                screened.replayed in ("part", "graph") or plan.rank >= Rank.BOUNDARY
            )
        elif outcome.symptom:
            self._go_on(situation, plan, self._trials.by_the_plans_lines(plan, outcome))

    def _go_on(self, situation: Situation, plan: Plan, outcome: Outcome) -> None:
        """With what the plan has uncovered."""
        if not outcome.is_conclusive or self._offers.proven or len(plan.cures) >= _MAX_CURES:
            return
        following = self._goal.situations(plan, outcome)
        if any(one.key == situation.key for one in following):
            self._in_vain.add((situation.key, plan.cures[-1].title))
            return
        # After tracing, a stack does not tell two failures of one sort apart.
        if outcome.symptom and (situation.is_tracing or outcome.symptom != situation.outcome.symptom):
            self._offers.note(plan, f"gets further, then {words.of_next_fault(outcome)}", in_vain=True)
            self.furthest = outcome
        for one in following if self._proposes else ():
            if not one.is_fatal or self._visits[one.key] < _MAX_VISITS:
                self._take_up(one)

    def _has_enough(self) -> bool:
        """Others are looked for only where that is cheap."""
        if not self._offers.proven:
            return False
        is_poor = (self._offers.found[0].screened.share_compiled or 1) < _POOR_SHARE
        is_dear = self._goal.bench.is_large and not is_poor
        if is_dear or not self._is_cheap_to_go_on or self._offers.proven >= MAX_OFFERS:
            return True
        step = self._agenda[0]
        is_worse = self._offers.plans[0].rank < Rank.BOUNDARY and step.rank > self._offers.plans[0].rank
        return not isinstance(step.step, Prove) and (is_worse or self._further >= _FURTHER_TRIES)

    def _look_ahead(self) -> None:
        width = self._trials.width - bool(self._scout and self._scout.is_at_work)
        upcoming = (entry.step for entry in heapq.nsmallest(width, self._agenda))
        for step in itertools.takewhile(lambda step: isinstance(step, Screen), upcoming):
            assert isinstance(step, Screen)
            self._trials.start_screening(step.plan, step.situation)

    def _add(
        self,
        step: Propose | Screen | Prove,
        rank: Rank,
        length: int,
        after: int | None = None,
        *,
        first: bool = False,
    ) -> None:
        """A proposal's plans take its place in the order, ahead of the proposals that are not made yet."""
        number = next(self._numbers)
        place = -1 if first else number if after is None else after
        heapq.heappush(self._agenda, _Entry(rank, -length, (place, number), step))
