"""What a job can do from inside the worker: tell the kernel things as they happen, and ask it questions."""

from __future__ import annotations

import contextlib
import dataclasses
import os
import sys
import threading
import time
import traceback
from collections.abc import Callable, Iterator
from types import FrameType

from .channel import Channel
from .messages import Event, Question, Result, StackSample

_SAMPLE_SECONDS = 0.25


@dataclasses.dataclass
class _State:
    channel: Channel
    folder: str
    kernel_pid: int
    pid: int
    job_thread: int
    reusable: bool = True
    inspect: Callable[[list[FrameType]], Event] | None = None
    should_leave: Callable[[float], bool] | None = None
    sampler: tuple[threading.Thread, threading.Event] | None = None  # and what stops it


_state: _State


def attach(channel: Channel, folder: str, kernel_pid: int) -> None:
    global _state
    _state = _State(channel, folder, kernel_pid, os.getpid(), threading.get_ident())


def attached() -> bool:
    return "_state" in globals()


def folder() -> str:
    """A folder that is removed when this worker ends."""
    return _state.folder


def scratch() -> str:
    """The supervisor's folder, which has those of its workers."""
    return os.path.dirname(_state.folder)


def kernel_pid() -> int:
    return _state.kernel_pid


def emit(event: Event) -> None:
    # A fork of the worker shares the socket, and must not write into our messages.
    if os.getpid() == _state.pid:
        # With the sizes of the output files, the kernel can put raw output and events in order.
        _state.channel.send((event, (os.fstat(1).st_size, os.fstat(2).st_size)))


def ask(question: Question[Result]) -> Result | None:
    emit(question)
    answer: Result | None = _state.channel.recv()
    return answer


def retire() -> None:
    """Let this job be the worker's last, because it leaves something behind."""
    _state.reusable = False


def reusable() -> bool:
    return _state.reusable


def leave_when(should_leave: Callable[[float], bool]) -> None:
    """Between jobs, ask this now and then, with the seconds since the last one."""
    _state.should_leave = should_leave


def wait_for_job() -> bool:
    """False if this worker should end instead."""
    since = time.monotonic()
    while _state.should_leave and not _state.channel.poll(_SAMPLE_SECONDS):
        if _state.should_leave(time.monotonic() - since):
            return False
    return True


def inspect_samples(inspect: Callable[[list[FrameType]], Event]) -> None:
    """Add `inspect(frames)` to this job's stack samples."""
    _state.inspect = inspect


def sample() -> None:
    """Tell the kernel where the job is: after a SIGKILL, the last sample is all that it has."""
    stack = list(traceback.walk_stack(sys._current_frames()[_state.job_thread]))[::-1]
    frames = [(frame.f_code.co_filename, line or 0, frame.f_code.co_name) for frame, line in stack]
    found = None
    # The frames are running, and can change under the inspection.
    with contextlib.suppress(Exception):
        found = _state.inspect([frame for frame, _ in stack]) if _state.inspect else None
    emit(StackSample(frames, found))


@contextlib.contextmanager
def sampling() -> Iterator[None]:
    _start_sampler()
    try:
        yield
    finally:
        _stop_sampler()
        _state.inspect = None


@contextlib.contextmanager
def not_sampling() -> Iterator[None]:
    """For what Linux lets only a process with one thread do."""
    _stop_sampler()
    try:
        yield
    finally:
        _start_sampler()


def _start_sampler() -> None:
    finished = threading.Event()

    def loop() -> None:
        while not finished.wait(_SAMPLE_SECONDS):
            sample()

    thread = threading.Thread(target=loop, daemon=True)
    thread.start()
    _state.sampler = (thread, finished)


def _stop_sampler() -> None:
    if _state.sampler:
        thread, finished = _state.sampler
        finished.set()
        thread.join()
