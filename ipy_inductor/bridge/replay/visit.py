"""Jobs that run a subject in eager as far as a line or a compiled call, and look at it there."""

from __future__ import annotations

import abc
import contextlib
import dataclasses
import sys
from collections.abc import Callable, Iterator, Mapping
from types import FrameType
from typing import Any

from ipy_inductor.bridge.recording.calls.kept_call import Arguments
from ipy_inductor.worker.messages import Result

from . import effects
from .job import ReplayJob, keep_out_of_caches
from .outcome import Outcome, Products
from .reference import started
from .subjects.subject import Run, Subject
from .subjects.whole import Whole
from .subjects.whole_run import WholeRun
from .subjects.wrappers import Wrapper
from .variant import Variant

CallVisitor = Callable[[Wrapper, Arguments, Mapping[str, Any]], Result]  # the last are the variables


class _Done(BaseException):
    pass


@dataclasses.dataclass
class _Visit(ReplayJob[list[Result]]):
    """Its result is what its visitor gave."""

    subject: Subject
    variant: Variant

    @abc.abstractmethod
    def watching(self, run: Run) -> contextlib.AbstractContextManager[None]: ...

    def replay(self) -> list[Result]:
        keep_out_of_caches()
        self.subject.prepare(self.variant, Outcome(self.subject.replayed), Products())
        self.subject.apply_change()
        self._found: list[Result] = []
        self._fault: Exception | None = None
        if isinstance(self.subject, Whole):
            self.subject.exports.calls_examples = True
        run = started(self.subject)
        with self.watching(run), contextlib.suppress(_Done, Exception, SystemExit, effects.Refused):
            run.forward()
        if self._fault:
            raise self._fault
        return self._found

    def _visit(self, visitor: Callable[[], Result], times: int) -> None:
        try:
            self._found.append(visitor())
        except Exception as error:  # the user's code must not take it for its own
            self._fault = error
        if self._fault or len(self._found) >= times:
            raise _Done


@dataclasses.dataclass
class VisitLine(_Visit[Result]):
    """Just before the line runs, for at most `times` arrivals."""

    place: tuple[str, int]
    visitor: Callable[[FrameType], Result]
    times: int = 1

    @contextlib.contextmanager
    def watching(self, run: Run) -> Iterator[None]:
        sys.settrace(self._on_call)
        try:
            yield
        finally:
            sys.settrace(None)

    def _on_call(self, frame: FrameType, *_: Any) -> Any:
        return self._on_line if frame.f_code.co_filename == self.place[0] else None

    def _on_line(self, frame: FrameType, event: str, _: Any) -> Any:
        if event == "line" and frame.f_lineno == self.place[1]:
            self._visit(lambda: self.visitor(frame), self.times)
        return self._on_line


@dataclasses.dataclass
class VisitCall(_Visit[Result]):
    """In place of the first call of the compiled function of that name. What the visitor compiles is compiled."""

    name: str
    visitor: CallVisitor[Result]

    @contextlib.contextmanager
    def watching(self, run: Run) -> Iterator[None]:
        assert isinstance(run, WholeRun) and isinstance(self.subject, Whole)
        wrappers = self.subject.wrappers

        def before_call(wrapper: Wrapper, given: Arguments) -> None:
            if wrapper.name == self.name:
                wrappers.compiles = True
                self._visit(lambda: self.visitor(wrapper, given, run.variables()), 1)

        run.before_call = before_call
        yield
