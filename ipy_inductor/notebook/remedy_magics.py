"""`%inductor_fix` and `%inductor_minimize`."""

from __future__ import annotations

from collections.abc import Callable
from typing import Literal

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
        "--budget",
        type=float,
        metavar="SECONDS",
        help=f"stop after this long ({BUDGET:g}, and more for a large model)",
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
        """Find workarounds for the last failure, graph breaks or recompiles: lines to run first, or edits to your code.

        It runs your call again in workers. Only what was seen to compile and to match eager is offered, and nothing
        in the kernel changes.
        """
        budget = FIX.parse_line(line).budget
        self._search("fix", budget, lambda report: report.fix(budget))

    @line_magic
    @MINIMIZE.document
    def inductor_minimize(self, line: str) -> None:
        """Shrink the last failure to a standalone script for a bug report, verified in a fresh process."""
        arguments = MINIMIZE.parse_line(line)
        self._search(
            "minimize",
            arguments.budget,
            lambda report: report.minimize(arguments.budget, arguments.with_data),
        )

    def _search(
        self, name: Literal["fix", "minimize"], budget: float | None, search: Callable[[Report], None]
    ) -> None:
        capture.explain_last_exception()
        report = session.last
        if report is None:
            raise UsageError("there is no failure yet; run a cell with %%inductor_compile")
        try:
            check_budget(budget)
            report._require(name)
        except ValueError as error:
            raise UsageError(str(error)) from None
        views = self._cells.views
        views.keep(views.open(report), self._cells.key)
        search(report)
