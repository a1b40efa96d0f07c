"""A capture of a script or a test, and the few lines that are shown for it."""

from __future__ import annotations

import itertools
import traceback
from collections.abc import Callable, Iterator

from ipy_inductor import user_code
from ipy_inductor.plain import first, one_line
from ipy_inductor.render.brief import brief
from ipy_inductor.render.terms import Terms
from ipy_inductor.report.record import Failure, Finding, Record
from ipy_inductor.session.capture import SUMMARY, Capture
from ipy_inductor.session.journal import Journal
from ipy_inductor.session.state import session

from .flags import Wanted

_MAX_CHAIN = 20
_OWN_FRAMES = 2
_MAX_LOGS = 3


class Run:
    def __init__(self, wanted: Wanted, terms: Terms, journal: Journal | None = None) -> None:
        self._wanted, self._terms = wanted, terms
        self._capture = Capture(wanted.options, divert="complaints", journal=journal)
        self.report = self._capture.report
        # Whether the report says what ended the code, so that no traceback is needed.
        self.explains = False
        self._wrapper: list[str] = []
        self._refusals: list[str] = []
        self._capture.begin()

    @property
    def record(self) -> Record:
        return self.report._record

    @property
    def is_empty(self) -> bool:
        return self._capture.is_empty and not self.report.failures

    def has_seen(self, error: BaseException) -> bool:
        return self._capture.recorder.incidents.behind(error) is not None

    def finish(self, error: BaseException | None) -> None:
        """`error` is what ended the code. Frameworks raise one of their own from the failure."""
        failure = next(filter(self.has_seen, itertools.islice(_causes(error), _MAX_CHAIN)), error)
        if failure is not None and SUMMARY in vars(failure) and session.last and session.last.failed:
            self._capture.finish(None)
            self.report = session.last  # of a `capture()` in the code itself, which saw more than we did
        else:
            self._capture.finish(failure)
            self._capture.publish()
        self.explains = self.report.failed
        if error is not None and failure is not error:
            self._wrapper = _own_part(error)

    def remedy(self) -> None:
        wanted, report, budget = self._wanted, self.report, self._wanted.budget
        searches: list[tuple[str, bool, Callable[[], None]]] = [
            ("fix", wanted.fix, lambda: report.fix(budget)),
            ("minimize", wanted.minimize, lambda: report.minimize(budget, wanted.with_data)),
        ]
        for name, asked, search in searches:
            try:
                if asked:
                    search()
            except ValueError as refusal:
                self._refusals.append(self._terms.say(f"%inductor_{name} did nothing: {refusal}."))

    def lines(self, limit: int) -> list[str]:
        """At most `limit`, and then the script that was asked for."""
        after = [
            *self._where_code_goes(),
            *self._refusals,
            *self._wrapper,
            *([] if self.report.failed else self._held_back()),
        ]
        lines = [*brief(self.record, self._terms, limit - len(after)), *after]
        if self.report.failures and (repro := self.report.failures[0]["repro"]):
            lines += ["", *repro.splitlines()]
        return lines

    def _where_code_goes(self) -> list[str]:
        subjects: list[Failure | Finding] = [*self.report.failures[:1], *self.report.findings]
        has_code = any(one["code"] for subject in subjects for one in subject["workarounds"][:1])
        return (
            ["  A workaround's code goes before the compiled call. No file was changed."] if has_code else []
        )

    def _held_back(self) -> list[str]:
        loud = (log for log in self.record["logs"] if log["level"] in ("WARNING", "ERROR", "CRITICAL"))
        heads = dict.fromkeys(one_line(log["message"].strip().partition("\n")[0], 200) for log in loud)
        return [f"  {line}" for line in first([f"Logged: {head}" for head in heads], _MAX_LOGS, "message")]


def _causes(error: BaseException | None) -> Iterator[BaseException]:
    while error is not None:
        yield error
        error = error.__cause__ or (None if error.__suppress_context__ else error.__context__)


def _own_part(error: BaseException) -> list[str]:
    frames = traceback.extract_tb(error.__traceback__)
    shown = [frame for frame in frames if user_code.is_user(frame.filename) or frame is frames[-1]]
    return [
        f"That led to {one_line(traceback.format_exception_only(error)[0], 300)}",
        *(
            f'  File "{frame.filename}", line {frame.lineno}, in {frame.name}'
            for frame in shown[-_OWN_FRAMES:]
        ),
    ]
