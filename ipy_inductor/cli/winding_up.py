"""Let a script come to its end ahead of the interpreter, so that its memory can be freed for a search.

The search cannot wait for the real exit, where no thread may start.
"""

from __future__ import annotations

import atexit
import functools
import signal
import sys
import threading
import time
import traceback
from collections.abc import Callable
from typing import Any

from ipy_inductor import user_code

_POLL_SECONDS = 0.05
_THREADS_SECONDS = 10.0  # one may be waiting for the main thread to end


class WindingUp:
    """Make it before the script starts. Exit handlers that libraries register stay for the real exit."""

    def __init__(self) -> None:
        self._handlers: list[functools.partial[object]] = []
        self._register, self._unregister = atexit.register, atexit.unregister
        vars(atexit).update(register=self._noting_register, unregister=self._noting_unregister)

    def finish(self) -> bool:
        """Whether no thread is left in the script's code, so that nothing will miss its variables."""
        deadline = time.monotonic() + _THREADS_SECONDS
        while _busy_threads(daemons=False):
            if time.monotonic() > deadline:
                return False
            time.sleep(_POLL_SECONDS)
        self._run_handlers()
        return not _busy_threads(daemons=True)

    def _run_handlers(self) -> None:
        while self._handlers:
            handler = self._handlers.pop()
            self._unregister(handler)
            try:
                handler()
            except SystemExit:
                pass
            except Exception:
                print(f"Exception ignored in atexit callback: {handler.func!r}", file=sys.stderr)
                traceback.print_exc()
        # Ctrl-C is to end the search, and not to save a checkpoint of what has been freed.
        for number in signal.valid_signals():
            if _is_users(signal.getsignal(number)):
                signal.signal(
                    number, signal.default_int_handler if number == signal.SIGINT else signal.SIG_DFL
                )

    def _noting_register(self, function: Callable[..., object], /, *args: Any, **kwargs: Any) -> Any:
        if not (_is_users(function) or user_code.is_user(sys._getframe(1).f_code.co_filename)):
            return self._register(function, *args, **kwargs)
        self._handlers.append(functools.partial(function, *args, **kwargs))
        self._register(self._handlers[-1])
        return function

    def _noting_unregister(self, function: Callable[..., object], /) -> None:
        for handler in [one for one in self._handlers if one.func == function]:
            self._handlers.remove(handler)
            self._unregister(handler)
        self._unregister(function)


def _is_users(function: object) -> bool:
    code = getattr(getattr(function, "func", function), "__code__", None)
    return code is not None and user_code.is_user(code.co_filename)


def _busy_threads(*, daemons: bool) -> bool:
    frames = sys._current_frames()
    for thread in threading.enumerate():
        if thread is not threading.current_thread() and (daemons or not thread.daemon):
            top = frames.get(thread.ident or 0)
            stack = [frame for frame, _ in traceback.walk_stack(top)] if top else []
            is_due = _is_users(getattr(thread, "_target", None)) or _is_users(
                getattr(thread, "function", None)
            )
            if is_due or any(user_code.is_user(frame.f_code.co_filename) for frame in stack):
                return True
    return False
