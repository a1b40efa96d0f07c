"""What each thread is compiling, and which stage it is at."""

from __future__ import annotations

import contextlib
import dataclasses
import threading
import time
from collections.abc import Iterator
from typing import TYPE_CHECKING

from ipy_inductor.diagnose.evidence import Origin, Place, ShapeGuard
from ipy_inductor.diagnose.findings.frames import TracedFrame
from ipy_inductor.report.notices import Notices
from ipy_inductor.report.record import Progress, Span, Stage

from .observer import Observer

if TYPE_CHECKING:
    from .captured_graph import CapturedGraph
    from .graph import RecordedGraph


@dataclasses.dataclass
class Activity:
    """What one thread is compiling: a frame, with the graphs that come of it."""

    compile_id: str = "?"
    call_site: Origin | None = None
    function: Place | None = None  # its `def`
    frame: TracedFrame | None = None
    stage: Stage | None = None
    spans: list[Span] = dataclasses.field(default_factory=list)  # the next graph's, or the current one's
    artifacts: dict[str, str] = dataclasses.field(default_factory=dict)  # by their names in the trace
    captured: CapturedGraph | None = None
    graph: RecordedGraph | None = None
    shape_guards: list[ShapeGuard] = dataclasses.field(default_factory=list)
    differentiating: str = ""  # the forward stack of the last operation whose backward was traced


class Timeline:
    def __init__(self, observer: Observer, notices: Notices) -> None:
        self._observer, self._notices = observer, notices
        self._activities: dict[int, Activity] = {}
        self._started = time.monotonic()
        self.latest_message = ""  # for the progress line

    def now(self) -> float:
        return round(time.monotonic() - self._started, 4)

    @property
    def activity(self) -> Activity | None:
        return self._activities.get(threading.get_ident())

    def threads(self) -> list[int]:
        """Those that are compiling."""
        return list(self._activities)

    @contextlib.contextmanager
    def active(self) -> Iterator[Activity]:
        """Enter the thread's activity, starting one if it has none."""
        if self.activity:
            yield self.activity
            return
        activity = self._activities[threading.get_ident()] = Activity()
        try:
            yield activity
        finally:
            self.enter_stage(None)
            del self._activities[threading.get_ident()]
            if not self._activities:
                self.show(None)

    @contextlib.contextmanager
    def working_on(self, graph: RecordedGraph) -> Iterator[Activity]:
        """Attribute stages and trace records to `graph`."""
        with self.active() as activity:
            if activity.graph is graph:
                yield activity
                return
            outer, stage = activity.graph, activity.stage
            self.enter_stage(None)
            graph.entry["spans"] += activity.spans
            activity.graph, activity.spans = graph, graph.entry["spans"]
            try:
                yield activity
            finally:
                self.enter_stage(None)
                activity.graph, activity.spans = outer, []
                self.enter_stage(stage)

    def enter_stage(self, stage: Stage | None, process: str = "kernel") -> None:
        if (activity := self.activity) is None:
            return
        if activity.stage and activity.spans:
            activity.spans[-1]["end"] = self.now()
        activity.stage = stage
        if stage:
            activity.spans.append(Span(stage=stage, start=self.now(), end=self.now(), process=process))
            self.tick()
        with self._notices.shield("The journal"):
            self._observer.stage_entered(
                stage, process, activity.graph.entry["id"] if activity.graph else None
            )

    def graph_changed(self, graph: RecordedGraph) -> None:
        with self._notices.shield("The journal"):
            self._observer.graph_changed(graph.entry)

    def tick(self, *, idle: bool = False) -> None:
        if (activity := self.activity) and activity.stage:
            name = activity.graph.entry["id"] if activity.graph else activity.compile_id
            self.show(
                Progress(
                    activity=name,
                    stage=activity.stage,
                    seconds=self.now(),
                    message=self.latest_message,
                    idle=idle,
                )
            )

    def show(self, progress: Progress | None) -> None:
        with self._notices.shield("Showing progress"):
            self._observer.progress(progress)
