"""The reports that are on screen."""

from __future__ import annotations

import collections
import json
import zlib
from collections.abc import Callable, Mapping

from ipy_inductor.render.view import View
from ipy_inductor.report.record import Previous, Record
from ipy_inductor.session.report import Report

# Beyond this many, the oldest widgets give way to their static copies.
_MAX_LIVE = 50


class Views:
    def __init__(self) -> None:
        self.widgets = True
        self._live: collections.OrderedDict[str, list[View]] = collections.OrderedDict()
        self._code: collections.OrderedDict[str, bytes] = collections.OrderedDict()

    def open(self, report: Report) -> View:
        """A view that follows `report`, and shows nothing yet."""
        view = View(self._actions(report), self.widgets)
        report._on_progress, report._on_change = view.progress, view.show
        return view

    def keep(self, view: View, cell: str) -> None:
        self._live.setdefault(cell, []).append(view)
        while len(self._live) > _MAX_LIVE:
            self.close(next(iter(self._live)))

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
            Previous(graph=position, name=artifact["name"], text=artifact["text"])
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

    @staticmethod
    def _actions(report: Report) -> Mapping[str, Callable[[], None]]:
        return {}
