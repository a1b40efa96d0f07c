"""The kernel's handle on one worker."""

from __future__ import annotations

import collections
import contextlib
import dataclasses
import os
import shutil
import signal
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import psutil

from . import system
from .channel import Channel, Listener
from .outcomes import Died, ExitEvidence, Interrupted, RawFrame, TimedOut, Unavailable
from .output import Tail
from .serve import STACK_FILE
from .supervisor_handle import POLL_SECONDS, Supervisor

_SAMPLES_KEPT = 40


@dataclasses.dataclass
class Job:
    function: str  # "module:function", called in the worker with `argument`
    argument: Any
    # Gets what the job emits, and "log", "warning", "print", "stdout", "stderr" and, while waiting, "tick".
    # What it returns for a "question" is the answer.
    on_event: Callable[[str, Any], Any] = lambda kind, data: None
    timeout: float | None = None  # counted from when the worker accepts the job


class Worker:
    def __init__(self, supervisor: Supervisor, waiting: Callable[[], None]) -> None:
        self.supervisor = supervisor
        self.accepted = False
        self.reusable = True
        self.key: object = None  # what the jobs that it ran have in common
        self._channel: Channel | None = None
        self._samples: collections.deque[tuple[list[RawFrame], Any]] = collections.deque(maxlen=_SAMPLES_KEPT)
        self._listener = Listener()
        try:
            self.pid, self._folder = supervisor.start(self._listener.address, waiting=waiting)
            self._process = psutil.Process(self.pid)
        except BaseException as error:
            self._listener.close()
            if isinstance(error, psutil.Error):
                raise supervisor.death(ExitEvidence()) from None
            raise
        self._tails = {name: Tail(os.path.join(self._folder, name)) for name in ("stdout", "stderr")}
        self._ended = False

    @property
    def alive(self) -> bool:
        return not self._ended and self.supervisor.alive and system.is_alive(self._process)

    def run(self, job: Job) -> Any:
        """The job's result. After anything else, this worker is not `reusable`."""
        self.accepted = self.reusable = False
        self._samples.clear()
        self._tails["stderr"].recent = ""
        try:
            return self._converse(job)
        except KeyboardInterrupt:
            raise Interrupted(self._halt(job)) from None
        except EOFError:
            raise self._death(job) from None

    def end(self) -> None:
        self._kill()
        shutil.rmtree(self._folder, ignore_errors=True)

    def disconnect(self) -> None:
        self._listener.close()
        if self._channel:
            self._channel.close()

    def _converse(self, job: Job) -> Any:
        while self._channel is None:
            self._channel = self._listener.accept(POLL_SECONDS)
            if self._channel is None:
                self._while_waiting(job)
        self._send((job.function, job.argument))
        deadline = None
        while deadline is None or time.monotonic() < deadline:
            if not self._channel.poll(POLL_SECONDS):
                self._while_waiting(job)
                continue
            kind, data = self._receive(job)
            if kind == "accepted":
                self.accepted = True
                deadline = None if job.timeout is None else time.monotonic() + job.timeout
            elif kind == "question":
                self._send(job.on_event(kind, data))
            elif kind == "helper died":
                name, code = data
                raise Died(name, system.signal_name(code), code, self._halt(job))
            elif kind == "done":
                self._read_output(job, flush=True)
                result, self.reusable = data
                return result
            elif kind == "error":
                self._read_output(job, flush=True)
                raise Unavailable(data[0]) from Unavailable(data[1])
        raise TimedOut(f"stopped after {job.timeout:g} s", self._halt(job))

    def _send(self, message: Any) -> None:
        assert self._channel
        try:
            self._channel.send(message)
        except ConnectionError as error:
            raise EOFError from error

    def _receive(self, job: Job) -> tuple[str, Any]:
        """Read one message, and pass it on unless it steers the conversation."""
        assert self._channel
        kind, data, sizes = self._channel.recv()
        self._read_output(job, sizes)
        if kind == "sample":
            self._samples.append(data)
        elif kind not in ("accepted", "question", "helper died", "done", "error"):
            job.on_event(kind, data)
        return kind, data

    def _while_waiting(self, job: Job) -> None:
        # A child of the worker can hold the connection open, so the process is watched as well.
        if not self.alive:
            raise EOFError
        sizes = [tail.size() for tail in self._tails.values()]
        if not (self._channel and self._channel.poll(0)):  # else an event may come before this output
            self._read_output(job, sizes)
        job.on_event("tick", None)

    def _read_output(self, job: Job, sizes: Any = (None, None), *, flush: bool = False) -> None:
        for (name, tail), size in zip(self._tails.items(), sizes, strict=True):
            if lines := tail.lines(size, flush=flush):
                job.on_event(name, lines)

    def _halt(self, job: Job) -> ExitEvidence:
        """Stop a worker that is still running, after asking where it is."""
        if sys.platform != "win32" and self.accepted:
            with contextlib.suppress(psutil.Error):
                self._process.send_signal(signal.SIGUSR1)
                time.sleep(2 * POLL_SECONDS)
        # An interrupt may have cut a message in two, so the connection is not read again.
        self._kill()
        return self._exit_evidence(job)

    def _death(self, job: Job) -> Exception:
        with contextlib.suppress(EOFError):
            while self._channel and self._channel.poll(0):
                self._receive(job)
        code = self._kill()
        exit_evidence = self._exit_evidence(job)
        if not self.supervisor.alive:
            return self.supervisor.death(exit_evidence)
        if self._channel is None and code is not None and code > 0:
            return Unavailable(
                f"the worker did not start: {exit_evidence.stderr.strip().rpartition(chr(10))[2]}"
            )
        return Died("worker", system.signal_name(code), code, exit_evidence)

    def _kill(self) -> int | None:
        if self._ended:
            return None
        self._ended = True
        code = self.supervisor.end(self.pid)
        self.disconnect()
        return code

    def _exit_evidence(self, job: Job) -> ExitEvidence:
        self._read_output(job, flush=True)
        dump = ""
        with contextlib.suppress(OSError):
            dump = Path(self._folder, STACK_FILE).read_text(errors="replace")
        return ExitEvidence(list(self._samples), dump, self._tails["stderr"].recent)
