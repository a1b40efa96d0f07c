"""Jobs run side by side on a GPU only while it has room for the copies of them all."""

from __future__ import annotations

import contextlib
import threading
from collections.abc import Callable, Iterator

from ipy_inductor.bridge import devices
from ipy_inductor.bridge.carry import device_copies
from ipy_inductor.bridge.carry.storages import SharedCopies
from ipy_inductor.bridge.jobs import gpu

_POLL_SECONDS = 0.1
_changed = threading.Condition()
_running = 0


@contextlib.contextmanager
def turn(waiting: Callable[[], None]) -> Iterator[None]:
    """One job may always run. `waiting` is called many times a second, and may raise."""
    global _running
    while True:
        with _changed:
            if not _running or _has_room_for(_running + 1):
                _running += 1
                break
            _changed.wait(_POLL_SECONDS)
        waiting()
    try:
        yield
    finally:
        with _changed:
            _running -= 1
            _changed.notify()


def _has_room_for(jobs: int) -> bool:
    """Those under way count in full, since they may not have taken their memory yet."""
    for index in gpu.in_use():
        needed = jobs * devices.needed_to_run(SharedCopies.most_bytes_on(index))
        try:
            if device_copies.free_bytes(index, needed) < needed:
                return False
        except RuntimeError:  # the kernel's context no longer works
            return False
    return True
