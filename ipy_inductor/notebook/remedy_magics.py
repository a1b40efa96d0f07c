"""`%inductor_fix` and `%inductor_minimize`."""

from __future__ import annotations

from collections.abc import Callable

from IPython.core.error import UsageError
from IPython.core.magic import Magics, line_magic, magics_class

from ipy_inductor.remedy.search import BUDGET, check_budget
from ipy_inductor.session import capture
from ipy_inductor.session.report import Report
from ipy_inductor.session.state import session

from .arguments import Parser
from .cells import Cells

FIX, MINIMIZE = Parser("%inductor_fix"), Parser("%inductor_minimize")
for _parser in (FIX, MINIMIZE):
    _parser.add_argument(
        "--budget", type=float, default=BUDGET, metavar="SECONDS", help=f"stop after this long ({BUDGET:g})"
    )
MINIMIZE.add_argument("--with-data", action="store_true", help="write your tensors' values into the script")


@magics_class
class RemedyMagics(Magics):
    def __init__(self, cells: Cells) -> None:
        self._cells = cells
        super().__init__(shell=cells.shell)

    @line_magic
    @FIX.document
    def inductor_fix(self, line: str) -> None:
        """Find a workaround for the last failure: a few lines to run before the unchanged cell.

        Only a change that was seen to compile and to match eager is offered. Nothing in the kernel changes.
        """
        budget = FIX.parse_line(line).budget
        self._search(budget, lambda report: report.fix(budget))

    @line_magic
    @MINIMIZE.document
    def inductor_minimize(self, line: str) -> None:
        """Shrink the last failure to a standalone script for a bug report, verified in a fresh process."""
        arguments = MINIMIZE.parse_line(line)
        self._search(arguments.budget, lambda report: report.minimize(arguments.budget, arguments.with_data))

    def _search(self, budget: float, search: Callable[[Report], None]) -> None:
        capture.explain_last_exception()
        report = session.last
        if report is None:
            raise UsageError("there is no failure yet; run a cell with %%inductor_compile")
        try:
            check_budget(budget)
            report._failed()
        except ValueError as error:
            raise UsageError(str(error)) from None
        views = self._cells.views
        views.keep(views.open(report), self._cells.key)
        search(report)
