"""The magics that run your code again: fix, try, minimize, profile and tune."""

from __future__ import annotations

import argparse
from typing import get_args

from IPython.core.error import UsageError
from IPython.core.magic import Magics, cell_magic, line_magic, magics_class, no_var_expand

from ipy_inductor.flags import add_flags
from ipy_inductor.remedy.search import BUDGET, CURABLE, TUNING_BUDGET, check_budget, check_source
from ipy_inductor.report.record import Goal
from ipy_inductor.session import capture
from ipy_inductor.session.report import Report, Search
from ipy_inductor.session.state import session

from .arguments import Parser
from .cells import Cells

FIX, MINIMIZE, PROFILE = Parser("%inductor_fix"), Parser("%inductor_minimize"), Parser("%inductor_profile")
TRY = Parser("%%inductor_try")
TUNE = Parser("%inductor_tune")
TUNE.add_argument(
    "--for",
    dest="goal",
    choices=get_args(Goal),
    help="what to improve (speed, or compile-time after a slow compile)",
)
TUNE.add_argument("--lossy", action="store_true", help="also try bfloat16 and TF32, and measure their error")
for _parser in (FIX, TRY, MINIMIZE, PROFILE, TUNE):
    _parser.add_argument(
        "--budget",
        type=float,
        metavar="SECONDS",
        help=f"stop after this long ({TUNING_BUDGET if _parser is TUNE else BUDGET:g}, and more for a large model)",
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

    @cell_magic
    @no_var_expand
    @TRY.document
    def inductor_try(self, line: str, cell: str) -> None:
        """Prove a fix of your own for the last failure or finding: the Python in this cell.

        A worker runs it, and then your captured cell, against that cell in eager. Nothing in the kernel changes.
        """
        self._search("fix", TRY.parse_line(line), cell)

    @line_magic
    @MINIMIZE.document
    def inductor_minimize(self, line: str) -> None:
        """Shrink the last failure to a standalone script for a bug report, verified in a fresh process."""
        self._search("minimize", MINIMIZE.parse_line(line))

    @line_magic
    @PROFILE.document
    def inductor_profile(self, line: str) -> None:
        """Time a step of the last cell against eager, and give each function's and each kernel's time.

        It runs your code many times in a worker, on copies. Nothing in the kernel changes.
        """
        self._search("profile", PROFILE.parse_line(line))

    @line_magic
    @TUNE.document
    def inductor_tune(self, line: str) -> None:
        """Try other ways to compile the last cell, and offer those that gain and match eager.

        It runs your code many times in workers, on copies. Nothing in the kernel changes.
        """
        self._search("tune", TUNE.parse_line(line))

    def _search(self, name: Search, arguments: argparse.Namespace, own_fix: str | None = None) -> None:
        """The flags have the names of the method's keywords."""
        capture.explain_last_exception()
        report = session.last
        try:
            check_budget(arguments.budget)
            if own_fix is not None:
                check_source(own_fix)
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
        if own_fix is None:
            getattr(report, name)(**vars(arguments))
        else:
            report.prove(own_fix, **vars(arguments))


def _is_clean(report: Report | None, name: Search) -> bool:
    if report is None:
        return True
    has_finding = name == "fix" and any(finding["kind"] in CURABLE for finding in report.findings)
    return not (report.failures or has_finding) and report._why_not(name) is not None


def _why_clean(report: Report | None, name: Search) -> str | None:
    return report._why_not(name) if report else "there is no failure yet; run a cell with %%inductor_compile"
