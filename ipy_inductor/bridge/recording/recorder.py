"""Collects all that happens during one capture."""

from __future__ import annotations

import contextlib
import copy
import dataclasses
import logging
import sys
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager
from typing import TYPE_CHECKING, Any

from ipy_inductor.diagnose.evidence import Evidence, Origin, Place
from ipy_inductor.options import Options
from ipy_inductor.report.record import Log, Progress, Record, Span, Stage, Warned, new_graph, new_record
from ipy_inductor.worker.streams import message_of

from . import incidents, trace
from .bounded import Bounded
from .graph import RecordedGraph
from .incidents import Incident

if TYPE_CHECKING:
    from .captured_graph import CapturedGraph

MAX_LOGS = 100_000
MAX_LOG_CHARS = 32 << 20
MAX_TRACE_CHARS = 64 << 20


class Observer:
    """Is told things as they happen. Also how the bridge reaches the layers above it."""

    def progress(self, progress: Progress | None) -> None:
        """None when nothing is being compiled."""

    def note(self, kind: str, data: Any) -> None:
        """A "log", a "warning", a "stage" or a change to a "graph"."""

    @staticmethod
    def recorder_for(options: Options) -> AbstractContextManager[Recorder | None]:
        """For code that is first run later: the capture under way then, or a new one, or None to stand down."""
        return contextlib.nullcontext(current())

    def wrap_compiled(self, recorder: Recorder, captured: CapturedGraph, compiled: Any) -> Any:
        """The callable to give Dynamo for a graph that it captured."""
        return compiled


@dataclasses.dataclass
class Activity:
    """What one thread is compiling: a frame, with the graphs that come of it."""

    compile_id: str = "?"
    call_site: Origin | None = None
    function: Place | None = None  # its `def`
    stage: Stage | None = None
    spans: list[Span] = dataclasses.field(default_factory=list)  # the next graph's, or the current one's
    artifacts: dict[str, str] = dataclasses.field(default_factory=dict)  # by their names in the trace
    captured: CapturedGraph | None = None
    graph: RecordedGraph | None = None


class Recorder:
    def __init__(self, options: Options, observer: Observer, *, divert: bool = True) -> None:
        self.options, self.observer = options, observer
        self.divert = divert  # keep torch's logs and warnings out of the cell
        self.record: Record = new_record()
        self.thread = threading.get_ident()
        self.graphs: list[RecordedGraph] = []
        self.incidents: list[Incident] = []
        self.logs: Bounded[Log] = Bounded(MAX_LOGS, MAX_LOG_CHARS)
        self.warnings: Bounded[Warned] = Bounded(MAX_LOGS // 10, MAX_LOG_CHARS // 10)
        self.trace: Bounded[str] = Bounded(sys.maxsize, MAX_TRACE_CHARS)
        self.remarks: list[tuple[str, str, Place | None]] = []  # name in the trace, payload, function
        self.backend: str | None = None  # of the first compiled function that was called
        self.traced = False
        self.trials: dict[int, Any] = {}  # for --trial always, by the id of the compiled graph
        self.config: dict[str, str] = {}
        self.interrupted = False
        self._activities: dict[int, Activity] = {}
        self._lock = threading.RLock()
        self._started = time.monotonic()
        self._latest = ""

    def now(self) -> float:
        return round(time.monotonic() - self._started, 4)

    @property
    def activity(self) -> Activity | None:
        return self._activities.get(threading.get_ident())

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
                with self.shield("Showing progress"):
                    self.observer.progress(None)

    @contextlib.contextmanager
    def shield(self, feature: str) -> Iterator[None]:
        """A fault of ours costs one feature, never the user's result."""
        try:
            yield
        except Exception as error:
            self.notice(f"{feature} failed: {type(error).__name__}: {error}")

    def notice(self, text: str) -> None:
        if text not in self.record["notices"]:
            self.record["notices"].append(text)

    def notice_missing(self, feature: str, name: str) -> None:
        self.notice(f"{feature} is off: this torch has no {name}.")

    def enter_stage(self, stage: Stage | None, process: str = "kernel") -> None:
        if (activity := self.activity) is None:
            return
        if activity.stage and activity.spans:
            activity.spans[-1]["end"] = self.now()
        activity.stage = stage
        if stage:
            activity.spans.append(Span(stage=stage, start=self.now(), end=self.now(), process=process))
            self.tick()
        self.tell("stage", (stage, process, activity.graph and activity.graph.entry["id"]))

    def tick(self, *, idle: bool = False) -> None:
        if (activity := self.activity) and activity.stage:
            name = activity.graph.entry["id"] if activity.graph else activity.compile_id
            progress = Progress(
                activity=name, stage=activity.stage, seconds=self.now(), message=self._latest, idle=idle
            )
            with self.shield("Showing progress"):
                self.observer.progress(progress)

    def tell(self, kind: str, data: Any) -> None:
        with self.shield("The journal"):
            self.observer.note(kind, data)

    def add_graph(self, name: str, role: str) -> RecordedGraph:
        with self._lock:
            taken = {graph.entry["id"] for graph in self.graphs}
            names = (name if count == 1 else f"{name} ({count})" for count in range(1, len(taken) + 2))
            graph = RecordedGraph(new_graph(next(one for one in names if one not in taken)), role)
            self.graphs.append(graph)
        return graph

    def own_copy(self, graph: RecordedGraph) -> RecordedGraph:
        """The graph itself or, if an earlier capture compiled it, a copy: that one's report is finished."""
        if graph in self.graphs:
            return graph
        return dataclasses.replace(graph, entry={**copy.deepcopy(graph.entry), "spans": [], "status": "ok"})

    def adopt(self, graph: RecordedGraph) -> None:
        """List a graph that an earlier capture compiled."""
        if graph not in self.graphs:
            graph.entry = {**graph.entry, "id": self.add_graph(graph.entry["id"], graph.role).entry["id"]}
            self.graphs[-1] = graph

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

    def log(self, origin: str, level: str, message: str, logger: str = "") -> None:
        distributed = sys.modules.get("torch.distributed")
        ranked = distributed and getattr(distributed, "is_initialized", bool)()
        rank = distributed.get_rank() if distributed and ranked else None
        entry = Log(origin=origin, level=level, message=message, logger=logger, time=self.now(), rank=rank)
        with self._lock:
            self.logs.add(entry, len(message))
        self._latest = message[:200].partition("\n")[0]
        self.tell("log", entry)

    def take_record(self, record: logging.LogRecord) -> None:
        if record.name == trace.LOGGER:
            self._take_trace(record)
            return
        details = record.exc_text or (
            record.exc_info and logging.Formatter().formatException(record.exc_info)
        )
        message = "\n".join(filter(None, (message_of(record), details or None, record.stack_info)))
        self.log(vars(record).get("ipy_inductor_origin", "kernel"), record.levelname, message, record.name)

    def warn(self, origin: str, category: str, message: str, file: str, line: int) -> None:
        entry = Warned(
            origin=origin, category=category, message=message, file=file, line=line, time=self.now()
        )
        with self._lock:
            self.warnings.add(entry, len(message))
        self.tell("warning", entry)

    def observe(
        self, error: BaseException, amend: Callable[[Evidence], None] | None = None
    ) -> Incident | None:
        """Note a failure. The innermost hook sees it first and best; outer ones find it already there."""
        with self.shield("Diagnosing a failure"):
            if known := self.incident_in(error):
                return known
            activity = self.activity or Activity()
            incident = Incident(
                error, incidents.evidence_of(error, activity.stage), activity.graph, activity.captured
            )
            incident.evidence.call_site = activity.call_site
            if amend:
                amend(incident.evidence)
            if graph := activity.graph:
                graph.entry["status"] = "failed"
                incident.captured = graph.captured
            self.incidents.append(incident)
            return incident
        return None

    def incident_in(self, error: BaseException) -> Incident | None:
        wrapped = incidents.wrapped_in(error)
        return next((one for one in self.incidents if any(one.error is inner for inner in wrapped)), None)

    def _take_trace(self, record: logging.LogRecord) -> None:
        name, payload = trace.name_of(record), vars(record)["payload"]
        if name != "str":
            text = trace.as_text(record)
            with self._lock:
                self.trace.add(text, len(text))
        activity = self.activity
        self.tick()  # the only sign of life while Dynamo and AOTAutograd work
        if not (payload and activity):
            return
        if name in ("dynamo_graph_break_reason", "recompile_reasons"):
            self.remarks.append((name, payload, activity.function))
        elif activity.graph is None:
            if name in trace.ARTIFACTS and name.startswith(("dynamo", "aot")):
                activity.artifacts[name] = payload
        elif name == "inductor_output_code":
            activity.graph.add_code(payload)
            self.tell("graph", activity.graph.entry)
        elif name in trace.ARTIFACTS:
            title, role, _ = trace.ARTIFACTS[name]
            activity.graph.add_artifact(title, "python", role, payload)


_recorders: list[Recorder] = []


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
        _recorders.remove(recorder)
