"""The kernel's handles on the supervisor, and on a branch of it."""

from __future__ import annotations

import abc
import contextlib
import itertools
import os
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Callable, Mapping
from pathlib import Path

import psutil

from . import system
from .channel import Channel, Server
from .messages import Preparation
from .outcomes import Died, ExitEvidence, Unavailable
from .supervisor import End, Settings, Start, StartBranch

POLL_SECONDS = 0.05


class Parent(abc.ABC):
    """A process that starts workers. It loads in the background, and requests wait for it."""

    def __init__(self, scratch: str) -> None:
        self.scratch = scratch
        self._server = Server()
        self._channel: Channel | None = None
        self._numbers = itertools.count()
        self._lock = threading.Lock()
        self._answered = False

    @property
    @abc.abstractmethod
    def alive(self) -> bool: ...

    @abc.abstractmethod
    def death(self, exit_evidence: ExitEvidence) -> Died: ...

    @abc.abstractmethod
    def close(self) -> None: ...

    @abc.abstractmethod
    def _why_gone(self) -> Exception: ...

    def start(
        self, address: str, task: str | None = None, waiting: Callable[[], None] = lambda: None
    ) -> tuple[int, str]:
        """Start a child; returns its pid and its folder."""
        folder = self._new_folder()
        pid = self._request(Start(address, folder, task), waiting)
        assert pid is not None
        return pid, folder

    def end(self, pid: int) -> int | None:
        """Kill a child with all that it started; returns its exit code."""
        try:
            code = self._request(End(pid), lambda: None)
        except (Died, Unavailable):
            system.kill_tree(pid)
            code = None
        return code

    def disconnect(self) -> None:
        self._server.close()
        if self._channel:
            self._channel.close()

    def _new_folder(self) -> str:
        try:
            return tempfile.mkdtemp(dir=self.scratch)
        except OSError as error:
            self.close()
            raise Unavailable(f"the worker's folder cannot be made: {error}") from error

    def _request(self, request: Start | StartBranch | End, waiting: Callable[[], None]) -> int | None:
        with self._lock, contextlib.suppress(EOFError, OSError, ValueError):
            while self._channel is None and self.alive:
                self._channel = self._server.accept(POLL_SECONDS)
                waiting()
            number = next(self._numbers)
            if self._channel:
                self._channel.send((number, request))
            while self._channel and self.alive:
                if self._channel.poll(POLL_SECONDS):
                    # An interrupted request leaves its answer behind.
                    reply: tuple[int, int | None] = self._channel.recv()
                    self._answered = True
                    if reply[0] == number:
                        return reply[1]
                waiting()
        raise self._why_gone()


class Supervisor(Parent):
    def __init__(self, preload: str, fork: bool, environment: Mapping[str, str]) -> None:
        super().__init__(tempfile.mkdtemp(prefix="ipy_inductor-"))
        self.fork = fork
        # Not the working directory, where a stray `random.py` would break the imports.
        path = [entry for entry in sys.path if isinstance(entry, str) and entry]
        path.append(str(Path(__file__).parents[2]))
        settings = Settings(self._server.address, os.getpid(), self.scratch, path, fork, preload)
        with open(os.path.join(self.scratch, "supervisor.log"), "wb") as log:
            self.process = system.launch(
                "supervisor", settings.dumps(), env=environment, stdout=log, stderr=subprocess.STDOUT
            )

    @property
    def alive(self) -> bool:
        return self.process.poll() is None

    def death(self, exit_evidence: ExitEvidence) -> Died:
        code = self.process.wait()
        return Died("supervisor", system.signal_name(code), code, exit_evidence)

    def close(self) -> None:
        with contextlib.suppress(psutil.Error):
            for child in psutil.Process(self.process.pid).children() if self.alive else ():
                system.kill_tree(child.pid)
        self.disconnect()
        if self._answered:  # it reaps its children on seeing the connection close
            with contextlib.suppress(subprocess.TimeoutExpired):
                self.process.wait(1)
        self.process.kill()
        self.process.wait()
        system.remove_folder(self.scratch)

    def _why_gone(self) -> Exception:
        deadline = time.monotonic() + 1
        while self.alive and time.monotonic() < deadline:
            time.sleep(0.01)
        self.process.kill()
        if self.process.wait() < 0:
            return self.death(ExitEvidence())
        said = "it exited"
        with contextlib.suppress(OSError, IndexError):
            said = Path(self.scratch, "supervisor.log").read_text(errors="replace").splitlines()[-1]
        return Unavailable(f"the supervisor did not start: {said}")


class Branch(Parent):
    """A fork of the supervisor that makes a preparation. If that goes wrong, it is simply not alive."""

    def __init__(self, supervisor: Supervisor, preparation: Preparation, waiting: Callable[[], None]) -> None:
        super().__init__(supervisor.scratch)
        self.supervisor, self.preparation = supervisor, preparation
        self._process: psutil.Process | None = None
        try:
            self._folder = self._new_folder()
            pid = supervisor._request(StartBranch(self._server.address, self._folder, preparation), waiting)
            self._process = psutil.Process(pid)
        except BaseException:
            self.disconnect()
            raise

    @property
    def alive(self) -> bool:
        return self._process is not None and system.is_alive(self._process)

    def death(self, exit_evidence: ExitEvidence) -> Died:
        code = self.supervisor.end(self._process.pid) if self._process else None
        return Died("supervisor", system.signal_name(code), code, exit_evidence)

    def close(self) -> None:
        self.disconnect()
        process, self._process = self._process, None
        if process:
            self.supervisor.end(process.pid)
            system.remove_folder(self._folder)

    def _why_gone(self) -> Exception:
        self.close()
        return Unavailable("the preparation could not be made")
