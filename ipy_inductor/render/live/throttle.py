"""Pass on a stream of values a few times a second."""

from __future__ import annotations

import contextvars
import threading
from collections.abc import Callable
from typing import Generic, TypeVar

T = TypeVar("T")


class Throttle(Generic[T]):
    """The first value goes through at once. Of those that follow within `interval`, the last goes at its end,
    so that a long silent stage is not shown under the name of the one before. `call` runs holding `lock`.
    """

    def __init__(self, call: Callable[[T], None], interval: float, lock: threading.RLock) -> None:
        self._call, self._interval, self._lock = call, interval, lock
        self._timer: threading.Timer | None = None
        self._waiting: T | None = None

    def submit(self, value: T) -> None:
        with self._lock:
            if self._timer is not None:
                self._waiting = value
                return
            self._call(value)
            # ipykernel finds the cell that an output belongs to in the context.
            timer = threading.Timer(self._interval, contextvars.copy_context().run, [self._expire])
            timer.daemon = True
            timer.start()
            self._timer = timer

    def reset(self) -> None:
        """Forget what is waiting."""
        with self._lock:
            if self._timer is not None:
                self._timer.cancel()
            self._timer = self._waiting = None

    def _expire(self) -> None:
        with self._lock:
            if self._timer is threading.current_thread():
                value, self._waiting, self._timer = self._waiting, None, None
                if value is not None:
                    self.submit(value)
