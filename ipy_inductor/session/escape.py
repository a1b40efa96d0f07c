"""A failure that nothing catches is shown as its report, in place of torch's pages of traceback."""

from __future__ import annotations

import contextlib
import io
import sys
from collections.abc import Callable
from types import TracebackType

from ipy_inductor import user_code
from ipy_inductor.options import OPTIONS
from ipy_inductor.render.brief import brief
from ipy_inductor.render.terms import Terms
from ipy_inductor.report.record import Record

# IPython shows the lines that this method of an exception returns.
RENDERER = "_render_traceback_"
_MAX_LINES = 26

Hook = Callable[[type[BaseException], BaseException, TracebackType | None], object]


def _keyword(name: str, value: str | None) -> str:
    option = OPTIONS.get(name)
    if value is None:
        return f"{name}=True" if option and option.kind is bool else f"{name}="
    return f"{name}={value!r}" if option and option.choices else f"{name}={value}"


TERMS = Terms("block", "ipy_inductor.capture()", "report.save(path)", "report.{}()".format, _keyword)


def show_as_report(error: BaseException, record: Record) -> None:
    last = f"{type(error).__name__} left `capture()`. `report.save(path)` keeps the traceback, code and logs."
    show_as(error, [*brief(record, TERMS, _MAX_LINES), last])


def show_as(error: BaseException, lines: list[str]) -> None:
    """A hook for uncaught exceptions that the user wrote is left to do as it does."""
    # A list's method, so that the exception can still be pickled.
    vars(error)[RENDERER] = _Lines(lines).copy
    code = getattr(sys.excepthook, "__code__", None)
    in_ipython = hasattr(sys.modules["builtins"], "__IPYTHON__")
    if not (
        in_ipython or isinstance(sys.excepthook, _Hook) or (code and user_code.is_user(code.co_filename))
    ):
        sys.excepthook = _Hook(sys.excepthook)


def is_shortened(error: BaseException) -> bool:
    return isinstance(getattr(vars(error).get(RENDERER), "__self__", None), _Lines)


class _Lines(list[str]):
    """Tells our renderer from one that the exception came with."""


class _Hook:
    def __init__(self, previous: Hook) -> None:
        self._previous = previous

    def __call__(
        self, kind: type[BaseException], error: BaseException, traceback: TracebackType | None
    ) -> None:
        if not is_shortened(error):
            self._previous(kind, error, traceback)
            return
        sys.stderr.writelines(f"{line}\n" for line in vars(error)[RENDERER]())
        if self._previous is not sys.__excepthook__:
            # Experiment trackers learn of a failed run through their hooks, and then print it as Python does.
            with contextlib.redirect_stderr(io.StringIO()):
                self._previous(kind, error, traceback)
