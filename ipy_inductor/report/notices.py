"""What a report says about ipy_inductor itself: features that are off, and faults of our own."""

from __future__ import annotations

import contextlib
import os
import traceback
from collections.abc import Iterator

from ipy_inductor.report.record import OwnFault, Record

STRICT = "IPY_INDUCTOR_STRICT"  # the variable that makes our faults raise
_MAX_SUMMARY_CHARS = 500
_MAX_TRACEBACK_CHARS = 20_000


class OwnFaultError(Exception):
    """Raised only in strict mode."""


def describe(error: BaseException) -> tuple[str, str]:
    """A line, and the traceback."""
    summary = f"{type(error).__name__}: {error}"[:_MAX_SUMMARY_CHARS]
    return summary, "".join(traceback.format_exception(error))[-_MAX_TRACEBACK_CHARS:]


class Notices:
    def __init__(self, record: Record) -> None:
        self._record = record

    def add(self, text: str) -> None:
        if text not in self._record["notices"]:
            self._record["notices"].append(text)

    def add_missing(self, feature: str, name: str) -> None:
        self.add(f"{feature} is off: this torch has no {name}.")

    def add_fault(self, feature: str, summary: str, traceback: str) -> None:
        # One feature can fail for every node or log record, each time with other words.
        if all(fault["feature"] != feature for fault in self._record["own_faults"]):
            self._record["own_faults"].append(OwnFault(feature=feature, traceback=traceback))
            self.add(f"{feature} failed: {summary}")
        self.raise_if_strict()

    def raise_if_strict(self) -> None:
        if self._record["own_faults"] and os.environ.get(STRICT) == "1":
            raise OwnFaultError("{feature} failed:\n{traceback}".format(**self._record["own_faults"][0]))

    @contextlib.contextmanager
    def shield(self, feature: str) -> Iterator[None]:
        """A fault of ours costs one feature, never the user's result."""
        try:
            yield
        except Exception as error:
            self.add_fault(feature, *describe(error))
