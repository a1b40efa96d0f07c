"""Start pytest again in a worker, for one test with its fixtures."""

from __future__ import annotations

import ast
import dataclasses
import faulthandler
import sys
import types
from collections.abc import Callable, Generator, Mapping
from typing import Any

import pytest

from ipy_inductor.bridge.carry import Uncarried
from ipy_inductor.bridge.patch_points import PatchPoint
from ipy_inductor.bridge.patching import Patch
from ipy_inductor.bridge.recording.kept_script import Restartable, Steps

from . import flags

_LOAD_REWRITTEN = PatchPoint(
    "_pytest.assertion.rewrite",
    "AssertionRewritingHook.exec_module",
    "Proving an edit of a test's file",
    "Pytest reads and compiles tests and conftest files itself, to rewrite their assertions.",
)
# Pytest's options and its plugins' that pick other tests, start processes, wait for someone, or write reports.
_OVERRIDES = {
    "numprocesses": 0, "dist": "no", "tx": [], "looponfail": False, "usepdb": False, "trace": False, "lf": False,
    "stepwise": False, "stepwise_skip": False, "stepwise_reset": False, "cacheclear": False, "basetemp": None,
    "xmlpath": None, "pastebin": None, "log_file": None, "report_log": None, "htmlpath": None, "reruns": 0,
    "maxfail": 1, "tbstyle": "no",
}  # fmt: skip


@dataclasses.dataclass
class OneTest(Restartable):
    arguments: list[str]  # of the session
    file: str
    names: list[str] | None  # from the file down to the test; None to only import the file

    @classmethod
    def of(cls, node: pytest.Item | pytest.Collector) -> OneTest:
        arguments = [str(one) for one in node.config.invocation_params.args]
        return cls(arguments, str(node.path), _names_of(node) if isinstance(node, pytest.Item) else None)

    def restart(self, sources: Mapping[str, str], steps: Steps) -> None:
        def load(original: Callable[..., None], hook: Any, module: types.ModuleType) -> None:
            if (path := module.__file__ or "") in sources:
                exec(_rewritten(sources[path], path, hook.config), vars(module))
            else:
                original(hook, module)

        sys.modules["__main__"] = types.ModuleType("__main__")  # for the names of the workaround's code
        with Patch(_LOAD_REWRITTEN, load).applied():
            steps.run_statement(lambda: self._run(_Session(self, steps.run_workaround)))

    def _run(self, session: _Session) -> None:
        end = self.arguments.index("--") if "--" in self.arguments else len(self.arguments)
        # Without capture, so that what a crash prints is not lost with pytest's files.
        status = pytest.main([*self.arguments[:end], "--capture=no", *self.arguments[end:]], [session])
        if isinstance(session.error, pytest.skip.Exception):
            raise Uncarried("pytest skips it in a worker")
        if isinstance(session.error, pytest.fail.Exception):  # which is no `Exception`
            raise AssertionError(str(session.error)) from session.error
        if session.error:
            raise session.error
        if not session.has_run:
            raise Uncarried(f"pytest did not get to it in a worker, and ended with status {int(status)}")


class _Session:
    """A plugin that narrows the session to the test, and keeps the first exception."""

    def __init__(self, test: OneTest, first: Callable[[], None]) -> None:
        self._test, self._first = test, first
        self.error: BaseException | None = None
        self.has_run = False

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_cmdline_main(self, config: pytest.Config) -> Generator[None, Any, Any]:
        options = vars(config.option)
        options.update({name: value for name, value in _OVERRIDES.items() if name in options}, pyargs=False)
        options.update(dict.fromkeys(flags.names(flags.PYTESTS_PREFIX)), inductor_compile=False)
        config.args = [self._test.file]
        return (yield)

    @pytest.hookimpl(wrapper=True)
    def pytest_make_collect_report(
        self, collector: pytest.Collector
    ) -> Generator[None, pytest.CollectReport, pytest.CollectReport]:
        is_wanted = isinstance(collector, pytest.File) and str(collector.path) == self._test.file
        if is_wanted:
            self._note(pytest.CallInfo.from_call(self._first, "collect"))
        report = yield
        self._note(getattr(report, "call", None))
        self.has_run |= is_wanted and self._test.names is None
        return report

    @pytest.hookimpl(tryfirst=True)
    def pytest_collection_modifyitems(self, items: list[pytest.Item]) -> None:
        items[:] = [item for item in items if _names_of(item) == self._test.names and not self.error][:1]

    @pytest.hookimpl(tryfirst=True, optionalhook=True)
    def pytest_timeout_set_timer(self) -> bool:
        """The search has a limit of its own."""
        return True

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtest_setup(self) -> None:
        faulthandler.cancel_dump_traceback_later()
        self.has_run = True

    @pytest.hookimpl(wrapper=True, trylast=True)
    def pytest_runtest_makereport(
        self, call: pytest.CallInfo[None]
    ) -> Generator[None, pytest.TestReport, pytest.TestReport]:
        report = yield  # only now has a unittest case its exception
        self._note(call)
        return report

    def _note(self, call: pytest.CallInfo[Any] | None) -> None:
        if call and call.excinfo and not self.error:
            self.error = call.excinfo.value


def _names_of(item: pytest.Item) -> list[str]:
    """Not its id, to which xdist adds a group."""
    chain = item.listchain()
    start = max((at for at, node in enumerate(chain) if isinstance(node, pytest.File)), default=0)
    return [node.name for node in chain[start + 1 :]]


def _rewritten(source: str, path: str, config: pytest.Config) -> types.CodeType:
    from _pytest.assertion.rewrite import rewrite_asserts

    tree = ast.parse(source, path)
    rewrite_asserts(tree, source.encode(), path, config)
    return compile(tree, path, "exec", dont_inherit=True)
