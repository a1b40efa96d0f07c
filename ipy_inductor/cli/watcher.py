"""A parent for the script's process, to report on it if it dies where no worker stood in for it."""

from __future__ import annotations

import contextlib
import os
import signal
import subprocess
import sys
from collections.abc import Callable
from types import FrameType
from typing import NoReturn

from ipy_inductor.worker import system

_RELAYED = ("SIGINT", "SIGTERM", "SIGHUP", "SIGQUIT", "SIGUSR1", "SIGUSR2", "SIGALRM")
_WITNESS_SECONDS = 0.1


def fork_under_watch(on_death: Callable[[int], None]) -> None:
    """Returns in a child. The parent ends as that does, after `on_death(signal)` if a signal killed it."""
    if not system.CAN_FORK:
        return
    relayed = [signal.Signals[name] for name in _RELAYED]
    mask = signal.pthread_sigmask(signal.SIG_BLOCK, relayed)  # until the parent has its handlers
    if not (child := os.fork()):
        signal.pthread_sigmask(signal.SIG_SETMASK, mask)
        system.die_with_parent()
        return
    relay = _Relay(child)
    for number in relayed:
        signal.signal(number, relay)
    signal.pthread_sigmask(signal.SIG_SETMASK, mask)
    relay.replace_witness()
    code = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
    for number in relayed:  # torchrun ends every rank once one has failed
        signal.signal(number, signal.SIG_IGN)
    if code < 0:
        try:
            on_death(-code)
        except Exception:  # the exit status must still be the script's
            sys.excepthook(*sys.exc_info())
    _end(code)


class _Relay:
    """Passes a signal on to the child, unless it went to the whole process group and so has reached it already.

    A signal does not say which it was. An idle process in the group does, by dying of it.
    """

    def __init__(self, child: int) -> None:
        self._child = child
        self._witness: subprocess.Popen[bytes] | None = None

    def replace_witness(self) -> None:
        # It reads until our end of the pipe closes, so it cannot outlive us.
        self._witness = subprocess.Popen(
            ["cat"], stdin=subprocess.PIPE, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL
        )

    def __call__(self, number: int, frame: FrameType | None) -> None:
        ending = None
        with contextlib.suppress(subprocess.TimeoutExpired):
            ending = self._witness.wait(_WITNESS_SECONDS) if self._witness else None
        if ending != -number:
            os.kill(self._child, number)
        if ending is not None:
            self.replace_witness()


def _end(code: int) -> NoReturn:
    sys.stderr.flush()
    if code < 0:
        system.dump_no_core()  # it would overwrite the script's
        if -code != signal.SIGKILL:
            signal.signal(-code, signal.SIG_DFL)
        signal.raise_signal(-code)
    os._exit(code)
