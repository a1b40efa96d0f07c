"""What the searches share: a budget, progress, and shrinking a list."""

from __future__ import annotations

import ast
import math
import threading
import time
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, TypeVar, get_args

from ipy_inductor.diagnose.locations import Sources
from ipy_inductor.report.record import Failure, FindingKind, Goal, Progress

if TYPE_CHECKING:
    from ipy_inductor.bridge.recording.calls.kept_call import KeptCall
    from ipy_inductor.bridge.recording.captured_graph import CapturedGraph
    from ipy_inductor.bridge.replay.outcome import Outcome
    from ipy_inductor.diagnose.evidence import Origin

Item = TypeVar("Item")

BUDGET = 120.0
TUNING_BUDGET = 280.0
RECOMPILES: tuple[FindingKind, ...] = ("recompile_limit", "recompile")
CURABLE: tuple[FindingKind, ...] = (*RECOMPILES, "graph_break", "skipped_function", "bypassed")
TUNABLE: tuple[FindingKind, ...] = ("slower_than_eager", "slow_compile", "needless_gradients")
LARGE = 150  # steps: a second compile of such a call costs too much
_SECONDS_PER_STEP = 1.0
_STEPS_PER_MODULE = 3


class OutOfTime(Exception):
    pass


class Clock:
    def __init__(self, activity: str, budget: float, on_progress: Callable[[Progress], None]) -> None:
        self._activity, self._on_progress = activity, on_progress
        self._started = time.monotonic()
        self._local = threading.local()
        self.budget = budget
        self.doing = "starting a worker"
        self.candidate = ""  # the title of a plan that has passed its screening

    @property
    def elapsed(self) -> float:
        return time.monotonic() - self._started

    def stop_at(self, stop: threading.Event) -> None:
        """For this thread, time is up once that is set."""
        self._local.stop = stop

    def tick(self) -> None:
        stop = getattr(self._local, "stop", None)
        if self.elapsed >= self.budget or (stop and stop.is_set()):
            raise OutOfTime
        found = self.candidate and f"found, but not yet proven: {self.candidate} · "
        self._on_progress(
            Progress(
                activity=self._activity,
                stage=None,
                seconds=self.elapsed,
                message=found + self.doing,
                idle=True,
            )
        )


def check_budget(budget: float | None) -> None:
    if budget is None:
        return
    if isinstance(budget, bool) or not (isinstance(budget, (int, float)) and 0 < budget < math.inf):
        raise ValueError(f"budget must be a number of seconds above 0, not {budget!r}")


def check_goal(goal: str | None) -> None:
    if goal not in (None, *get_args(Goal)):
        raise ValueError(f"goal must be one of {', '.join(get_args(Goal))}, not {goal!r}")


def check_source(code: str) -> None:
    """Magics are allowed, as in a cell."""
    if not (isinstance(code, str) and code.strip()):
        raise ValueError("the fix must be Python source, as a string that is not empty")
    from IPython.core.inputtransformer2 import TransformerManager

    try:
        compile(TransformerManager().transform_cell(code), "the fix", "exec", ast.PyCF_ALLOW_TOP_LEVEL_AWAIT)
    except SyntaxError as error:
        raise ValueError(f"the fix is not valid Python: {error.msg}, in line {error.lineno}") from None


def size_of(captured: CapturedGraph | None, calls: Sequence[KeptCall]) -> int:
    """About how many steps a call has: by the graph that failed, or by its model."""
    modules = max((call.module_count for call in calls[-1:]), default=0)
    return max(len(captured.original.graph.nodes) if captured else 0, _STEPS_PER_MODULE * modules)


def budget_for(size: int) -> float:
    return BUDGET + _SECONDS_PER_STEP * size if size > LARGE else BUDGET


def needs_real_values(failure: Failure) -> bool:
    """Any other failure happens at compile time, where only sizes and dtypes count."""
    return failure["stage"] == "run" or failure["kind"] == "mismatch"


def fails_as(failure: Failure, outcome: Outcome) -> bool:
    """A search means something only if its subject, unchanged, fails as the cell did."""
    symptom = outcome.symptom
    if symptom is None or symptom.kind != failure["kind"].replace("interrupt", "timeout"):
        return False
    return (
        symptom.kind != "exception"
        or symptom.name in f"{failure['traceback']} {failure['message']} {failure['headline']}"
    )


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
