"""Make attempts in several workers at once, and take their results in order."""

from __future__ import annotations

import collections
import concurrent.futures
import contextlib
import contextvars
import functools
import itertools
import threading
from collections.abc import Callable, Generator, Iterable
from typing import TypeVar

from ipy_inductor.worker import system

from .search import Clock

Item = TypeVar("Item")
Result = TypeVar("Result")

_MAX_WORKERS = 4
_POLL_SECONDS = 0.1


def width() -> int:
    """How many workers a search keeps busy."""
    return min(len(system.usable_cpus()), _MAX_WORKERS)


def result_of(future: concurrent.futures.Future[Result]) -> Result:
    """In short waits, since an interrupt does not end a long one on Windows."""
    while not future.done():
        concurrent.futures.wait([future], _POLL_SECONDS)
    return future.result()


class Attempts:
    """Threads that wait for workers. Closing them ends the jobs that are under way."""

    def __init__(self, most: int, clock: Clock) -> None:
        self._stop = threading.Event()
        self._threads = concurrent.futures.ThreadPoolExecutor(
            most, "ipy_inductor attempt", clock.stop_at, (self._stop,)
        )

    @property
    def is_closed(self) -> bool:
        return self._stop.is_set()

    def start(self, attempt: Callable[[], Result]) -> concurrent.futures.Future[Result]:
        # ipykernel finds the cell that the progress line belongs to in the context.
        return self._threads.submit(contextvars.copy_context().run, attempt)

    def close(self) -> None:
        self._stop.set()
        self._threads.shutdown(cancel_futures=True)


def side_by_side(
    attempt: Callable[[Item], Result], items: Iterable[Item], clock: Clock
) -> Generator[tuple[Item, Result], None, None]:
    """No new attempt starts while the caller has a result. Closing the generator stops those under way."""
    most, waiting = width(), iter(items)
    running: collections.deque[tuple[Item, concurrent.futures.Future[Result]]] = collections.deque()
    with contextlib.closing(Attempts(most, clock)) as attempts:
        while True:
            if not (running and running[0][1].done()):
                free = most - sum(not future.done() for _, future in running)
                for item in itertools.islice(waiting, free):
                    running.append((item, attempts.start(functools.partial(attempt, item))))
            if not running:
                return
            if running[0][1].done():
                item, future = running.popleft()
                yield item, future.result()
            else:
                busy = [future for _, future in running if not future.done()]
                concurrent.futures.wait(busy, _POLL_SECONDS, concurrent.futures.FIRST_COMPLETED)
