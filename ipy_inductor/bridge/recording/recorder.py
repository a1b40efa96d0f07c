"""The parts that collect one capture, and which capture is under way."""

from __future__ import annotations

import contextlib
import os
import threading
import weakref
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, Any, Literal

from ipy_inductor.diagnose.evidence import Origin, Place, ShapeGuard
from ipy_inductor.diagnose.findings.bypassed import Detour
from ipy_inductor.options import Options
from ipy_inductor.report.notices import Notices
from ipy_inductor.report.record import Finding, new_record
from ipy_inductor.worker.messages import Event

from .calls.call_list import CallList
from .events import FeatureFailed, FeatureMissing, GuardAdded, LineMapEvent, StageEntered
from .graph import GraphList
from .incidents import IncidentList
from .logbook import Logbook
from .observer import Observer
from .timeline import Timeline

if TYPE_CHECKING:
    from .captured_graph import CapturedGraph

# Which of torch's logs and warnings go only to the report. A terminal has no widget to show them in, so it gets
# all but the "complaints": what torch logs as a warning or worse while it compiles, often a whole traceback.
Divert = Literal["all", "complaints", "none"]


class Recorder:
    def __init__(self, options: Options, observer: Observer, *, divert: Divert = "all") -> None:
        self.options = options
        # It owns us. In a cycle, the record would wait for a full collection, which is rare with torch loaded.
        self.observer: Observer = weakref.proxy(observer)
        self.divert = divert
        self.thread = threading.get_ident()
        self.record = new_record()
        self.notices = Notices(self.record)
        self.shield = self.notices.shield
        self.timeline = Timeline(self.observer, self.notices)
        self.logbook = Logbook(self.timeline, self.observer, self.notices)
        self.incidents = IncidentList(self.timeline, self.notices)
        self.graphs = GraphList()
        self.calls = CallList()
        self.findings: list[tuple[Finding, list[Origin]]] = []  # made during the capture, and where
        # By line and attribute. None where a use of a model's wrapper was not seen to go round it.
        self.detours: dict[tuple[Place, str | None], Detour | None] = {}
        self.backend: str | None = None  # of the first compiled function that was called
        self.traced = False
        self.exported = False
        self.ran_package = False
        # For --check: the callable to give Dynamo for a graph that it captured
        self.wrap_compiled: Callable[[CapturedGraph, Callable[..., Any]], Callable[..., Any]] | None = None
        self.config: dict[str, str] = {}
        self.interrupted = False

    def take_event(self, process: str, event: Event) -> None:
        """From Inductor's work on the thread's graph."""
        activity = self.timeline.activity
        match event:
            case StageEntered():
                self.timeline.enter_stage(event.stage, process)
            case FeatureMissing():
                self.notices.add_missing(event.feature, event.name)
            case FeatureFailed():
                self.notices.add_fault(event.feature, event.summary, event.traceback)
            case GuardAdded() if activity:
                activity.shape_guards.append(ShapeGuard(event.expression, event.origin))
            case LineMapEvent() if activity and activity.graph:
                activity.graph.take_event(event)


_recorders: list[Recorder] = []
if hasattr(os, "register_at_fork"):
    # A fork of the kernel, such as a DataLoader's, compiles as plain torch does.
    os.register_at_fork(after_in_child=_recorders.clear)


def current() -> Recorder | None:
    """The innermost capture that this thread began, or else the latest of any thread."""
    recorders, thread = _recorders[::-1], threading.get_ident()
    return next((one for one in recorders if one.thread == thread), recorders[0] if recorders else None)


@contextlib.contextmanager
def recording(recorder: Recorder) -> Iterator[None]:
    _recorders.append(recorder)
    try:
        yield
    finally:
        if recorder in _recorders:
            _recorders.remove(recorder)
