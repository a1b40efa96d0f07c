"""Each test under capture, with the report in place of the traceback of a failure to compile."""

from __future__ import annotations

import copy
import functools
from collections.abc import Generator

import pytest

from ipy_inductor.bridge.recording import trace
from ipy_inductor.plain import first
from ipy_inductor.render.terms import Terms, as_flag
from ipy_inductor.session.state import session

from .flags import Wanted
from .run import Run

_flag = functools.partial(as_flag, "inductor_")
TERMS = Terms("test", "--inductor-compile", "python -m ipy_inductor --save", _flag, _flag)

_MAX_LINES = 38
_MAX_LOG_LINES = 10


class Hooks:
    def __init__(self, wanted: Wanted) -> None:
        self._wanted = wanted
        self._runs: list[Run] = []  # of the test under way
        session.defaults = wanted.options

    @pytest.hookimpl(wrapper=True)
    def pytest_make_collect_report(
        self, collector: pytest.Collector
    ) -> Generator[None, pytest.CollectReport, pytest.CollectReport]:
        """A module may compile as it is imported."""
        if not isinstance(collector, pytest.Module):
            return (yield)
        run, raised = Run(self._wanted, TERMS), None
        try:
            report = yield
            raised = getattr(getattr(report, "call", None), "excinfo", None)
        finally:
            run.finish(raised and raised.value)
        if run.explains:
            report.longrepr = self._text(run)
        return report

    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_protocol(self) -> Generator[None, bool | None, bool | None]:
        """Around the fixtures too."""
        self._runs.append(Run(self._wanted, TERMS))
        try:
            return (yield)
        finally:
            self._runs.pop().finish(None)

    def pytest_runtest_makereport(
        self, item: pytest.Item, call: pytest.CallInfo[None]
    ) -> pytest.TestReport | None:
        """The only hook that sees the exception of a unittest case or a subtest."""
        if call.excinfo is None or not self._runs:
            return None
        run = self._runs.pop()
        try:
            run.finish(call.excinfo.value)
            shortened = run.explains and not call.excinfo.errisinstance(pytest.skip.Exception)
            return self._report(item, call, run) if shortened else None
        finally:
            self._runs.append(Run(self._wanted, TERMS))

    def _report(self, item: pytest.Item, call: pytest.CallInfo[None], run: Run) -> pytest.TestReport:
        # On a copy, since `xfail(raises=...)` and `--pdb` need the real exception.
        text, shown = self._text(run), copy.copy(call)
        shown.excinfo = pytest.CallInfo.from_call(lambda: pytest.fail(text, pytrace=False), call.when).excinfo
        report = pytest.TestReport.from_item_and_call(item, shown)
        failure = run.report.failures[0]
        if crash := getattr(report.longrepr, "reprcrash", None):  # the one line of the summary
            crash.message = f"{failure['exception']}: {failure['headline']}"
            for place in failure["locations"][:1]:
                crash.path, crash.lineno = place["file"], place["line"]
        report.sections = [
            (title, kept)
            for title, text in report.sections
            if (kept := _few_logs(text) if " log " in title else text)
        ]
        return report

    def _text(self, run: Run) -> str:
        run.remedy()
        return "\n".join(run.lines(_MAX_LINES))


def _few_logs(text: str) -> str:
    """Torch logs whole tracebacks on its way to a failure, and an empty line for each record of its trace."""
    lines = [line for line in text.split("\n") if trace.LOGGER not in line]
    return "\n".join(first(lines, _MAX_LOG_LINES, "line"))
