"""Show a compile failure as a few lines. The report has the rest, and `%debug` and `%tb` see it all."""

from __future__ import annotations

import sys
from typing import Any

from ipy_inductor.session.capture import SUMMARY, explain_displaced
from ipy_inductor.session.escape import RENDERER, is_shortened

from .cells import Cells


class ShortErrors:
    def __init__(self, cells: Cells) -> None:
        self._cells, self._shell = cells, cells.shell
        self._replaced = vars(self._shell).get("showtraceback")
        self._original = self._shell.showtraceback
        self._shortened: list[BaseException] = []
        self._last_error = getattr(sys, "last_value", None)

    def attach(self) -> None:
        vars(self._shell)["showtraceback"] = self
        self._shell.events.register("post_execute", self._restore)
        self._shell.events.register("post_execute", self._follow_last_error)

    def detach(self) -> None:
        self._shell.events.unregister("post_execute", self._restore)
        self._shell.events.unregister("post_execute", self._follow_last_error)
        if vars(self._shell).get("showtraceback") is self:
            del vars(self._shell)["showtraceback"]
            if self._replaced:
                vars(self._shell)["showtraceback"] = self._replaced

    def __call__(self, *args: Any, **kwargs: Any) -> None:
        kind, error, traceback = sys.exc_info()
        # Magics such as %tb and %run show tracebacks too, without ending the cell.
        from_the_cell = sys._getframe(1).f_code.co_name == "run_code"
        if from_the_cell and self._cells.is_outermost():
            self._cells.finish(error)
        elif error is not None:
            self._cells.report_now(error)
        if error is None or SUMMARY not in vars(error):
            self._original(*args, **kwargs)
            return
        shell = self._shell
        shell._get_exc_info()  # sets sys.last_value and the rest
        shell.InteractiveTB.tb = traceback  # where %debug looks first
        headline, locations = vars(error)[SUMMARY]
        lines = [f"\x1b[31m{type(error).__name__}\x1b[0m: {headline}"]
        lines += ["  {file}, line {line}: {source:.200}".format(**place) for place in locations]
        lines.append("%inductor_report shows the report, and %tb the whole traceback.")
        shell._showtraceback(kind, headline, lines)
        if shell.call_pdb:
            shell.debugger(force=True)
        # IPython 9 formats the traceback again for its history, which takes a second with torch's files.
        if is_shortened(error) or not hasattr(error, RENDERER):
            vars(error)[RENDERER] = lines.copy
            self._shortened.append(error)

    def _follow_last_error(self) -> None:
        older, self._last_error = self._last_error, getattr(sys, "last_value", None)
        if older is not None and self._last_error is not None and older is not self._last_error:
            explain_displaced(older, self._last_error)

    def _restore(self) -> None:
        while self._shortened:
            vars(self._shortened.pop()).pop(RENDERER, None)
