"""Each test under capture, with the report in place of the traceback of a failure to compile."""

from __future__ import annotations

import copy
import dataclasses
import faulthandler
import functools
from collections.abc import Generator

import pytest

from ipy_inductor.bridge.recording import trace
from ipy_inductor.bridge.recording.kept_script import KeptScript
from ipy_inductor.plain import first
from ipy_inductor.render.terms import Terms, as_flag
from ipy_inductor.session.state import session

from .flags import Wanted
from .one_test import OneTest
from .run import Run

_flag = functools.partial(as_flag, "inductor_")
TERMS = Terms("test", "--inductor-compile", "python -m ipy_inductor --save", _flag, _flag)

_MAX_LINES = 38
_MAX_LOG_LINES = 10


class Hooks:
    def __init__(self, wanted: Wanted, config: pytest.Config) -> None:
        self._wanted = wanted
        self._start = KeptScript(OneTest([], "", []), directory=str(config.invocation_params.dir))
        self._explained: Run | None = None  # of the report that is being made
        self._runs: list[Run] = []  # of the test under way
        session.defaults = wanted.options

    @pytest.hookimpl(wrapper=True)
    def pytest_make_collect_report(
        self, collector: pytest.Collector
    ) -> Generator[None, pytest.CollectReport, pytest.CollectReport]:
        """A module may compile as it is imported."""
        if not isinstance(collector, pytest.Module):
            return (yield)
        run, raised = self._begin(collector), None
        try:
            report = yield
            raised = getattr(getattr(report, "call", None), "excinfo", None)
        finally:
            run.finish(raised and raised.value)
        if run.explains:
            run.remedy()
            report.longrepr = _text(run)
        return report

    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_protocol(self, item: pytest.Item) -> Generator[None, bool | None, bool | None]:
        """Around the fixtures too."""
        self._runs.append(self._begin(item))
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
            self._explained = run if shortened else None
            return self._report(item, call, run) if shortened else None
        finally:
            self._runs.append(self._begin(item))

    @pytest.hookimpl(specname="pytest_runtest_makereport", wrapper=True, tryfirst=True)
    def pytest_runtest_makereport_with_remedies(
        self, item: pytest.Item, call: pytest.CallInfo[None]
    ) -> Generator[None, pytest.TestReport, pytest.TestReport]:
        """Around the other plugins, which decide whether the failure was expected."""
        report = yield
        run, self._explained = self._explained, None
        if run and report.failed and self._wanted.searches:
            _stop_timers(item)
            self._runs.pop().finish(None)
            try:
                run.remedy()
            finally:
                self._runs.append(self._begin(item))
            report.longrepr = self._report(item, call, run).longrepr
        return report

    def _begin(self, node: pytest.Item | pytest.Collector) -> Run:
        return Run(self._wanted, TERMS, dataclasses.replace(self._start, program=OneTest.of(node)))

    def _report(self, item: pytest.Item, call: pytest.CallInfo[None], run: Run) -> pytest.TestReport:
        # On a copy, since `xfail(raises=...)` and `--pdb` need the real exception.
        text, shown = _text(run), copy.copy(call)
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


def _text(run: Run) -> str:
    patches = (f"\n{heading}\n{content.decode(errors='replace')}" for heading, content in run.patches())
    return "\n".join([*run.lines(_MAX_LINES), *patches])


def _stop_timers(item: pytest.Item) -> None:
    """A search is no part of the test's time. Their owners stop both a moment later, as after any failure."""
    faulthandler.cancel_dump_traceback_later()
    if cancel := getattr(item.config.hook, "pytest_timeout_cancel_timer", None):
        cancel(item=item)


def _few_logs(text: str) -> str:
    """Torch logs whole tracebacks on its way to a failure, and an empty line for each record of its trace."""
    lines = [line for line in text.split("\n") if trace.LOGGER not in line]
    return "\n".join(first(lines, _MAX_LOG_LINES, "line"))
