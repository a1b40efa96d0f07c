"""Hide from a script what it would not meet under `python`."""

from __future__ import annotations

import contextlib
import errno
import functools
import os
import sys
import types
from collections.abc import Callable
from typing import Any, NoReturn

import psutil

from ipy_inductor import user_code
from ipy_inductor.bridge.recording import program

# Each way to wait, and whether its arguments mean any child.
_WAITS: dict[str, Callable[..., bool]] = {
    "wait": lambda: True,
    "wait3": lambda options: True,
    "waitpid": lambda pid, options: pid == -1,
    "wait4": lambda pid, options: pid == -1,
    "waitid": lambda kind, number, options: kind == os.P_ALL,
}


def hide_our_frames() -> None:
    """From the traceback that Python prints for the exception that is about to end it."""
    hook = sys.excepthook

    def show(kind: type[BaseException], error: BaseException, traceback: types.TracebackType | None) -> None:
        entry = traceback
        while entry:
            file, entry = entry.tb_frame.f_code.co_filename, entry.tb_next
            if file == program.__file__:
                traceback = entry
        hook(kind, error.with_traceback(traceback), traceback)

    sys.excepthook = show


def exit_with(status: int, error: BaseException | None) -> NoReturn:
    """With a status of our own, after showing what ended the script as Python would."""
    if isinstance(error, SystemExit):
        if not (error.code is None or isinstance(error.code, int)):
            print(error.code, file=sys.stderr)
    elif error is not None:
        hide_our_frames()
        sys.excepthook(type(error), error, error.__traceback__)
    sys.exit(int(status))


def hide_our_children() -> None:
    """A loop that waits until no child is left would wait for the workers' supervisor for ever."""
    for name, means_any in _WAITS.items():
        if hasattr(os, name):
            setattr(os, name, _overlooking_ours(getattr(os, name), means_any))


def _overlooking_ours(wait: Callable[..., Any], means_any: Callable[..., bool]) -> Callable[..., Any]:
    @functools.wraps(wait)
    def overlooking(*args: Any, **kwargs: Any) -> Any:
        if means_any(*args, **kwargs) and all(map(_is_ours, psutil.Process().children())):
            raise ChildProcessError(errno.ECHILD, os.strerror(errno.ECHILD))
        return wait(*args, **kwargs)

    return overlooking


def _is_ours(child: psutil.Process) -> bool:
    with contextlib.suppress(psutil.Error):
        words = child.cmdline()
        return words[-1:] == ["supervisor"] and any(map(user_code.is_ours, words))
    return False
