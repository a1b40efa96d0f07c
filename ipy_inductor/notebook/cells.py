"""Capture cells while IPython runs them itself.

A cell magic would have to imitate IPython: the last value, `;`, `await`, tracebacks, `%debug`. So the
`%%inductor_compile` line is turned into a comment, and the capture follows the shell's own events.
"""

from __future__ import annotations

import re
import sys
from collections.abc import Callable
from typing import Any

from IPython.core.error import UsageError
from IPython.core.interactiveshell import ExecutionInfo, InteractiveShell

from ipy_inductor.bridge.recording.kept_cell import KeptCell
from ipy_inductor.options import Options
from ipy_inductor.session import capture
from ipy_inductor.session.state import session
from ipy_inductor.worker import interrupts

from .arguments import parse_options
from .journals import Journals
from .views import Views

_MAGIC_LINE = re.compile(r"%%inductor_compile(?:\s+(.*?))?\s*")
# With the lines in place of the traceback, `%run` then prints 30 at most.
_LINES_AFTER_RUN = 24


class CellRun:
    """One captured cell. A `quiet` one shows nothing unless it compiles."""

    def __init__(self, cells: Cells, options: Options, *, quiet: bool) -> None:
        self._cells, self._quiet = cells, quiet
        self.file: str | None = None
        self._journal = cells.journals.new(options, self._cell_file)
        self._capture = capture.Capture(options, journal=self._journal)
        self._view = cells.views.open(self._capture.report)
        self._capture.begin()
        self.options, self.explains = options, self._capture.explains

    def open_journal(self, info: ExecutionInfo) -> None:
        """At once, since a cell may die in code that was compiled earlier, which tells us nothing."""
        recorder = self._capture.recorder
        with recorder.shield("The journal"):
            self._journal.open(self._cells.journals.outline(recorder.options, info))
            if not self._quiet:
                self._journal.sample()

    def finish(self, error: BaseException | None, max_lines: int | None = None) -> None:
        running, views, key = self._capture, self._cells.views, self._cells.key
        record = running.recorder.record
        if error is not None:  # the cell has stopped, and only its report is left to lose
            interrupts.ignore()
        file, shell = self._cell_file(), self._cells.shell
        running.finish(error, file, KeptCell.of(file, shell.user_global_ns))
        if not (running.is_empty and self._quiet):
            self._cells.journals.forget()
        if running.is_empty and (self._quiet or error is not None):
            self._view.close()
            # With no report to hold them, they belong in the cell after all.
            for log in record["logs"]:
                print(log["message"], file=sys.stderr)
            for warning in record["warnings"]:
                print("{file}:{line}: {category}: {message}".format(**warning), file=sys.stderr)
            if not self._quiet:
                running.publish()
            return
        running.publish()
        known = len(record["own_faults"])
        with running.recorder.shield("Showing the report"):
            views.add_previous_code(record, key)
            views.keep(self._view, key)
            self._view.show(record, max_lines)
        for fault in record["own_faults"][known:]:
            print(f"ipy_inductor could not show its report:\n{fault['traceback']}", file=sys.stderr)

    def _cell_file(self) -> str | None:
        numbers = getattr(self._cells.shell.compile, "_filename_map", {})
        return self.file or next(
            (path for path in reversed(numbers) if numbers[path] == self._cells.number), None
        )


class Cells:
    # IPython then leaves this transformer out when it only checks whether input is complete.
    has_side_effects = True

    def __init__(self, shell: InteractiveShell, views: Views) -> None:
        self.shell, self.views = shell, views
        self.journals = Journals(shell)
        self.every_cell: str | None = None  # the options of `%inductor_compile on`
        self.key = ""  # the same when a cell is run again
        self._in_history = False
        self._depth = 0
        self._requested: Options | None = None
        self._run: CellRun | None = None
        self._reported: BaseException | None = None  # `%run` of a notebook raises it again
        self._events: dict[str, Callable[..., None]] = {
            "pre_execute": self._enter,
            "pre_run_cell": self._identify,
            "post_execute": self._leave,
        }

    def attach(self) -> None:
        self.shell.input_transformers_cleanup.append(self)
        for name, callback in self._events.items():
            self.shell.events.register(name, callback)

    def detach(self) -> None:
        self.finish(None)
        self.shell.input_transformers_cleanup.remove(self)
        for name, callback in self._events.items():
            self.shell.events.unregister(name, callback)

    def __call__(self, lines: list[str]) -> list[str]:
        """What this leaves alone reaches the real magic, which reports a bad option or runs the body itself."""
        if self._depth:
            return lines
        self._requested = None
        match = _MAGIC_LINE.fullmatch(lines[0]) if lines else None
        body = "".join(lines[1:]).lstrip("\n")
        if not match or not body.strip() or body.startswith(("%%", " ", "\t")):
            return lines
        try:
            self._requested = parse_options(match[1] or "", session.defaults)
        except UsageError:
            return lines
        return [f"# {lines[0]}", *lines[1:]]

    def finish(self, error: BaseException | None) -> None:
        run, self._run = self._run, None
        if run:
            run.finish(None if error is self._reported else error)

    def report_now(self, error: BaseException) -> None:
        """For a failure that a magic such as `%run` shows, after which the cell goes on."""
        if (run := self._run) and error is not self._reported and run.explains(error):
            self._run = None
            run.finish(error, _LINES_AFTER_RUN)
            interrupts.restore()
            self._reported = error
            self._run = CellRun(self, run.options, quiet=True)

    @property
    def number(self) -> int:
        """Of the running cell. IPython's releases differ in when they advance `execution_count`."""
        history: Any = self.shell.history_manager
        return len(history.input_hist_raw) - 1 if self._in_history else int(self.shell.execution_count)

    def is_outermost(self) -> bool:
        return self._depth <= 1

    def _enter(self) -> None:
        self._depth += 1
        if self._depth > 1:
            return
        self.finish(None)
        options, self._requested = self._requested, None
        self.key, self._in_history = "", False
        if options:
            self._run = CellRun(self, options, quiet=False)
        elif self.every_cell is not None:
            self._run = CellRun(self, parse_options(self.every_cell, session.defaults), quiet=True)

    def _identify(self, info: ExecutionInfo) -> None:
        if self._depth == 1:
            # Front ends that send no id still run the same text again.
            self.key = getattr(info, "cell_id", None) or info.raw_cell or ""
            self._in_history = info.store_history
            self.views.close(self.key)
            if self._run:
                self._run.open_journal(info)

    def _leave(self) -> None:
        self._depth = max(0, self._depth - 1)
        if not self._depth:
            self.finish(None)
            self._reported = None
            interrupts.restore()
            self.views.expire_old()
