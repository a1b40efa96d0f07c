"""Refuse, at the user's line, what Python is about to do and nothing diverts. It listens to audit events."""

from __future__ import annotations

import functools
import ipaddress
import os
import socket
import sys
import traceback
from collections.abc import Callable
from typing import Any

import psutil

from ipy_inductor.diagnose.evidence import Place
from ipy_inductor.worker import system

from . import programs
from .diversion import WRITING, Diversion
from .folders import is_inside
from .refusal import Refusals, Refused, current_place

# Which arguments of each event are paths that it changes, and which give those paths' folders.
_CHANGES: dict[str, dict[int, int | None]] = {
    "os.chflags": {0: None}, "os.chmod": {0: 2}, "os.chown": {0: 3}, "os.link": {0: 2, 1: 3}, "os.mkdir": {0: 2},
    "os.remove": {0: 1}, "os.removexattr": {0: None}, "os.rename": {0: 2, 1: 3}, "os.rmdir": {0: 1},
    "os.setxattr": {0: None}, "os.symlink": {1: 2}, "os.utime": {0: 3},
}  # fmt: skip
# What these start are compilers and probes of the machine.
_TOOLCHAIN = (
    "torch._inductor", "torch._dynamo", "torch.utils.cpp_extension", "torch.cuda", "triton", "ctypes.util",
    "platform", "uuid", "multiprocessing",
)  # fmt: skip
_GO_BETWEENS = ("subprocess", "os", "ipy_inductor.bridge.replay.effects", "ipy_inductor.bridge.patching")


class Watch:
    def __init__(self, folder: str, leader: int, refusals: Refusals, diversion: Diversion | None) -> None:
        self._folder, self._leader, self._refuse, self._diversion = folder, leader, refusals.refuse, diversion
        self.last_program: tuple[str, Place | None] | None = None  # that was let run, and where
        self.checks: dict[str, Callable[..., None]] = {
            **dict.fromkeys(("socket.connect", "socket.sendto", "socket.sendmsg"), self._connect),
            **dict.fromkeys(("socket.getaddrinfo", "socket.gethostbyname"), self._look_up),
            "socket.gethostbyaddr": self._ask_resolver,
            "socket.getnameinfo": lambda address: self._ask_resolver(address[0]),
            **dict.fromkeys(("os.kill", "os.killpg"), self._signal),
            **dict.fromkeys(("subprocess.Popen", "os.posix_spawn"), self._start),
            "os.exec": self._exec,
            "os.system": lambda command: self._start(None, command),
            "os.spawn": lambda mode, *rest: self._start(*rest),
            "os.startfile": lambda path, *_: self._refuse(f"opens {path}"),
            "syslog.syslog": lambda *_: self._refuse("writes to the system's log"),
        }
        if diversion:
            self.checks.update({event: functools.partial(self._change, at) for event, at in _CHANGES.items()})
            self.checks.update({"open": self._open, "os.truncate": self._truncate, "socket.bind": self._bind})

    def _connect(self, sock: socket.socket, address: Any) -> None:
        if address is None:  # it is connected already
            return
        if not isinstance(address, tuple):
            path = os.fsdecode(bytes(address) if isinstance(address, bytearray) else address)
            # A DataLoader's workers hand over their tensors through such sockets.
            is_own = path.startswith("\0listener-") if "\0" in path else self._is_scratch(path)
            if not is_own:
                self._refuse(f"connects to {path.replace(chr(0), '@')}")
        elif not sys._getframe(2).f_code.co_name.endswith("socketpair"):  # on Windows it connects to itself
            self._refuse(f"connects to {':'.join(map(str, address[:2]))}")

    def _is_scratch(self, path: str) -> bool:
        return is_inside(os.path.realpath(path), [self._folder])

    def _look_up(self, host: str | bytes | None, port: object = None, *_: object) -> None:
        name = os.fsdecode(host or "localhost")
        try:
            ipaddress.ip_address(name)
        except ValueError:
            self._ask_resolver(name, port)

    def _ask_resolver(self, name: str, port: object = None) -> None:
        if name not in ("localhost", "127.0.0.1", "::1", socket.gethostname()):
            self._refuse(f"connects to {name}:{port}" if port else f"looks up {name}")

    def _signal(self, pid: int, number: int) -> None:
        is_question = number == 0 and sys.platform != "win32"
        if not (is_question or self._is_own(abs(pid) or self._leader)):
            self._refuse(f"sends a signal to process {pid}")

    def _is_own(self, pid: int) -> bool:
        try:
            family = [pid, *(parent.pid for parent in psutil.Process(pid).parents())]
        except psutil.NoSuchProcess:
            return True
        return self._leader in family or system.is_marked(pid, self._leader)

    def _start(self, program: object, command: Any, *_: object) -> None:
        if _belongs(_caller(), _TOOLCHAIN):
            return
        words = programs.words_of(command)
        if programs.only_reads(words):
            return
        what = f"runs `{' '.join(words)}`"
        if self._diversion or programs.sends_signals(words):
            self._refuse(what)
        self.last_program = (what, current_place())

    def _exec(self, *arguments: Any) -> None:
        try:
            self._start(*arguments)
        except Refused:
            if os.getpid() != self._leader:  # a fork, as IPython's `!` makes, must not go on with the job
                os._exit(1)
            raise

    def _open(self, path: Any, mode: str | None, flags: int) -> None:
        if flags & WRITING and not isinstance(path, int):
            self._change({0: None}, path)

    def _truncate(self, path: Any, length: int) -> None:
        if not isinstance(path, int):  # a descriptor must have been opened for writing
            self._change({0: None}, path)

    def _bind(self, sock: socket.socket, address: Any) -> None:
        if isinstance(address, (str, bytes)) and "\0" not in os.fsdecode(address):
            self._change({0: None}, address)

    def _change(self, positions: dict[int, int | None], *arguments: Any) -> None:
        assert self._diversion
        for position, folder in positions.items():
            if not self._diversion.is_harmless(
                arguments[position], None if folder is None else arguments[folder]
            ):
                self._refuse(f"changes {arguments[position]}")


def _caller() -> str:
    """The module whose doing it is."""
    modules = (str(frame.f_globals.get("__name__")) for frame, _ in traceback.walk_stack(sys._getframe()))
    return next((module for module in modules if not _belongs(module, _GO_BETWEENS)), "")


def _belongs(module: str, packages: tuple[str, ...]) -> bool:
    return f"{module}.".startswith(tuple(f"{package}." for package in packages))
