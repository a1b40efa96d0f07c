"""`--timeout` for work that runs in the kernel.

Python code is always stopped. A blocking call, such as a sleep or a wait for a lock or a child, is stopped
in the main thread, by a signal. Native code that computes runs to its end.
"""

from __future__ import annotations

import contextlib
import ctypes
import signal
import sys
import threading
import time
from collections.abc import Iterator
from types import FrameType

from ipy_inductor.bridge.raising import passing_through_torch
from ipy_inductor.bridge.recording.timeline import Timeline
from ipy_inductor.errors import CompileTimeout

from . import safe_points

_RETRY_SECONDS = 0.5


class _Expired(BaseException):
    """Not an Exception, which torch would catch and carry on from in many places."""


class _Watchdog(threading.Thread):
    def __init__(self, seconds: float) -> None:
        super().__init__(daemon=True, name="ipy_inductor timeout")
        self._seconds = seconds
        self.started = time.monotonic()
        self._due: float | None = self.started + seconds
        self._watched = threading.get_ident()
        self._finished = threading.Event()
        self._lock = threading.Lock()
        # SIGURG is otherwise ignored, so one that arrives late does no harm, and SIGALRM stays the user's.
        self._signals = (
            sys.platform != "win32"
            and threading.current_thread() is threading.main_thread()
            and signal.getsignal(signal.SIGURG) in (signal.SIG_DFL, signal.SIG_IGN)
        )

    def begin(self) -> None:
        if self._signals:
            self._replaced = signal.signal(signal.SIGURG, self._expire)
        self.start()

    def end(self) -> None:
        self.set(running=False)
        self._finished.set()
        if self._signals:
            signal.signal(signal.SIGURG, self._replaced)

    def set(self, *, running: bool) -> None:
        safe_points.cancel()
        with self._lock:
            self.started = time.monotonic() if running else self.started
            self._due = self.started + self._seconds if running else None

    def run(self) -> None:
        while not self._finished.wait(0.05):
            with self._lock:
                if self._due is None or time.monotonic() < self._due:
                    continue
                self._due = time.monotonic() + _RETRY_SECONDS
                if self._signals:
                    signal.pthread_kill(self._watched, signal.SIGURG)
                else:
                    thread, error = ctypes.c_ulong(self._watched), ctypes.py_object(_Expired)
                    ctypes.pythonapi.PyThreadState_SetAsyncExc(thread, error)

    def _expire(self, number: int, frame: FrameType | None) -> None:
        is_due = self._due is not None and time.monotonic() >= self.started + self._seconds
        if is_due and not safe_points.raise_at_next(_Expired, frame):  # the next try raises anywhere
            raise _Expired


_watchdogs: dict[int, _Watchdog] = {}


@contextlib.contextmanager
def limit(seconds: float | None, timeline: Timeline) -> Iterator[None]:
    """Raise CompileTimeout in this thread after `seconds`. A limit that is in force already keeps its clock."""
    if seconds is None:
        yield
        return
    thread = threading.get_ident()
    is_outermost = thread not in _watchdogs
    watchdog = _watchdogs[thread] = _watchdogs.get(thread) or _Watchdog(seconds)
    try:
        try:
            if is_outermost:
                watchdog.begin()
            yield
        finally:
            if is_outermost:
                del _watchdogs[thread]
                watchdog.end()
    except _Expired as expired:
        watchdog.set(running=False)  # a second one would take the place of this
        error = timed_out(timeline, seconds, time.monotonic() - watchdog.started, compiling=True)
        if not is_outermost:
            watchdog.set(running=True)
        raise error.with_traceback(expired.__traceback__) from None


@contextlib.contextmanager
def paused() -> Iterator[None]:
    """While a worker has the graph, under its own timeout. The clock then starts again."""
    watchdog = _watchdogs.get(threading.get_ident())
    if watchdog:
        watchdog.set(running=False)
    try:
        yield
    finally:
        if watchdog:
            watchdog.set(running=True)


def timed_out(timeline: Timeline, limit: float, seconds: float, *, compiling: bool) -> CompileTimeout:
    """`seconds` is how long the clock that ran out had really been running."""
    activity = timeline.activity
    stage = activity.stage if activity else None
    total = seconds
    if compiling and activity and activity.spans:
        total = max(total, timeline.now() - activity.spans[0]["start"])
    kind = passing_through_torch(CompileTimeout) if compiling else CompileTimeout
    error = kind(
        f"While {'compiling' if compiling else 'running'} a graph, stopped after {seconds:.1f} s"
        f"{f' in the stage {stage!r}' if stage else ''}. The limit is {limit:g} s for each stage, "
        f"and the graph took {total:.1f} s in all."
    )
    error.seconds, error.total_seconds = seconds, total
    return error
