"""`--timeout` for work that runs in the kernel. Best effort: it acts only while Python code is running."""

from __future__ import annotations

import contextlib
import ctypes
import threading
import time
from collections.abc import Iterator

_RETRY_SECONDS = 0.5


class Expired(BaseException):
    """Not an Exception, which torch would catch and carry on from in many places."""


class _Watchdog(threading.Thread):
    def __init__(self, seconds: float) -> None:
        super().__init__(daemon=True, name="ipy_inductor timeout")
        self.seconds = seconds
        self.due: float | None = time.monotonic() + seconds
        self.target = threading.get_ident()
        self.finished = threading.Event()
        self.lock = threading.Lock()

    def run(self) -> None:
        while not self.finished.wait(0.05):
            with self.lock:
                if self.due is not None and time.monotonic() > self.due:
                    self.due += _RETRY_SECONDS
                    ctypes.pythonapi.PyThreadState_SetAsyncExc(
                        ctypes.c_ulong(self.target), ctypes.py_object(Expired)
                    )

    def set(self, running: bool) -> None:
        with self.lock:
            self.due = time.monotonic() + self.seconds if running else None


_watchdogs: dict[int, _Watchdog] = {}


@contextlib.contextmanager
def limit(seconds: float | None) -> Iterator[None]:
    """Raise Expired in this thread after `seconds`, unless a limit is in force already."""
    if seconds is None or threading.get_ident() in _watchdogs:
        yield
        return
    watchdog = _watchdogs[threading.get_ident()] = _Watchdog(seconds)
    watchdog.start()
    try:
        yield
    finally:
        watchdog.set(False)
        watchdog.finished.set()
        del _watchdogs[watchdog.target]


@contextlib.contextmanager
def paused() -> Iterator[None]:
    """While a worker has the graph, under its own timeout. The clock then starts again."""
    watchdog = _watchdogs.get(threading.get_ident())
    if watchdog:
        watchdog.set(False)
    try:
        yield
    finally:
        if watchdog:
            watchdog.set(True)
