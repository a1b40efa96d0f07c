"""The kernel's handle on one worker."""

from __future__ import annotations

import collections
import contextlib
import os
import signal
import sys
import time
from collections.abc import Callable, Hashable, Sequence
from pathlib import Path
from typing import Any

import psutil

from . import interrupts, system
from .channel import Channel, Server
from .messages import (
    Accepted,
    Done,
    Event,
    Failed,
    HelperDied,
    Job,
    Listener,
    Question,
    RawOutput,
    Result,
    StackSample,
    Stream,
    Waiting,
)
from .outcomes import Died, ExitEvidence, Interrupted, JobFailed, TimedOut, Unavailable
from .output import Tail
from .serve import STACK_FILE
from .supervisor_handle import POLL_SECONDS, Parent

_SAMPLES_KEPT = 40
_POLLS_FOR_STACK = 10


class Worker:
    def __init__(self, supervisor: Parent, waiting: Callable[[], None]) -> None:
        self.supervisor = supervisor
        self.accepted = False
        self.reusable = True
        self.apart = False
        self.key: Hashable = None  # what the jobs that it ran have in common
        self._channel: Channel | None = None
        self._samples: collections.deque[StackSample] = collections.deque(maxlen=_SAMPLES_KEPT)
        self._server = Server()
        try:
            self.pid, self._folder = supervisor.start(self._server.address, waiting=waiting)
            self._process = psutil.Process(self.pid)
        except BaseException as error:
            self._server.close()
            if isinstance(error, psutil.Error):
                raise supervisor.death(ExitEvidence()) from None
            raise
        streams: tuple[Stream, ...] = ("stdout", "stderr")
        self._tails = {name: Tail(os.path.join(self._folder, name)) for name in streams}
        self._ended = False

    @property
    def alive(self) -> bool:
        return not self._ended and self.supervisor.alive and system.is_alive(self._process)

    def run(self, job: Job[Result], on_event: Listener, timeout: float | None) -> Result:
        """The job's result. After anything else, this worker is not `reusable`."""
        self.accepted = self.reusable = False
        self._samples.clear()
        self._tails["stderr"].recent = ""
        try:
            interrupts.restore()
            return self._converse(job, on_event, timeout)
        except KeyboardInterrupt:
            interrupts.ignore()
            exit_evidence = self._halt(on_event)
            interrupts.ignore_while_unwinding()
            raise Interrupted(exit_evidence) from None
        except EOFError:
            raise self._death(on_event) from None

    def end(self) -> None:
        self._kill()
        system.remove_folder(self._folder)

    def disconnect(self) -> None:
        self._server.close()
        if self._channel:
            self._channel.close()

    def _converse(self, job: Job[Result], on_event: Listener, timeout: float | None) -> Result:
        while self._channel is None:
            self._channel = self._server.accept(POLL_SECONDS)
            if self._channel is None:
                self._while_waiting(on_event)
        self._send(job)
        started = None
        while timeout is None or started is None or time.monotonic() < started + timeout:
            if not self._channel.poll(POLL_SECONDS):
                self._while_waiting(on_event)
                continue
            match event := self._receive(on_event):
                case Accepted():
                    self.accepted = True
                    started = time.monotonic()
                    # A listener with a budget gets its say even if the job is done at once.
                    on_event(Waiting())
                case Question():
                    self._send(event.answer)
                case HelperDied():
                    raise Died(event.name, system.signal_name(event.code), event.code, self._halt(on_event))
                case Done():
                    self._read_output(on_event, flush=True)
                    self.reusable = event.reusable
                    result: Result = event.result
                    return result
                case Failed():
                    self._read_output(on_event, flush=True)
                    raise JobFailed(event.summary) from JobFailed(event.traceback)
        raise TimedOut(timeout, time.monotonic() - started, self._halt(on_event))

    def _send(self, message: Any) -> None:
        assert self._channel
        try:
            self._channel.send(message)
        except ConnectionError as error:
            raise EOFError from error

    def _receive(self, on_event: Listener) -> Event:
        """Read one event, and pass it on unless it steers the conversation."""
        assert self._channel
        message: tuple[Event, tuple[int, int]] = self._channel.recv()
        event, sizes = message
        self._read_output(on_event, sizes)
        if isinstance(event, StackSample):
            self._samples.append(event)
        elif not isinstance(event, (Accepted, HelperDied, Done, Failed)):
            on_event(event)
        return event

    def _while_waiting(self, on_event: Listener) -> None:
        # A child of the worker can hold the connection open, so the process is watched as well.
        if not self.alive:
            raise EOFError
        sizes = [tail.size() for tail in self._tails.values()]
        if not (self._channel and self._channel.poll(0)):  # else an event may come before this output
            self._read_output(on_event, sizes)
        on_event(Waiting())

    def _read_output(
        self, on_event: Listener, sizes: Sequence[int | None] = (None, None), *, flush: bool = False
    ) -> None:
        for (name, tail), size in zip(self._tails.items(), sizes, strict=True):
            if lines := tail.lines(size, flush=flush):
                on_event(RawOutput(name, lines))

    def _halt(self, on_event: Listener) -> ExitEvidence:
        """Stop a worker that is still running, after asking where it is."""
        if sys.platform != "win32" and self.accepted:
            with contextlib.suppress(psutil.Error):
                self._process.send_signal(signal.SIGUSR1)
                self._wait_for_stack()
        # An interrupt may have cut a message in two, so the connection is not read again.
        self._kill()
        return self._exit_evidence(on_event)

    def _wait_for_stack(self) -> None:
        """Until the dump has stopped growing: on a busy machine, the worker may not even have begun it."""
        dump, size = Tail(os.path.join(self._folder, STACK_FILE)), 0
        for _ in range(_POLLS_FOR_STACK):
            time.sleep(POLL_SECONDS)
            size, before = dump.size(), size
            if 0 < size == before:
                return

    def _death(self, on_event: Listener) -> Exception:
        with contextlib.suppress(EOFError):
            while self._channel and self._channel.poll(0):
                self._receive(on_event)
        code = self._kill()
        exit_evidence = self._exit_evidence(on_event)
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

    def _exit_evidence(self, on_event: Listener) -> ExitEvidence:
        self._read_output(on_event, flush=True)
        dump = ""
        with contextlib.suppress(OSError):
            dump = Path(self._folder, STACK_FILE).read_text(errors="replace")
        return ExitEvidence(list(self._samples), dump, self._tails["stderr"].recent)
