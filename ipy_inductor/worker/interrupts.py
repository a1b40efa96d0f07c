"""People press "interrupt" twice. The second must not cut short the clearing up after the first."""

from __future__ import annotations

import signal
import threading
import time
from collections.abc import Callable
from types import FrameType

# Long enough for a report on a busy machine. After it, an interrupt gets through even if we are stuck.
_SECONDS = 10.0


class _Ignoring:
    def __init__(self, handler: Callable[[int, FrameType | None], object]) -> None:
        self.handler = handler
        self.until = 0.0

    def __call__(self, number: int, frame: FrameType | None) -> None:
        if time.monotonic() > self.until:
            restore()
            self.handler(number, frame)


def ignore(seconds: float = _SECONDS) -> None:
    """Drop the interrupts that come within `seconds`, or until `restore`."""
    current = signal.getsignal(signal.SIGINT)
    if callable(current) and threading.current_thread() is threading.main_thread():
        ignoring = current if isinstance(current, _Ignoring) else _Ignoring(current)
        ignoring.until = time.monotonic() + seconds
        signal.signal(signal.SIGINT, ignoring)


def ignore_while_unwinding() -> None:
    """Briefly, since the user's code may catch the interrupt and carry on."""
    ignore(1.0)


def restore() -> None:
    current = signal.getsignal(signal.SIGINT)
    if isinstance(current, _Ignoring) and threading.current_thread() is threading.main_thread():
        signal.signal(signal.SIGINT, current.handler)
