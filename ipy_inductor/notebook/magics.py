"""`%%inductor_compile`, `%inductor_compile` and `%inductor_report`, and their defaults."""

from __future__ import annotations

import dataclasses
import functools
import os
from typing import Any

import traitlets
from IPython.core.error import UsageError
from IPython.core.magic import (
    Magics,
    line_cell_magic,
    line_magic,
    magics_class,
    no_var_expand,
)

from ipy_inductor.bridge.shared_pool import pool
from ipy_inductor.options import OPTIONS, Option, Options, flag_of
from ipy_inductor.session import capture
from ipy_inductor.session.report import Report
from ipy_inductor.session.state import session
from ipy_inductor.worker.system import CAN_FORK

from .arguments import COMPILE, Parser, parse_options
from .body import Body
from .cells import CellRun, Cells
from .ipython7 import output_can_be_silenced

REPORT = Parser("%inductor_report")
REPORT.add_argument(
    "--save", metavar="FILE", help="write it as .json, .html, .md (a bug report) or .log (for tlparse)"
)
REPORT.add_argument("--force", action="store_true", help="let --save replace a file")
REPORT.add_argument("--load", metavar="FILE", help="open a report that was saved as .json")

_TRAITS = {str: traitlets.Unicode, float: traitlets.Float, int: traitlets.Int, bool: traitlets.Bool}


def _trait_for(name: str, option: Option) -> traitlets.BaseDescriptor:
    default = getattr(Options, name)
    kind = functools.partial(traitlets.Enum, option.choices) if option.choices else _TRAITS[option.kind]
    words = (
        f"Default of {flag_of(name)}: {option.help}." if option.has_flag else f"{option.help.capitalize()}."
    )
    trait: traitlets.BaseDescriptor = kind(default, allow_none=default is None, help=words).tag(config=True)
    return trait


_OptionTraits = type(
    "_OptionTraits", (traitlets.HasTraits,), {name: _trait_for(name, one) for name, one in OPTIONS.items()}
)


@magics_class
class InductorMagics(Magics, _OptionTraits):  # type: ignore[valid-type,misc]
    idle_timeout = traitlets.Float(
        900.0, min=0, help="Seconds without a job after which the worker's memory is released; 0 for never."
    ).tag(config=True)
    start_method = traitlets.Enum(
        ("fork", "spawn") if CAN_FORK else ("spawn",),
        "fork" if CAN_FORK else "spawn",
        help="How workers start.",
    ).tag(config=True)
    widgets = traitlets.Bool(True, help="Show reports as widgets; if False, as static HTML only.").tag(
        config=True
    )

    def __init__(self, cells: Cells) -> None:
        self._cells = cells
        super().__init__(shell=cells.shell)
        self._publish_settings()

    @traitlets.validate(*OPTIONS)
    def _check_option(self, proposal: Any) -> Any:
        try:
            dataclasses.replace(self._options(), **{proposal["trait"].name: proposal["value"]})
        except ValueError as error:
            raise traitlets.TraitError(str(error)) from None
        return proposal["value"]

    @traitlets.observe(*OPTIONS, "idle_timeout", "start_method", "widgets")
    def _publish_settings(self, change: Any = None) -> None:
        session.defaults = self._options()
        self._cells.views.widgets = self.widgets
        pool.configure(fork=self.start_method == "fork", idle_seconds=self.idle_timeout)

    @traitlets.observe("allow_effects")
    def _apply_to_last_report(self, change: Any) -> None:
        """It is set in answer to a refusal, or unset to be safe, and neither should take a new capture."""
        if session.last and "allow_effects" in (options := session.last._record["options"]):
            options["allow_effects"] = change["new"]

    def _options(self) -> Options:
        return Options(**{name: getattr(self, name) for name in OPTIONS})

    @no_var_expand
    @output_can_be_silenced
    @line_cell_magic
    @COMPILE.document
    def inductor_compile(self, line: str, cell: str | None = None) -> Any:
        """Run a cell with torch.compile's Inductor in a worker process, and show a report of what happened.

        %%inductor_compile [options]      this cell
        %inductor_compile on [options]    every cell from now on; silent for one that compiles nothing
        %inductor_compile off
        %inductor_compile status          what works here, and the worker's state
        %inductor_compile restart         start a new worker

        `%config InductorMagics` shows and sets the defaults.
        """
        if cell is None:
            return self._command(line)
        options = parse_options(line, session.defaults)
        body = Body(self._cells.shell, f"%%inductor_compile {line}".rstrip(), cell, self._cells.number)
        run = CellRun(self._cells, options, quiet=False)
        run.file = body.file
        try:
            value = body.run()
        except BaseException as error:
            run.finish(error)
            raise
        run.finish(None)
        return value

    def _command(self, line: str) -> None:
        command, _, rest = line.strip().partition(" ")
        if command == "on":
            parse_options(rest, session.defaults)
            self._cells.every_cell = rest
        elif command not in ("off", "status", "restart") or rest.strip()[:1] not in ("", "#"):
            raise UsageError(
                "expected on [options], off, status or restart; for one cell, use %%inductor_compile"
            )
        elif command == "off":
            self._cells.every_cell = None
        elif command == "status":
            from ipy_inductor.session.status import status

            print(status(self._cells.every_cell is not None, self.widgets))
        else:
            pool.shut_down()
            capture.warm()

    @line_magic
    @REPORT.document
    def inductor_report(self, line: str) -> None:
        """Show, save or open a report.

        After a torch.compile failure in an ordinary cell, this explains that exception. After a restart, it
        shows what a kernel that died in a captured cell had journalled.
        """
        arguments = REPORT.parse_line(line)
        if arguments.force and not arguments.save:
            REPORT.error("--force needs --save")
        try:
            report = (
                Report.load(os.path.expanduser(arguments.load))
                if arguments.load is not None
                else self._latest()
            )
            if arguments.save is not None:
                print(f"Saved {report.save(os.path.expanduser(arguments.save), arguments.force)}")
        except OSError as error:
            raise UsageError(
                f"{error.filename}: {error.strerror}" if error.filename else str(error)
            ) from None
        except ValueError as error:
            raise UsageError(str(error)) from None
        if arguments.save is None:
            session.last = report
            view = self._cells.views.open(report)
            self._cells.views.keep(view, self._cells.key)
            view.show(report._record)
        if arguments.load is None:
            self._cells.journals.forget()

    def _latest(self) -> Report:
        capture.explain_last_exception()
        if session.last:
            return session.last
        if record := self._cells.journals.latest():
            session.last = Report(record)
            return session.last
        raise UsageError("there is no report yet; run a cell with %%inductor_compile")
