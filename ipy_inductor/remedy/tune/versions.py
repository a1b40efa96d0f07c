"""One way to run the work, what was measured of it, and whether it is better than another beyond the noise."""

from __future__ import annotations

import dataclasses
import math
import statistics

from ipy_inductor.bridge.replay.change import Change
from ipy_inductor.bridge.replay.outcome import Outcome
from ipy_inductor.remedy.plans import Plan
from ipy_inductor.remedy.profile import measure
from ipy_inductor.remedy.profile.measure import Measured
from ipy_inductor.report.record import Goal

from .choices import Choice

_COMPILE_NOISE = 1.3  # a compile is timed only once
_STRETCH = 15  # rounds
_FEWEST_BYTES = 64 << 10


def fastest_stretch(times: list[float]) -> list[float]:
    """Whatever disturbs a timing makes it longer, so this is the part that another process can repeat."""
    starts = range(max(len(times) - _STRETCH, 0) + 1)
    return min((times[start : start + _STRETCH] for start in starts), key=sum)


@dataclasses.dataclass(frozen=True)
class Figures:
    seconds: float  # of one step
    low: float  # of the range that holds its median
    high: float
    compile_seconds: float
    peak_bytes: int

    @classmethod
    def of(cls, measured: Measured, *, compiled: bool = True) -> Figures | None:
        times = fastest_stretch([tally.per_step for tally in measured.tallies(compiled)])
        if len(times) < measure.FEWEST_ROUNDS:
            return None
        compile_seconds = measured.warmed_up.compile_seconds if compiled else 0.0
        low, high = measure.median_range(times)
        return cls(statistics.median(times), low, high, compile_seconds, measured.sides[compiled].peak_bytes)

    def cost(self, goal: Goal) -> float:
        return {"speed": self.seconds, "compile-time": self.compile_seconds, "memory": self.peak_bytes}[goal]

    def beats(self, other: Figures, goal: Goal) -> bool:
        if goal == "speed":
            return self.high * measure.SMALLEST_DIFFERENCE < other.low
        if goal == "compile-time":
            return self.compile_seconds * _COMPILE_NOISE < other.compile_seconds
        return self.peak_bytes * measure.SMALLEST_DIFFERENCE + _FEWEST_BYTES < other.peak_bytes

    def widened_by(self, again: Figures) -> Figures:
        """With a second timing of the same code."""
        low, high = min(self.low, again.low), max(self.high, again.high)
        return dataclasses.replace(self, seconds=min(self.seconds, again.seconds), low=low, high=high)


@dataclasses.dataclass(eq=False)
class Version:
    choices: tuple[Choice, ...] = ()
    plan: Plan = dataclasses.field(default_factory=Plan)
    cells: list[str] = dataclasses.field(default_factory=list)
    change: Change = dataclasses.field(default_factory=Change)  # that runs exactly those cells
    figures: Figures | None = None
    proof: Outcome | None = None
    outcome: str = ""  # why it is not offered

    @property
    def title(self) -> str:
        return Plan(tuple(one.cure for one in self.choices)).title

    @property
    def is_lossy(self) -> bool:
        return any(one.is_lossy for one in self.choices)

    @property
    def error(self) -> float | None:
        error = self.proof.error if self.proof else None
        return error if error is not None and math.isfinite(error) else None

    def beats(self, other: Version, goal: Goal) -> bool:
        return bool(self.figures and other.figures and self.figures.beats(other.figures, goal))
