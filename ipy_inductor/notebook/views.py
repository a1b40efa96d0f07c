"""The reports that are on screen."""

from __future__ import annotations

import collections
import functools
import json
import weakref
import zlib
from collections.abc import Callable
from typing import Literal, get_args

from ipy_inductor.render.live.outputs import in_notebook
from ipy_inductor.render.live.view import View
from ipy_inductor.render.summary import Search
from ipy_inductor.report.record import Previous, Record
from ipy_inductor.session.report import NOTHING_TO_WORK_ON, Report

# Beyond this many, the oldest widgets give way to their static copies.
_MAX_LIVE = 50

_SEARCHES: dict[str, Callable[[Report], None]] = {
    "fix": Report.fix,
    "minimize": Report.minimize,
    "minimize_with_data": functools.partial(Report.minimize, with_data=True),
}
_ACTIONS: dict[str, Callable[[Report], None]] = {
    "check": Report.check,
    "profile": Report.profile,
    "tune": Report.tune,
    **_SEARCHES,
}


class ReportView(View):
    """Holds its report weakly: the widget has a packed copy, which is far smaller."""

    def __init__(self, report: Report, widgets: bool, only: Search | None) -> None:
        record = report._record
        # Each profile says anew why it has failed.
        old = [one for one in record["notices"] if only != "profile" or one != record["not_profiled"]]
        super().__init__({}, widgets, only, old if only else ())
        self.report = weakref.ref(report)

    def show(self, record: Record, max_lines: int | None = None) -> None:
        # Only now: a view is opened before its capture has found anything.
        if (report := self.report()) and not self._closed:
            self._actions = {name: functools.partial(self._act, name) for name in _actions(report)}
        super().show(record, max_lines)

    def _act(self, name: str) -> None:
        """Progress goes to the view whose button was pressed."""
        if (report := self.report()) is None:
            raise ValueError(NOTHING_TO_WORK_ON)
        newest, report._on_progress = report._on_progress, self.progress
        try:
            _ACTIONS[name](report)
        except KeyboardInterrupt:
            if name not in _SEARCHES:  # whose own note says that they were interrupted
                raise
        finally:
            report._on_progress = newest


def _actions(report: Report) -> tuple[str, ...]:
    searches = [name for name in _SEARCHES if not report._why_not("fix" if name == "fix" else "minimize")]
    # The widget offers all the searches once a check has found a failure.
    if report._kept.graphs and not report.failures:
        searches = ["check", *_SEARCHES]
    timings: tuple[Literal["profile", "tune"], ...] = () if report.failures else ("profile", "tune")
    return (*searches, *(name for name in timings if not report._why_not(name)))


class Views:
    def __init__(self) -> None:
        self.widgets = True
        self._live: collections.OrderedDict[str, list[ReportView]] = collections.OrderedDict()
        self._code: collections.OrderedDict[str, bytes] = collections.OrderedDict()

    def open(self, report: Report, search: str | None = None) -> ReportView:
        """A view that follows `report`, and shows nothing yet.

        One for a `search` shows only what that adds, if the report is on screen already.
        """
        is_shown = any(view.report() is report for views in self._live.values() for view in views)
        only = next((one for one in get_args(Search) if is_shown and one == search), None)
        view = ReportView(report, self.widgets, only)
        report._on_progress, report._on_change = view.progress, functools.partial(self._update, view)
        return view

    def _update(self, newest: ReportView, record: Record) -> None:
        # A terminal cannot rewrite what it has printed.
        others = [view for views in self._live.values() for view in views] if in_notebook() else []
        for view in dict.fromkeys([newest, *others]):
            if view.report() is newest.report():
                view.show(record)

    def keep(self, view: ReportView, cell: str) -> None:
        self._live.setdefault(cell, []).append(view)
        while len(self._live) > _MAX_LIVE:
            self.close(next(iter(self._live)))

    def expire_old(self) -> None:
        """Disable the buttons of the reports that no longer have anything to work on."""
        for views in self._live.values():
            for view in views:
                if not ((report := view.report()) and _actions(report)):
                    view.expire()

    def close(self, cell: str) -> None:
        for view in self._live.pop(cell, ()):
            view.close()

    def close_all(self) -> None:
        for cell in list(self._live):
            self.close(cell)
        self._code.clear()

    def add_previous_code(self, record: Record, cell: str) -> None:
        """Give `record` the code of its cell's last run, and remember its own for the next."""
        code = [
            Previous(
                graph=position,
                name=artifact["name"],
                text=artifact["text"],
                function=graph["function"],
                graph_id=graph["id"],
            )
            for position, graph in enumerate(record["graphs"])
            for artifact in graph["artifacts"]
            if artifact["role"] in ("wrapper", "kernel")
        ]
        if not code:
            return
        if cell in self._code:
            record["previous"] = json.loads(zlib.decompress(self._code.pop(cell)))
        self._code[cell] = zlib.compress(json.dumps(code).encode(), 1)
        if len(self._code) > _MAX_LIVE:
            self._code.popitem(last=False)
