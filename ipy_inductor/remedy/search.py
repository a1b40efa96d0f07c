"""What the searches share: a budget, progress, and shrinking a list."""

from __future__ import annotations

import math
import time
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, TypeVar

from ipy_inductor.diagnose.locations import Sources
from ipy_inductor.report.record import Failure, Progress

if TYPE_CHECKING:
    from ipy_inductor.bridge.replay.outcome import Outcome
    from ipy_inductor.diagnose.evidence import Origin

Item = TypeVar("Item")

BUDGET = 120.0


class OutOfTime(Exception):
    pass


class Clock:
    def __init__(self, activity: str, budget: float, on_progress: Callable[[Progress], None]) -> None:
        self._activity, self._on_progress = activity, on_progress
        self._started = time.monotonic()
        self.budget = budget
        self.doing = "starting a worker"

    @property
    def elapsed(self) -> float:
        return time.monotonic() - self._started

    def tick(self) -> None:
        if self.elapsed >= self.budget:
            raise OutOfTime
        self._on_progress(
            Progress(activity=self._activity, stage=None, seconds=self.elapsed, message=self.doing, idle=True)
        )


def check_budget(budget: float) -> None:
    if isinstance(budget, bool) or not (isinstance(budget, (int, float)) and 0 < budget < math.inf):
        raise ValueError(f"budget must be a number of seconds above 0, not {budget!r}")


def attempt_timeout(failure: Failure, timeout: float | None, budget: float) -> float:
    """How long one attempt may take before it counts as a hang."""
    return timeout or (budget / 4 if failure["kind"] in ("timeout", "interrupt") else 2 * budget)


def why_not_reproduced(failure: Failure, outcome: Outcome, made_up: int) -> str | None:
    """`outcome` is of the graph as it was. A search means something only if that fails as the cell did."""
    symptom = outcome.symptom
    if symptom and symptom.kind == failure["kind"].replace("interrupt", "timeout"):
        told = f"{failure['traceback']} {failure['message']} {failure['headline']}"
        if symptom.kind != "exception" or symptom.name in told:
            return None
    inputs = (
        "made-up inputs, since the real ones are gone" if made_up else "the inputs that it was compiled for"
    )
    how = f"failed in another way ({symptom.text})" if symptom else "did not fail"
    return f"Compiled again in a worker, on {inputs}, the graph {how}."


def suspicion(failure: Failure) -> Callable[[Origin], int]:
    """Ranks where a node comes from by the failure's locations, from 0. Others get their number."""
    sources = Sources()
    blamed = [(place["file"], place["line"], place["module"]) for place in failure["locations"]]

    def rank(origin: Origin) -> int:
        place = sources.best(origin)
        key = place and (place["file"], place["line"], place["module"])
        return blamed.index(key) if key and key in blamed else max(len(blamed), 1)

    return rank


def shrink(items: Sequence[Item], holds: Callable[[list[Item]], bool]) -> list[Item]:
    """Take out runs of items, halving their length, until `holds` needs every one that is left."""
    kept = list(items)
    length = max(len(kept) // 2, 1)
    while True:
        before, end = len(kept), len(kept)
        while end > 0:  # from the end, since a graph's later nodes are the easier to do without
            start = max(end - length, 0)
            rest = kept[:start] + kept[end:]
            if rest and holds(rest):
                kept = rest
            end = start
        if length == 1 and len(kept) == before:
            return kept
        length = max(min(length, len(kept)) // 2, 1)
