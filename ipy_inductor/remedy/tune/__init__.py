"""`%inductor_tune`: add one choice at a time to the best version so far, time it, and prove it if it gains.

Only one worker runs at a time, so that no timing disturbs another.
"""

from __future__ import annotations

import dataclasses
import math
import statistics
from collections.abc import Callable

from ipy_inductor.bridge.carry import Uncarried
from ipy_inductor.bridge.profiling import pace
from ipy_inductor.bridge.profiling.timing import Time
from ipy_inductor.bridge.profiling.traits import Traits
from ipy_inductor.options import Options
from ipy_inductor.plain import count
from ipy_inductor.remedy import words
from ipy_inductor.remedy.bench import Bench
from ipy_inductor.remedy.cures.live import Live
from ipy_inductor.remedy.cures.situation import Situation
from ipy_inductor.remedy.fix import cells
from ipy_inductor.remedy.kept import Kept
from ipy_inductor.remedy.profile import measure
from ipy_inductor.remedy.profile.measure import Measured
from ipy_inductor.remedy.profile.result import disturbances
from ipy_inductor.remedy.search import TUNING_BUDGET, OutOfTime
from ipy_inductor.report.record import Goal, Progress, Record
from ipy_inductor.worker.outcomes import JobFailed, Unavailable

from . import choices, edits
from .choices import NO_GRADIENTS, Choice
from .result import Standings
from .versions import Figures, Version

_COMPILES_IN_BUDGET = 6
# For each version, once it has had its fewest rounds. Speed needs enough of them to hold an undisturbed stretch.
_TIMING_SECONDS = {"speed": 9.0, "compile-time": 1.5, "memory": 1.5}
_MOST_ROUNDS = 120
_MAX_LOSSY_ERROR = 0.1
_LAST_NEW_START = 1 / 3  # of the budget
_NOTHING_TO_TRY = {
    "speed": "No setting applies to this work.",
    "compile-time": "No setting applies: the model has no list of repeated layers, and its sizes do not vary.",
    "memory": "No setting applies: the work saves nothing for a backward.",
}


class _TimedTooEarlyError(Exception):
    """The machine was slowed while the versions so far were timed."""


class Tuner:
    """Fills in the record's `tuning`, however the search ends."""

    def __init__(
        self,
        record: Record,
        kept: Kept,
        options: Options,
        budget: float | None,
        on_progress: Callable[[Progress], None],
    ) -> None:
        self._record, self._kept = record, kept
        size = measure.largest_size(kept)
        compiling = sum(measure.compile_stages(record["graphs"]).values())
        budget = budget or max(TUNING_BUDGET, round(_COMPILES_IN_BUDGET * compiling))
        self._bench = Bench.of("tune", "finding", size, options, budget, on_progress)
        self._clock, self._wholes = self._bench.clock, measure.subjects(kept, self._bench)
        self._waiting: list[Choice] = []
        self._hits_limit = False  # the user's own version, of recompiles
        self._usual_pace = math.inf  # the machine's, when the user's own version was timed

    def tune(self, goal: Goal | None, lossy: bool) -> None:
        kinds = {finding["kind"] for finding in self._record["findings"]}
        is_slow = "slow_compile" in kinds and "slower_than_eager" not in kinds
        standings = self._standings = Standings(goal or ("compile-time" if is_slow else "speed"))
        if is_slow and goal is None:
            standings.notes.append(
                "The goal is compile time, since compiling was slow. Speed is another goal to ask for."
            )
        try:
            self._search_at_one_pace(lossy)
        except JobFailed:
            raise
        except (Uncarried, Unavailable) as reason:
            self._stopped(str(reason))
        except OutOfTime:
            self._stopped(f"the budget of {self._clock.budget:g} s ran out, and `--budget` raises it")
        except KeyboardInterrupt:
            self._stopped("it was interrupted")
            raise KeyboardInterrupt from None
        finally:
            standings.write(self._record)

    def _search_at_one_pace(self, lossy: bool) -> None:
        standings, notes = self._standings, list(self._standings.notes)
        while True:
            try:
                if traits := self._time_yours():
                    self._search(traits, lossy)
                return
            except _TimedTooEarlyError:
                standings.start_again(notes)

    def _stopped(self, reason: str) -> None:
        standings = self._standings
        standings.problem = reason
        for version in standings.tried:
            version.outcome = version.outcome or ("" if version.proof else "not finished")
        if standings.yours.figures:
            left = f", with {count(len(self._waiting), 'choice')} untried" if self._waiting else ""
            standings.notes.append(f"The search ended early{left}: {reason}.")

    def _time_yours(self) -> Traits | None:
        standings, wholes = self._standings, self._wholes
        while wholes:
            measured = self._time(standings.yours, with_eager=True)
            if figures := Figures.of(measured):
                standings.yours.figures, standings.eager.figures = (
                    figures,
                    Figures.of(measured, compiled=False),
                )
                self._hits_limit = measured.warmed_up.hit_limit
                for passed in wholes.passed_over[:1]:
                    standings.notes.append(
                        f"Only one call was timed, and not the {passed.replayed}: {passed.reason}."
                    )
                return measured.traits
            if measured.problem is None:
                raise OutOfTime
            standings.problem = measured.problem
            wholes.give_way(measured.problem)
        return None

    def _search(self, traits: Traits, lossy: bool) -> None:
        standings, goal, wholes = self._standings, self._standings.goal, self._wholes
        live = Live(self._kept.cell) if self._kept.cell else None
        situation = Situation(None, (), wholes.replayer().state, wholes=wholes, live=live)
        self._waiting = choices.for_goal(goal, traits, situation, lossy=lossy)
        if not self._waiting:
            standings.notes.append(_NOTHING_TO_TRY[goal])
        best = standings.yours
        while self._waiting:
            choice = self._waiting.pop(0)
            kept = [one for one in best.choices if not (one.group and one.group == choice.group)]
            version = Version(tuple(dict.fromkeys([*kept, *choice.needs, choice])))
            standings.tried.append(version)
            # One of a group is worth offering beside another, since each has its own price.
            rival = best if len(kept) == len(best.choices) or goal == "speed" else standings.yours
            if self._try(version, rival, traits, situation) and standings.improves_on(version, best):
                is_first, best = best is standings.yours, version
                if is_first and goal != "compile-time":
                    self._time_yours_again()
        if goal == "speed" and standings.eager.beats(best, goal) and len(traits.other_shapes) == 1:
            self._try(standings.eager, best, traits, situation)
        if goal == "speed" and self._wholes.replayed != "call" and not lossy:
            standings.notes.append("`--lossy` also tries less precise arithmetic.")

    def _try(self, version: Version, rival: Version, traits: Traits, situation: Situation) -> bool:
        """Whether it gains, and is proven."""
        try:
            self._write_out(version, traits, situation)
            if version.figures is None:
                measured = self._time(version)
                version.figures = Figures.of(measured)
                if version.figures is None and measured.problem is None:
                    raise OutOfTime
                version.outcome = measured.problem or self._flaw(measured)
            if version.outcome:
                return False
            gains = self._standings.improves_on(version, rival)
            if gains or version.choices[-1].is_lossy:  # whose error is worth knowing either way
                self._prove(version)
        except Uncarried as reason:
            version.outcome = f"cannot be tried: {reason}"
            return False
        if version.proof and not version.proof.passed:
            version.outcome = words.of_attempt(version.proof)
        elif not gains:
            version.outcome = "worse" if rival.beats(version, self._standings.goal) else "no clear gain"
        return not version.outcome

    def _flaw(self, measured: Measured) -> str:
        if measured.warmed_up.hit_limit and not self._hits_limit:
            return "hits the recompile limit"
        return "compiles nothing" if not measured.warmed_up.compile_seconds else ""

    def _write_out(self, version: Version, traits: Traits, situation: Situation) -> None:
        plan = version.plan = edits.plan_of(version.choices, traits, situation)
        if situation.live:
            version.cells = cells.of(plan, situation.live)
        if self._wholes.replayed == "call":
            version.change, version.cells = edits.for_a_call(version.choices, plan), []
        else:
            version.change = cells.as_change(version.cells, situation.live) if situation.live else plan.change

    def _time(self, version: Version, *, with_eager: bool = False, is_cold: bool = True) -> Measured:
        measured, clock, goal = Measured(), self._clock, self._standings.goal
        try:
            replayer = self._wholes.replayer(version.change)
        except Uncarried as reason:
            return Measured(problem=str(reason))
        job = Time(
            replayer.subject,
            self._wholes.variant(version.change),
            clock.budget - clock.elapsed,
            measure.ran_backward(self._kept),
            with_eager=with_eager,
            in_depth=False,
            is_cold=is_cold,
            enough_seconds=_TIMING_SECONDS[goal] * (2 if with_eager else 1),
            most_rounds=_MOST_ROUNDS,
            usual_pace=self._usual_pace if goal == "speed" else None,
        )
        measured.take(replayer, job, clock, version.title if version.choices else "your version, in a worker")
        if measured.rounds:
            self._standings.notes += disturbances(measured)
            self._standings.was_busy |= measured.rounds[-1].is_busy
            self._note_pace(statistics.median(one.pace for one in measured.rounds))
        return measured

    def _note_pace(self, now: float) -> None:
        usual = self._usual_pace
        if math.isinf(usual):
            self._usual_pace = now
        elif pace.is_slowed(usual, now) and self._clock.elapsed < self._clock.budget * _LAST_NEW_START:
            self._usual_pace = now
            raise _TimedTooEarlyError
        elif pace.is_slowed(usual, now) or pace.is_slowed(now, usual):
            self._standings.was_busy = True

    def _time_yours_again(self) -> None:
        """In another process and at another time, or a machine that has just become idle would look like a gain."""
        yours = self._standings.yours
        if yours.figures and (again := Figures.of(self._time(yours, is_cold=False))):
            yours.figures = yours.figures.widened_by(again)

    def _prove(self, version: Version) -> None:
        self._clock.doing = f"{version.title}: checking against eager"
        wholes, change = self._wholes, version.change
        variant = dataclasses.replace(
            wholes.variant(change),
            backward=NO_GRADIENTS not in version.choices,
            caches="share"
            if version.cells
            else "ignore",  # the user's own run can then take the compiled code
            measures_error=True,
            max_error=_MAX_LOSSY_ERROR if version.is_lossy else None,
        )
        version.proof = wholes.replayer(change).compare(variant)
