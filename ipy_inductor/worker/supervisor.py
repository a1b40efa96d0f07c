"""The supervisor: loads what workers need once, starts them on request, and clears up after the kernel."""

from __future__ import annotations

import contextlib
import dataclasses
import gc
import json
import os
import pkgutil
import subprocess
import threading
import traceback
from collections.abc import Iterator
from typing import NoReturn

import psutil

from . import low_priority, serve, system
from .channel import Channel
from .messages import Preparation


@dataclasses.dataclass
class Settings:
    address: str
    kernel_pid: int
    scratch: str  # private folder, removed with the supervisor
    path: list[str]
    fork: bool
    preload: str  # "module:function", called with `scratch` before a process serves jobs
    folder: str = ""  # a spawned child's own
    task: str | None = None  # "module:function" that a spawned child calls instead of serving

    def dumps(self) -> str:
        return json.dumps(dataclasses.asdict(self))


@dataclasses.dataclass
class Start:
    """Asks for a worker or, given `task`, a throwaway process that calls it at the lowest priority."""

    address: str
    folder: str
    task: str | None


@dataclasses.dataclass
class StartBranch:
    """Asks for a fork that makes the preparation, and then answers requests as the supervisor does."""

    address: str
    folder: str
    preparation: Preparation


@dataclasses.dataclass
class End:
    pid: int


def main(role: str, settings: Settings) -> NoReturn:
    if role == "worker":
        _child(settings)
    _Supervisor(settings).run()


def _preload(settings: Settings) -> None:
    with low_priority.between_imports(settings.scratch):
        pkgutil.resolve_name(settings.preload)(settings.scratch)


def _child(settings: Settings) -> NoReturn:
    try:
        serve.detach(settings.folder)
        if settings.task:
            system.yield_cpu()
        if not settings.fork:
            _preload(settings)
        if settings.task:
            serve.keep_temporary_files_in(settings.folder)
            pkgutil.resolve_name(settings.task)()
        else:
            serve.serve(settings.address, settings.folder, settings.kernel_pid)
    except BaseException:
        traceback.print_exc()
        os._exit(1)
    os._exit(0)


def _can_be_forked(preparation: Preparation) -> bool:
    """Threads are counted after a fork, for which a library that expects one, such as OpenBLAS, ends its own."""
    if not (pid := os.fork()):
        os._exit(0 if preparation.suits_a_fork() else 1)
    return os.waitpid(pid, 0)[1] == 0 and psutil.Process().num_threads() == 1


class _Supervisor:
    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self._children: dict[int, subprocess.Popen[bytes] | None] = {}
        self._background: dict[int, low_priority.BackgroundTask] = {}

    def run(self) -> NoReturn:
        try:
            self._kernel = psutil.Process(self._settings.kernel_pid)
            self._channel = Channel.connect(self._settings.address)
            if self._settings.fork:
                with self._watching_kernel():
                    _preload(self._settings)
                # A collection in a worker would touch, and so copy, every page that it shares with us.
                gc.freeze()
            self._answer_requests()
        except (EOFError, ConnectionError):
            pass
        except BaseException:
            # The kernel reads this from the scratch folder, and removes that itself.
            traceback.print_exc()
            if self._kernel_lives():
                os._exit(1)
        self._shut_down()

    def _run_as_branch(self, request: StartBranch) -> NoReturn:
        """In the fork. Its workers die with it, and the folder is the supervisor's to remove."""
        try:
            self._channel.close()
            os.setsid()
            serve.detach(request.folder)
            self._children, self._background = {}, {}
            request.preparation.perform()
            if _can_be_forked(request.preparation):
                gc.freeze()
                self._channel = Channel.connect(request.address)
                self._answer_requests()
        finally:
            os._exit(0)

    def _kernel_lives(self) -> bool:
        return hasattr(self, "_kernel") and system.is_alive(self._kernel)

    @contextlib.contextmanager
    def _watching_kernel(self) -> Iterator[None]:
        """Notice the kernel's death during the seconds of loading; the thread is gone before any fork."""
        loaded = threading.Event()

        def watch() -> None:
            while not loaded.wait(0.1):
                if not self._kernel_lives():
                    self._shut_down()

        thread = threading.Thread(target=watch)
        thread.start()
        try:
            yield
        finally:
            loaded.set()
            thread.join()

    def _answer_requests(self) -> None:
        # A fork of the kernel can hold the connection open, so the process is watched as well.
        while self._kernel_lives():
            if self._channel.poll(0.5):
                number, request = self._channel.recv()
                self._channel.send((number, self._answer(request)))
            for pid in [pid for pid, task in self._background.items() if task.is_over()]:
                del self._background[pid]
                self._end(pid)

    def _answer(self, request: Start | StartBranch | End) -> int | None:
        if isinstance(request, StartBranch):
            if not (pid := os.fork()):
                self._run_as_branch(request)
            self._children[pid] = None
            return pid
        return self._start(request) if isinstance(request, Start) else self._end(request.pid)

    def _start(self, request: Start) -> int:
        settings = dataclasses.replace(self._settings, **vars(request))
        process = None
        if not settings.fork:
            process = system.launch("worker", settings.dumps())
            pid = process.pid
        elif not (pid := os.fork()):
            self._channel.close()
            os.setsid()
            _child(settings)
        if request.task:
            self._background[pid] = low_priority.BackgroundTask(pid, settings.scratch)
        self._children[pid] = process
        return pid

    def _end(self, pid: int) -> int | None:
        """Kill a child and return its exit code. Until then its pid cannot be reused, even if it is dead."""
        if pid not in self._children:
            return None
        system.kill_tree(pid)
        process = self._children.pop(pid)
        return process.wait() if process else os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1])

    def _shut_down(self) -> NoReturn:
        for pid in list(self._children):
            self._end(pid)
        system.remove_folder(self._settings.scratch)
        os._exit(0)
