"""Forward the worker's log records, warnings and the user's prints to the kernel."""

from __future__ import annotations

import logging
import sys
import traceback
import warnings
from collections.abc import Iterable
from typing import Any, TextIO

from ipy_inductor import user_code

from . import link
from .messages import Logged, Printed, Stream, WarningShown

_PLAIN = (str, int, float, type(None))


def forward() -> None:
    # Below the handlers, so that loggers which do not propagate are covered too.
    logging.Logger.callHandlers = _send_record  # type: ignore[method-assign,assignment]
    warnings.showwarning = _send_warning
    sys.stdout = _Echo(sys.stdout, "stdout")
    sys.stderr = _Echo(sys.stderr, "stderr")


def keep_from_cell() -> None:
    """From now on, prints are only raw output."""
    link.retire()
    sys.stdout, sys.stderr = (one.raw if isinstance(one, _Echo) else one for one in (sys.stdout, sys.stderr))


def _send_record(logger: logging.Logger, record: logging.LogRecord) -> None:
    fields = {name: value for name, value in vars(record).items() if isinstance(value, _PLAIN)}
    if record.exc_info:
        fields["exc_text"] = logging.Formatter().formatException(record.exc_info)
    link.emit(Logged({**fields, "msg": message_of(record), "args": None}))


def message_of(record: logging.LogRecord) -> str:
    try:
        return record.getMessage()
    except Exception as error:  # logging never lets a bad format string stop the program
        return f"{record.msg} (could not be formatted: {error})"


def _send_warning(
    message: Warning | str,
    category: type[Warning],
    filename: str,
    lineno: int,
    file: TextIO | None = None,
    line: str | None = None,
) -> None:
    lineage = [(base.__module__, base.__name__) for base in category.__mro__]
    link.emit(WarningShown(str(message), lineage, filename, lineno))


class _Echo:
    """A stream that also hands what code other than torch's prints to the kernel, for the cell."""

    def __init__(self, stream: TextIO, name: Stream) -> None:
        self.raw = stream
        self._name = name

    def write(self, text: str) -> int:
        # A pass may print through a helper, such as `pprint` or `print_tabular`, or be an installed one.
        if any(
            user_code.is_foreign(frame.f_code.co_filename)
            for frame, _ in traceback.walk_stack(sys._getframe())
        ):
            link.emit(Printed(self._name, text))
        return self.raw.write(text)

    def writelines(self, lines: Iterable[str]) -> None:
        for line in lines:
            self.write(line)

    def __getattr__(self, name: str) -> Any:
        return getattr(self.raw, name)
