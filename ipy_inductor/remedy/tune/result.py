"""What a tuning has found so far, as the record's `tuning`."""

from __future__ import annotations

import dataclasses
from typing import Literal

from ipy_inductor.diagnose.locations import Sources
from ipy_inductor.plain import call_time
from ipy_inductor.remedy import words
from ipy_inductor.remedy.fix import edits
from ipy_inductor.report.record import Goal, Record, Tuning, TuningRow, Workaround

from .choices import NOT_COMPILED
from .versions import Figures, Version

_MAX_OFFERS = 3
_WORTH_A_PROOF = 1.1
_BEST = {
    "speed": "Yours is the fastest that was found",
    "compile-time": "Nothing that was tried compiles clearly faster than yours",
    "memory": "Nothing that was tried takes clearly less memory than yours",
}


@dataclasses.dataclass
class Standings:
    goal: Goal
    eager: Version = dataclasses.field(default_factory=lambda: Version((NOT_COMPILED,)))
    yours: Version = dataclasses.field(default_factory=Version)
    tried: list[Version] = dataclasses.field(default_factory=list)
    notes: list[str] = dataclasses.field(default_factory=list)
    was_busy: bool = False  # the machine, with other work
    problem: str = "the search ended first"  # why the user's own version has no figures

    @property
    def winners(self) -> list[Version]:
        """Proven, and better than the user's own. Best first."""
        proven = (one for one in (self.eager, *self.tried) if one.proof and not one.outcome)
        found = [one for one in proven if one.beats(self.yours, self.goal)]
        return sorted(found, key=lambda one: one.figures.cost(self.goal) if one.figures else 0)

    def improves_on(self, version: Version, rival: Version) -> bool:
        """An offer claims a gain only over the user's own version, so one over another offer need just be likely."""
        if self.goal == "speed" and version.figures and rival.figures and version.beats(self.yours, "speed"):
            is_likely = version.figures.seconds * _WORTH_A_PROOF < rival.figures.seconds
            return is_likely or version.beats(rival, "speed")
        return version.beats(rival, self.goal)

    def start_again(self, notes: list[str]) -> None:
        self.eager, self.yours, self.tried = Version((NOT_COMPILED,)), Version(), []
        self.notes, self.was_busy = list(notes), False

    def write(self, record: Record) -> None:
        offered, sources = self.winners[:_MAX_OFFERS], Sources()
        rows = [_row(self.eager, "eager", "Eager"), _row(self.yours, "yours", "Your version")]
        rows += [_row(one, "offered" if one in offered else "tried", one.title) for one in self.tried]
        record["tuning"] = Tuning(
            goal=self.goal,
            rows=rows if self.yours.figures else [],
            workarounds=[self._workaround(one, sources) for one in offered],
            headline=self._headline(offered) + (" (timed on a busy machine)" if self.was_busy else ""),
            notes=list(dict.fromkeys(self.notes)),
        )
        record["sources"] = {**sources.texts(), **record["sources"]}

    def _headline(self, offered: list[Version]) -> str:
        yours, eager = self.yours.figures, self.eager.figures
        if yours is None or eager is None:
            return f"Not tuned: {self.problem}"
        if offered and (best := offered[0].figures):
            return f"{offered[0].title}: {_gain(self.goal, best, yours)}"
        if self.goal == "speed" and eager.beats(yours, "speed"):
            return f"Do not compile this: in eager {_gain('speed', eager, yours)}"
        if not any(one.figures for one in self.tried):
            return "Nothing else was measured"
        if self.goal == "speed" and not yours.beats(eager, "speed"):
            return "No version is clearly faster than yours, and yours is not clearly faster than eager"
        return _BEST[self.goal]

    def _workaround(self, version: Version, sources: Sources) -> Workaround:
        plan, proof, figures, yours = version.plan, version.proof, version.figures, self.yours.figures
        assert proof and figures and yours
        compiling = (
            f"Compiling takes {figures.compile_seconds:.1f} s against your {yours.compile_seconds:.1f} s."
        )
        trade = f"{_step_against(figures, yours)} {compiling}"
        if not version.is_lossy:
            matched = words.measured(proof)
        elif version.error is None:
            matched = "It ran, but its error could not be measured."
        else:
            matched = " ".join(
                [f"Its relative error against eager is {version.error:.2g}.", *words.caveats(proof)]
            )
        return Workaround(
            title=plan.title,
            code=plan.code,
            cost=f"{trade} {plan.cost} {matched}".replace("  ", " "),
            edits=[edit for source in plan.users_sources for edit in edits.line_edits(source, sources)],
            proof="call",
            cells=version.cells,
            replayed=proof.replayed,
            differs=plan.differs,
        )


def _step_against(figures: Figures, yours: Figures) -> str:
    if figures.beats(yours, "speed") or yours.beats(figures, "speed"):
        return f"A step takes {call_time(figures.seconds)} against your {call_time(yours.seconds)}."
    return f"The difference in a step's time is within the noise: it took {_times_as_long(figures, yours)} as yours."


def _times_as_long(figures: Figures, yours: Figures) -> str:
    return f"{figures.low / yours.high:.1f} to {figures.high / yours.low:.1f} times as long"


def _gain(goal: Goal, best: Figures, yours: Figures) -> str:
    if goal == "speed":
        return f"a step is {yours.seconds / best.seconds:.2f}× as fast as yours"
    if goal == "memory":
        gain = f"a step's peak memory is {best.peak_bytes / yours.peak_bytes:.0%} of yours"
    else:
        gain = f"it compiles {yours.compile_seconds / best.compile_seconds:.1f}× as fast as yours"
    if not yours.beats(best, "speed"):
        return gain
    return f"{gain}, and a step took {_times_as_long(best, yours)}"


def _row(version: Version, role: Literal["eager", "yours", "offered", "tried"], title: str) -> TuningRow:
    figures = version.figures
    return TuningRow(
        title=title,
        seconds=figures.seconds if figures else None,
        compile_seconds=figures.compile_seconds if figures else None,
        peak_bytes=figures.peak_bytes if figures else None,
        error=version.error,
        role=role,
        outcome=version.outcome,
    )
