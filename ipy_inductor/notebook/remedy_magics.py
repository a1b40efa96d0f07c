"""`%inductor_fix`, `%inductor_minimize` and `%inductor_profile`."""

from __future__ import annotations

import argparse

from IPython.core.error import UsageError
from IPython.core.magic import Magics, line_magic, magics_class

from ipy_inductor.flags import add_flags
from ipy_inductor.remedy.search import BUDGET, CURABLE, check_budget
from ipy_inductor.session import capture
from ipy_inductor.session.report import Report, Search
from ipy_inductor.session.state import session

from .arguments import Parser
from .cells import Cells

FIX, MINIMIZE, PROFILE = Parser("%inductor_fix"), Parser("%inductor_minimize"), Parser("%inductor_profile")
for _parser in (FIX, MINIMIZE, PROFILE):
    _parser.add_argument(
        "--budget",
        type=float,
        metavar="SECONDS",
        help=f"stop after this long ({BUDGET:g}, and more for a large model)",
    )
    add_flags(_parser.add_argument, ["allow_effects"])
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
        self._search("fix", FIX.parse_line(line))

    @line_magic
    @MINIMIZE.document
    def inductor_minimize(self, line: str) -> None:
        """Shrink the last failure to a standalone script for a bug report, verified in a fresh process."""
        self._search("minimize", MINIMIZE.parse_line(line))

    @line_magic
    @PROFILE.document
    def inductor_profile(self, line: str) -> None:
        """Time the last compiled call against eager, and give each kernel's time with your lines.

        It runs your call many times in a worker, on copies. Nothing in the kernel changes.
        """
        self._search("profile", PROFILE.parse_line(line))

    def _search(self, name: Search, arguments: argparse.Namespace) -> None:
        """The flags have the names of the method's keywords."""
        capture.explain_last_exception()
        report = session.last
        try:
            check_budget(arguments.budget)
            if name in ("fix", "minimize") and _is_clean(report, name):
                # No error, so that Run All goes on in a notebook whose workaround is in place.
                print(f"Nothing to {name}: {_why_clean(report, name)}.")
                return
            if report is None:
                raise ValueError("there is no call yet; run a cell with %%inductor_compile")
            report._require(name)
        except ValueError as error:
            raise UsageError(str(error)) from None
        views = self._cells.views
        views.keep(views.open(report, name), self._cells.key)
        getattr(report, name)(**vars(arguments))


def _is_clean(report: Report | None, name: Search) -> bool:
    if report is None:
        return True
    has_finding = name == "fix" and any(finding["kind"] in CURABLE for finding in report.findings)
    return not (report.failures or has_finding) and report._why_not(name) is not None


def _why_clean(report: Report | None, name: Search) -> str | None:
    return report._why_not(name) if report else "there is no failure yet; run a cell with %%inductor_compile"
