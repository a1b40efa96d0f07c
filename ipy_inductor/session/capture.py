"""A capture: attach to torch, collect, conclude, publish."""

from __future__ import annotations

import contextlib
import functools
import sys
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

from ipy_inductor import changed_files
from ipy_inductor.bridge import hooks
from ipy_inductor.bridge.recording import environment, history, incidents
from ipy_inductor.bridge.recording import recorder as recorders
from ipy_inductor.bridge.recording.kept_cell import KeptCell
from ipy_inductor.bridge.recording.observer import Observer, OpenRecorder
from ipy_inductor.bridge.recording.recorder import Divert, Recorder
from ipy_inductor.bridge.shared_pool import pool
from ipy_inductor.diagnose import stages
from ipy_inductor.options import OPTIONS, Options
from ipy_inductor.remedy.check import packages
from ipy_inductor.remedy.check.on_call import Checks
from ipy_inductor.remedy.kept import Kept
from ipy_inductor.report.record import Graph, Log, Progress, Stage, Warned
from ipy_inductor.worker import interrupts
from ipy_inductor.worker.outcomes import Unavailable

from .journal import Journal
from .report import Report
from .state import session

if TYPE_CHECKING:
    from ipy_inductor.bridge.recording.incidents import Incident

# On an exception that a report explains: that failure's headline and its first location.
SUMMARY = "_ipy_inductor_summary"
# On an exception that is older than the last report.
_STALE = "_ipy_inductor_stale"


class Capture(Observer):
    def __init__(self, options: Options, *, divert: Divert = "all", journal: Journal | None = None) -> None:
        self.recorder = Recorder(options, self, divert=divert)
        self.report = Report(self.recorder.record)
        self._journal = journal
        self._attached = contextlib.ExitStack()
        self._compiling = self._journalling = False
        self._journalled_config: dict[str, str] | None = None
        self._load = session.load
        self._checks = Checks(self.recorder) if options.checks else None

    def begin(self) -> None:
        self._attached.enter_context(hooks.attached(self.recorder))
        if self._checks:
            with self.recorder.shield("--check"):
                self._attached.enter_context(self._checks.running())
                self._attached.enter_context(packages.checking(self.recorder))

    def finish(
        self, error: BaseException | None, cell: str | None = None, kept_cell: KeptCell | None = None
    ) -> None:
        """`error` is what ended the capture, and `cell` the file name of its cell. `kept_cell` can be run again."""
        recorder = self.recorder
        recorder.interrupted = isinstance(error, KeyboardInterrupt)
        self._attached.close()
        try:
            with recorder.shield("Writing the report"):
                from .conclude import conclude

                with changed_files.hidden() as changed:
                    first = conclude(recorder, error, cell)
                self._note_changed_files(changed)
                self._keep_for_remedies(first, kept_cell)
                if error is not None and first and first.evidence.handled is None:
                    failure = recorder.record["failures"][0]
                    vars(error)[SUMMARY] = (failure["headline"], failure["locations"][:1])
        finally:
            # Exceptions hold frames, and frames hold the user's tensors.
            recorder.incidents.clear()
            journal, self._journal = self._journal, None
            if journal:
                with recorder.shield("Closing the journal"):
                    if problem := journal.close():
                        recorder.notices.add(f"The journal is off: {problem}.")
        recorder.notices.raise_if_strict()  # torch or the cell may have caught it

    def explains(self, error: BaseException) -> bool:
        """Whether the report would have this exception as its failure, if the capture ended with it."""
        with self.recorder.shield("Diagnosing a failure"):
            seen = self.recorder.incidents.behind(error) is not None
            return seen or stages.is_about_compiling(incidents.evidence_of(error, live=False))
        return False

    @property
    def is_empty(self) -> bool:
        record = self.recorder.record
        return not (record["graphs"] or record["failures"] or record["findings"])

    def publish(self) -> None:
        session.last = self.report
        if self.report._kept:
            session.keep_graphs_of(self.report)
        if isinstance(older := getattr(sys, "last_value", None), BaseException):
            vars(older)[_STALE] = True

    def progress(self, progress: Progress | None) -> None:
        self.report._on_progress(progress)

    def first_called(self) -> None:
        self._journalling = True
        self._write_environment()
        if self._journal:
            self._journal.sample()

    def stage_entered(self, stage: Stage | None, process: str, graph: str | None) -> None:
        if stage not in (None, "run") and not self._compiling:
            self._compiling = self._journalling = True
            session.keep_graphs_of(None)
            if self.recorder.options.isolation != "off":
                warm(wanted=True)
        self._write("stage", (stage, process, graph))
        if self._journal and self._journalling and stage:
            self._journal.sample()

    def graph_changed(self, entry: Graph) -> None:
        self._write("graph", entry)

    def logged(self, entry: Log) -> None:
        self._write("log", entry)

    def warned(self, entry: Warned) -> None:
        self._write("warning", entry)

    def _write(self, kind: str, data: Graph | Log | Warned | tuple[Stage | None, str, str | None]) -> None:
        if self._journal and self._journalling:
            self._write_environment()
            self._journal.write(kind, data)

    def _write_environment(self) -> None:
        if self._journal and self._journalled_config != self.recorder.config:
            self._journalled_config = dict(self.recorder.config)
            self._journal.write("environment", environment.describe(self._journalled_config))

    def recorder_opener(self) -> OpenRecorder:
        return functools.partial(_open_recorder, self._load)

    def _note_changed_files(self, paths: list[str]) -> None:
        record = self.recorder.record
        named = [place["file"] for one in record["failures"] for place in (*one["locations"], *one["frames"])]
        named += [place["file"] for finding in record["findings"] for place in finding["locations"]]
        for path in paths:
            record["sources"].pop(path, None)
            if path in named:
                self.recorder.notices.add(changed_files.notice(path))

    def _keep_for_remedies(self, first: Incident | None, cell: KeptCell | None) -> None:
        report, calls, failed = self.report, self.recorder.calls, first.captured if first else None
        graphs = {id(graph.captured): graph.captured for graph in self.recorder.graphs if graph.captured}
        if graphs or first:
            session.keep_graphs_of(report)
        has_work = calls or self.recorder.ran_package or not self.is_empty
        report._kept = Kept(list(graphs.values()), failed, calls, cell if has_work else None)
        report._kept.ran_package = self.recorder.ran_package
        if failed:
            failed.pin(self.recorder.options.max_trial_bytes)
        calls.let_go_of_models()
        for graph in filter(None, (*graphs.values(), failed)):
            graph.let_go_of_parameters()


@contextlib.contextmanager
def capture(**options: Any) -> Iterator[Report]:
    """Isolate and record every compile inside the `with` block; exceptions pass through.

    The options are those of `%%inductor_compile`. The report is filled in when the block ends, and is what
    Python prints for a failure that nothing catches.
    """
    if unknown := options.keys() - OPTIONS.keys():
        raise TypeError(f"capture() has no option {min(unknown)!r}")
    current = Capture(session.defaults.given(**options))
    try:
        with _attached(current, publish_empty=True):
            yield current.report
    except BaseException as error:
        if current.report.failed:
            with current.recorder.shield("Shortening the traceback"):
                from .escape import show_as_report

                show_as_report(error, current.recorder.record)
        raise


def last_report() -> Report | None:
    """The report of the latest capture, or None if there has been none."""
    return session.last


@contextlib.contextmanager
def ambient(options: Options, *, only_failures: bool = False) -> Iterator[Recorder]:
    """The capture under way or, for work that protects itself outside one, a capture that shows nothing."""
    if recorder := recorders.current():
        yield recorder
        return
    with _attached(Capture(options, divert="none"), only_failures=only_failures) as current:
        yield current.recorder


def explain_last_exception() -> bool:
    """Publish a report for the exception that `%debug` would pick up, if it is new and about compiling."""
    error = getattr(sys, "last_value", None)
    return isinstance(error, BaseException) and _explain(
        error, use_worker=session.defaults.isolation != "off"
    )


def explain_displaced(error: BaseException, newer: BaseException) -> None:
    """Keep a report of a compile failure that an unrelated exception has displaced, as a typo's does.

    Keeping the exception would keep its frames' tensors. Nobody has asked yet, so no worker is waited for.
    """
    was, is_now = (
        stages.is_about_compiling(incidents.evidence_of(one, live=False)) for one in (error, newer)
    )
    if was and not is_now:
        _explain(error, use_worker=False)


def _explain(error: BaseException, *, use_worker: bool) -> bool:
    if vars(error).keys() & {SUMMARY, _STALE}:
        return False
    explanation = Capture(session.defaults.given(isolation="off", check=False))
    if "torch._dynamo" in sys.modules:
        with explanation.recorder.shield("Finding the call and the graph in the traceback"):
            from ipy_inductor.bridge.isolation import uncaptured

            uncaptured.recover(explanation.recorder, error, use_worker=use_worker)
    explanation.finish(error, kept_cell=KeptCell.around(error))
    if explanation.is_empty:
        return False
    explanation.recorder.notices.add(
        "This cell was not captured. Run it with %%inductor_compile for all its graphs and its logs."
    )
    explanation.publish()
    return True


def warm(*, wanted: bool = False) -> None:
    # The first job says why, if it cannot start.
    with contextlib.suppress(Unavailable):
        pool.warm(wanted=wanted)


def reset() -> None:
    """Let go of everything, and stand down the guards on compiled graphs."""
    session.unload()
    history.clear()
    pool.shut_down()


@contextlib.contextmanager
def _attached(
    current: Capture, *, publish_empty: bool = False, only_failures: bool = False
) -> Iterator[Capture]:
    current.begin()
    error = None
    try:
        yield current
    except BaseException as raised:
        error = raised
        raise
    finally:
        if isinstance(error, KeyboardInterrupt):
            interrupts.ignore()
        try:
            current.finish(error)
        finally:
            interrupts.restore()
        error = None
        if publish_empty or current.recorder.record["failures"] or not (current.is_empty or only_failures):
            current.publish()


def _open_recorder(load: int, options: Options) -> contextlib.AbstractContextManager[Recorder | None]:
    if pool.forked or (load != session.load and not recorders.current()):
        return contextlib.nullcontext()
    return ambient(options.given(logs=None, fresh=False, check=False, trial="first"), only_failures=True)
