"""What the process remembers between captures."""

from __future__ import annotations

from ipy_inductor.options import Options

from .report import Report


class Session:
    def __init__(self) -> None:
        self.defaults = Options()  # `%config` sets them
        self.last: Report | None = None
        self.load = 0  # guards on compiled code stand down once this has moved on
        self._with_graphs: Report | None = None

    def keep_graphs_of(self, report: Report | None) -> None:
        """Only one report at a time has what the remedies need, since that holds the user's tensors."""
        if self._with_graphs and self._with_graphs is not report:
            self._with_graphs._kept.release()
        self._with_graphs = report

    def unload(self) -> None:
        self.load += 1
        self.defaults = Options()
        self.keep_graphs_of(None)


session = Session()
