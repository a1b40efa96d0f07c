"""The job that runs a subject in eager as far as one of its lines, and looks at the frame there."""

from __future__ import annotations

import contextlib
import dataclasses
import sys
from collections.abc import Callable
from types import FrameType
from typing import Any

from ipy_inductor.bridge.carry import Uncarried
from ipy_inductor.worker.messages import Result

from . import effects
from .job import ReplayJob, keep_out_of_caches
from .outcome import Outcome, Products
from .reference import started
from .subjects.subject import Subject
from .variant import Variant


class _Done(BaseException):
    pass


@dataclasses.dataclass
class Visit(ReplayJob[list[Result]]):
    """Its result is what the visitor gave just before the line ran, for at most `times` arrivals."""

    subject: Subject
    variant: Variant
    place: tuple[str, int]
    visitor: Callable[[FrameType], Result]
    times: int = 1

    def replay(self) -> list[Result]:
        keep_out_of_caches()
        self.subject.prepare(self.variant, Outcome(self.subject.replayed), Products())
        self.subject.apply_change()
        self._found: list[Result] = []
        self._fault: Exception | None = None
        run = started(self.subject)
        sys.settrace(self._on_call)
        try:
            with contextlib.suppress(_Done, Exception, SystemExit, effects.Refused):
                run.forward()
        finally:
            sys.settrace(None)
        if self._fault:
            raise (
                self._fault if isinstance(self._fault, Uncarried) else RuntimeError(self._fault)
            ) from self._fault
        return self._found

    def _on_call(self, frame: FrameType, *_: Any) -> Any:
        return self._on_line if frame.f_code.co_filename == self.place[0] else None

    def _on_line(self, frame: FrameType, event: str, _: Any) -> Any:
        if event == "line" and frame.f_lineno == self.place[1]:
            try:
                self._found.append(self.visitor(frame))
            except Exception as error:  # the user's code must not take it for its own
                self._fault = error
            if self._fault or len(self._found) >= self.times:
                raise _Done
        return self._on_line
