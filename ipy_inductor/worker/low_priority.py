"""Warming gives way to the user's work, but never holds up a compile that waits for it."""

from __future__ import annotations

import contextlib
import importlib.abc
import os
import sys
import time
from collections.abc import Iterator
from pathlib import Path

import psutil

from . import system

_WANTED = "wanted"
_WORK_SECONDS = 0.25
_PAUSE_SECONDS = 0.05
_MAX_PAUSES = 40  # so that loading ends on a machine that is always busy
_WINDOW_SECONDS = 2.0
_STARVED_SHARE = 0.25


def want(scratch: str) -> None:
    """In the kernel: a compile has begun."""
    with contextlib.suppress(OSError):
        Path(scratch, _WANTED).touch()


def _is_wanted(scratch: str) -> bool:
    return os.path.exists(os.path.join(scratch, _WANTED))


@contextlib.contextmanager
def between_imports(scratch: str) -> Iterator[None]:
    """Pause while every CPU is busy. A lowered priority would pass to the workers, and cannot be raised again."""
    pauser = _Pauser(scratch)
    sys.meta_path.insert(0, pauser)
    try:
        yield
    finally:
        sys.meta_path.remove(pauser)


class _Pauser(importlib.abc.MetaPathFinder):
    def __init__(self, scratch: str) -> None:
        self._scratch = scratch
        self._due = time.monotonic() + _WORK_SECONDS
        self._cpus = system.usable_cpus()
        self._has_idle_cpu(None)  # starts psutil's measurement

    def find_spec(self, *_: object) -> None:
        if time.monotonic() > self._due:
            for seconds in (None, *[_PAUSE_SECONDS] * _MAX_PAUSES):
                if _is_wanted(self._scratch) or self._has_idle_cpu(seconds):
                    break
            self._due = time.monotonic() + _WORK_SECONDS

    def _has_idle_cpu(self, seconds: float | None) -> bool:
        """During a pause of `seconds` or, with None, since the last call."""
        loads = psutil.cpu_percent(seconds, percpu=True)
        return sum(100 - load for cpu, load in enumerate(loads) if cpu in self._cpus) >= 50


class BackgroundTask:
    """A child at the lowest priority. It may hold one of Inductor's locks while it gets no CPU."""

    def __init__(self, pid: int, scratch: str) -> None:
        self._process, self._scratch = psutil.Process(pid), scratch
        self._since, self._used = time.monotonic(), 0.0

    def is_over(self) -> bool:
        """It has ended, or a compile would sooner do the work itself."""
        if not system.is_alive(self._process):
            return True
        elapsed = time.monotonic() - self._since
        if elapsed < _WINDOW_SECONDS:
            return False
        before, self._used, self._since = self._used, self._cpu_seconds(), time.monotonic()
        return _is_wanted(self._scratch) and self._used - before < _STARVED_SHARE * elapsed

    def _cpu_seconds(self) -> float:
        total = 0.0
        with contextlib.suppress(psutil.Error):
            for process in (self._process, *self._process.children(recursive=True)):
                total += sum(process.cpu_times()[:4])  # its own, and that of the children that have ended
        return total
