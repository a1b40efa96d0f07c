"""A capture: attach to torch, collect, conclude, publish."""

from __future__ import annotations

import contextlib
import dataclasses
import sys
from collections.abc import Iterator
from typing import Any

from ipy_inductor.bridge import hooks
from ipy_inductor.bridge.hooks.inductor import awaiting_backward
from ipy_inductor.bridge.recording import recorder as recorders
from ipy_inductor.bridge.recording.recorder import Observer, Recorder
from ipy_inductor.bridge.shared_pool import pool
from ipy_inductor.options import OPTIONS, Options
from ipy_inductor.report.record import Failure, Progress
from ipy_inductor.worker.outcomes import Unavailable

from .journal import Journal
from .report import Report

# On an exception that a report explains: that failure's headline and locations.
SUMMARY = "_ipy_inductor_summary"
# On an exception that is older than the last report.
_STALE = "_ipy_inductor_stale"
_NOTHING_CHECKED = "Nothing was checked: --check compares a graph when Inductor compiles it. Add --fresh."


@dataclasses.dataclass
class Shared:
    defaults: Options = dataclasses.field(default_factory=Options)  # `%config` sets them
    last: Report | None = None
    with_graphs: Report | None = None
    unloads: int = 0


shared = Shared()


class Capture(Observer):
    def __init__(self, options: Options, *, divert: bool = True, journal: Journal | None = None) -> None:
        self.recorder = Recorder(options, self, divert=divert)
        self.report = Report(self.recorder.record)
        self._journal = journal
        self._attached = contextlib.ExitStack()
        self._compiling = False
        unloads = shared.unloads
        # Not a method: a guard that holds it must not keep this capture alive.
        self.recorder_for = lambda options: _recorder_for(options, unloads)  # type: ignore[method-assign]

    def begin(self) -> None:
        self._attached.enter_context(hooks.attached(self.recorder))

    def finish(self, error: BaseException | None, cell: str | None = None) -> None:
        """`error` is what ended the capture, and `cell` the file name of its cell."""
        recorder = self.recorder
        recorder.interrupted = isinstance(error, KeyboardInterrupt)
        self._attached.close()
        try:
            with recorder.shield("Writing the report"):
                from .conclude import conclude

                first = conclude(recorder, error, cell)
                self._keep_captured_graphs(first.captured if first else None)
                if recorder.options.check and recorder.backend and self.is_empty and not recorder.traced:
                    recorder.notice(_NOTHING_CHECKED)
                if error is not None and first and first.handled is None:
                    vars(error)[SUMMARY] = _summary(recorder.record["failures"][0])
        finally:
            if self._journal:
                self._journal.close()
            # Exceptions hold frames, and frames hold the user's tensors.
            recorder.incidents.clear()
            recorder.trials.clear()
            # In a cycle, the record would wait for a full collection, which is rare once torch is loaded.
            recorder.observer, self._journal = Observer(), None

    @property
    def is_empty(self) -> bool:
        return not (self.recorder.record["graphs"] or self.recorder.record["failures"])

    def publish(self) -> None:
        shared.last = self.report
        if isinstance(older := getattr(sys, "last_value", None), BaseException):
            vars(older)[_STALE] = True

    def progress(self, progress: Progress | None) -> None:
        self.report._on_progress(progress)

    def note(self, kind: str, data: Any) -> None:
        if kind == "stage" and data[0] not in (None, "run") and not self._compiling:
            self._compiling = True
            _drop_captured_graphs()
            if self.recorder.options.isolation != "off":
                warm(wanted=True)
        if self._journal and self._compiling:
            self._journal.write(kind, data)

    def wrap_compiled(self, recorder: Recorder, captured: Any, compiled: Any) -> Any:
        if not recorder.options.check:
            return compiled
        from ipy_inductor.remedy.check_on_call import guarded

        return guarded(recorder, captured, compiled)

    def _keep_captured_graphs(self, failed: Any) -> None:
        captured_graphs = {
            id(graph.captured): graph.captured for graph in self.recorder.graphs if graph.captured
        }
        if captured_graphs or failed:
            _drop_captured_graphs()
            shared.with_graphs = self.report
            self.report._captured_graphs, self.report._failed_captured = (
                list(captured_graphs.values()),
                failed,
            )
        if failed:
            failed.pin(self.recorder.options.max_trial_bytes)


@contextlib.contextmanager
def capture(**options: Any) -> Iterator[Report]:
    """Isolate and record every compile inside the `with` block; exceptions pass through unchanged.

    The options are those of `%%inductor_compile`: `isolation`, `timeout`, `trial`, `logs`, `fresh`, `check`,
    `rtol` and `atol`. The report is filled in when the block ends.
    """
    if unknown := options.keys() - OPTIONS.keys():
        raise TypeError(f"capture() has no option {min(unknown)!r}")
    with _running(Capture(dataclasses.replace(shared.defaults, **options)), publish_empty=True) as running:
        yield running.report


def last_report() -> Report | None:
    """The report of the latest capture, or None if there has been none."""
    return shared.last


@contextlib.contextmanager
def ambient(options: Options, *, only_failures: bool = False) -> Iterator[Recorder]:
    """The capture under way or, for work that protects itself outside one, a capture that shows nothing."""
    if recorder := recorders.current():
        yield recorder
        return
    with _running(Capture(options, divert=False), only_failures=only_failures) as running:
        yield running.recorder


def explain_last_exception() -> bool:
    """Publish a report for the exception that `%debug` would pick up, if it is new and about compiling."""
    error = getattr(sys, "last_value", None)
    if not isinstance(error, BaseException) or vars(error).keys() & {SUMMARY, _STALE}:
        return False
    explanation = Capture(dataclasses.replace(shared.defaults, isolation="off", check=False))
    explanation.finish(error)
    if explanation.is_empty:
        return False
    explanation.recorder.notice(
        "This cell was not captured. Run it with %%inductor_compile for its graphs, code and logs."
    )
    explanation.publish()
    return True


def warm(*, wanted: bool = False) -> None:
    # The first job says why, if it cannot start.
    with contextlib.suppress(Unavailable):
        pool.warm(wanted=wanted)


def reset() -> None:
    """Let go of everything, and stand down the guards on compiled graphs."""
    shared.unloads += 1
    shared.defaults = Options()
    _drop_captured_graphs()
    awaiting_backward.clear()
    pool.shut_down()


@contextlib.contextmanager
def _running(
    running: Capture, *, publish_empty: bool = False, only_failures: bool = False
) -> Iterator[Capture]:
    running.begin()
    error = None
    try:
        yield running
    except BaseException as raised:
        error = raised
        raise
    finally:
        running.finish(error)
        error = None
        if publish_empty or running.recorder.record["failures"] or not (running.is_empty or only_failures):
            running.publish()


def _recorder_for(options: Options, unloads: int) -> contextlib.AbstractContextManager[Recorder | None]:
    if pool.forked or (unloads != shared.unloads and not recorders.current()):
        return contextlib.nullcontext()
    return ambient(dataclasses.replace(options, logs=None, fresh=False, trial="first"), only_failures=True)


def _drop_captured_graphs() -> None:
    if report := shared.with_graphs:
        if report._failed_captured:
            report._failed_captured.unpin()
        report._captured_graphs, report._failed_captured, shared.with_graphs = [], None, None


def _summary(failure: Failure) -> dict[str, Any]:
    return {"headline": failure["headline"], "locations": failure["locations"][:1]}
