"""The logs, warnings and structured trace of one capture."""

from __future__ import annotations

import logging
import sys
import threading

from ipy_inductor.diagnose.findings import guards
from ipy_inductor.diagnose.findings.frames import TracedFrame
from ipy_inductor.report.notices import Notices
from ipy_inductor.report.record import Log, Warned
from ipy_inductor.worker.streams import message_of

from . import trace
from .bounded import Bounded
from .observer import Observer
from .timeline import Timeline

MAX_LOGS = 100_000
MAX_LOG_CHARS = 32 << 20
MAX_TRACE_CHARS = 64 << 20


class Logbook:
    def __init__(self, timeline: Timeline, observer: Observer, notices: Notices) -> None:
        self._timeline, self._observer, self._notices = timeline, observer, notices
        self._lock = threading.RLock()
        self.logs: Bounded[Log] = Bounded(MAX_LOGS, MAX_LOG_CHARS)
        self.warnings: Bounded[Warned] = Bounded(MAX_LOGS // 10, MAX_LOG_CHARS // 10)
        self.trace: Bounded[str] = Bounded(sys.maxsize, MAX_TRACE_CHARS)
        self.frames: list[TracedFrame] = []

    def log(self, origin: str, level: str, message: str, logger: str = "") -> None:
        distributed = sys.modules.get("torch.distributed")
        ranked = distributed and getattr(distributed, "is_initialized", bool)()
        rank = distributed.get_rank() if distributed and ranked else None
        now = self._timeline.now()
        entry = Log(origin=origin, level=level, message=message, logger=logger, time=now, rank=rank)
        with self._lock:
            self.logs.add(entry, len(message))
        self._timeline.latest_message = message[:200].partition("\n")[0]
        with self._notices.shield("The journal"):
            self._observer.logged(entry)

    def warn(self, origin: str, category: str, message: str, file: str, line: int) -> None:
        now = self._timeline.now()
        entry = Warned(origin=origin, category=category, message=message, file=file, line=line, time=now)
        with self._lock:
            self.warnings.add(entry, len(message))
        with self._notices.shield("The journal"):
            self._observer.warned(entry)

    def take_record(self, record: logging.LogRecord) -> None:
        if record.name == trace.LOGGER:
            self._take_trace(record)
            return
        details = record.exc_text or (
            record.exc_info and logging.Formatter().formatException(record.exc_info)
        )
        message = "\n".join(filter(None, (message_of(record), details or None, record.stack_info)))
        self.log(vars(record).get("ipy_inductor_origin", "kernel"), record.levelname, message, record.name)

    def _take_trace(self, record: logging.LogRecord) -> None:
        name, payload = trace.name_of(record), vars(record)["payload"]
        if name != "str":
            text = trace.as_text(record)
            with self._lock:
                self.trace.add(text, len(text))
        activity = self._timeline.activity
        self._timeline.tick()  # the only sign of life while Dynamo and AOTAutograd work
        if not (payload and activity):
            return
        if name == trace.BREAK and activity.frame:
            activity.frame.breaks.append(payload)
        elif name == trace.RECOMPILE and activity.frame:
            activity.frame.guards = guards.listed(payload)
        elif activity.graph is None:
            if name in trace.ARTIFACTS and name.startswith(("dynamo", "aot")):
                activity.artifacts[name] = payload
        elif name == "inductor_output_code":
            activity.graph.add_code(payload)
            self._timeline.graph_changed(activity.graph)
        elif name in trace.PACKAGED_CODE:
            activity.graph.add_artifact(trace.PACKAGED_CODE[name], "cpp", "kernel", payload)
        elif name in trace.ARTIFACTS:
            title, role, _ = trace.ARTIFACTS[name]
            activity.graph.add_artifact(title, "python", role, payload)
