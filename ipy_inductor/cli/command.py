"""`python -m ipy_inductor`: a script under capture."""

from __future__ import annotations

import contextlib
import dataclasses
import functools
import os
import signal
import sys
import threading
import uuid
from collections.abc import Callable, Sequence

from ipy_inductor.bridge.recording import logs, shadowing
from ipy_inductor.bridge.recording.kept_script import KeptScript
from ipy_inductor.bridge.shared_pool import pool
from ipy_inductor.diagnose.from_journal import Header
from ipy_inductor.render import export
from ipy_inductor.render.brief import brief
from ipy_inductor.render.summary import progress_line
from ipy_inductor.render.terms import Terms, as_flag
from ipy_inductor.report.record import Failure, Finding, Progress, Record, new_record
from ipy_inductor.session import capture, escape, journal
from ipy_inductor.session.state import session

from . import arguments, as_python, watcher
from .ranks import Ranks
from .run import Run
from .winding_up import WindingUp

_flag = functools.partial(as_flag, "")
TERMS = Terms("script", "python -m ipy_inductor", "--save", _flag, _flag, "--try FILE")

# Of 40. The others are for our last lines, and for what torch has warned of on the way.
_MAX_LINES = 35
# Any other signal is somebody's wish that the script should end.
_DEATHS = ("SIGSEGV", "SIGABRT", "SIGFPE", "SIGBUS", "SIGILL", "SIGKILL")


def main() -> None:
    if not (sys.flags.isolated or getattr(sys.flags, "safe_path", False)):
        del sys.path[0]  # the launcher's own folder
    _Command().run()


class _Command:
    def __init__(self) -> None:
        self._ranks = Ranks.of_this_process()
        self._arguments = arguments.parse(self._ranks)
        self._key = f"command {uuid.uuid4()}"  # finds the journal
        self._stderr = sys.stderr  # the script may redirect it

    def run(self) -> None:
        watcher.fork_under_watch(self._report_death)
        pool.forked = False  # the watcher has no use for it
        run, pid = self._begin(), os.getpid()
        error = None
        try:
            self._arguments.program.run()
        except BaseException as raised:
            error = raised
            raise  # the interpreter knows the exit status for each
        finally:
            if os.getpid() == pid:  # a fork of the script's leaves this way too
                self._report(run, error)
            if error is not None:
                as_python.hide_our_frames()

    def _begin(self) -> Run:
        wanted = self._arguments.wanted
        try:
            if wanted.options.logs:
                logs.parse_spec(wanted.options.logs)  # imports torch, so not before the fork
        except ValueError as error:
            arguments.PARSER.error(f"--{error}")
        session.defaults = wanted.options
        if wanted.options.isolation != "off":
            capture.warm()
        header = Header(cells={}, cell=None, options=dataclasses.asdict(wanted.options))
        program = self._arguments.program
        sys.path[:0] = program.search_path()
        script = KeptScript(program, self._obstacle())
        run = Run(wanted, TERMS, script, journal.Journal(self._key, header.copy))
        self._winding_up = WindingUp() if wanted.restarts and not script.obstacle else None
        as_python.hide_our_children()
        shadowing.hide_shadowed(sys.path)
        threading.excepthook = functools.partial(_in_thread, run, threading.excepthook)
        return run

    def _obstacle(self) -> str | None:
        program = self._arguments.program
        if self._ranks.rank is not None:
            return "it is one of several ranks, which cannot run alone"
        if not (program.is_module or os.path.isfile(program.target) or os.path.isdir(program.target)):
            return "it was read from a pipe"
        return None

    def _report(self, run: Run, error: BaseException | None) -> None:
        ended_well = error is None or (isinstance(error, SystemExit) and not error.code)
        save, wanted = self._arguments.save, self._arguments.wanted
        with contextlib.suppress(AttributeError, OSError, ValueError):
            sys.stdout.flush()  # the report comes after the script's output, also in a pipe
        with self._ranks.reporting(failed=not ended_well, saving=save is not None):
            with shadowing.pythons_first():
                run.finish(None if isinstance(error, SystemExit) else error)
            if error is not None and run.explains:
                escape.show_as(error, [])
            has_its_say = not run.is_empty and self._ranks.is_first_with(_subject(run.record))
            if has_its_say:
                self._remedy(run, error)
                self._print(*self._heading(run.record), *run.lines(_MAX_LINES), *self._ending(run, error))
                self._print_patch(run)
            elif run.report.failures:
                self._print(f"Rank {self._ranks.rank} failed in the same way as another.")
            is_trying = wanted.own_fix is not None
            asked = {"--try": is_trying, "--profile": wanted.profile, "--tune": wanted.tune}
            if run.is_empty:
                self._print(
                    *(
                        f"{flag} did nothing: Inductor compiled no graph, and nothing failed to compile."
                        for flag in asked
                        if asked[flag]
                    )
                )
            if not self._save(run.record) and (ended_well or is_trying):
                sys.exit(1)
        if is_trying and (has_its_say or run.is_empty) and not isinstance(error, KeyboardInterrupt):
            as_python.exit_with(run.verdict, error)

    def _ending(self, run: Run, error: BaseException | None) -> list[str]:
        if error is None or not run.explains:
            return []
        rest = (
            "" if self._arguments.save else " `--save FILE.html` keeps its traceback, the code and the logs."
        )
        return [f"The script ended with {type(error).__name__}.{rest}"]

    def _remedy(self, run: Run, error: BaseException | None) -> None:
        def show(progress: Progress | None) -> None:
            if self._stderr.isatty():
                line = progress_line(progress)[:79] if progress else ""
                print(f"\r\x1b[K{line}", end="", file=self._stderr, flush=True)

        def make_room() -> None:
            if self._winding_up and self._winding_up.finish():
                run.free_memory(error)

        run.report._on_progress = show
        with contextlib.suppress(KeyboardInterrupt):  # ends the search, and the report says so
            run.remedy(make_room)
        show(None)

    def _print_patch(self, run: Run) -> None:
        """As bytes, since a patch has the encoding and the line ends of its file."""
        for heading, content in run.patches():
            self._print("", heading)
            with contextlib.suppress(AttributeError, OSError, ValueError):
                self._stderr.buffer.write(content)
                self._stderr.buffer.flush()

    def _report_death(self, number: int) -> None:
        """In the watcher."""
        name = next((one.name for one in signal.Signals if one == number), f"signal {number}")
        recovered = journal.take(self._key, signal=name)
        record = recovered or new_record()
        with self._ranks.reporting(failed=name in _DEATHS, saving=self._arguments.save is not None):
            if recovered and name in _DEATHS:
                failure = record["failures"][0]
                failure["headline"] = TERMS.say(failure["headline"])
                record["notices"] = [
                    "This is what the script had journalled when it died, so no remedy could run."
                ]
                if self._ranks.is_first_with(_subject(record)):
                    self._print(*self._heading(record), *brief(record, TERMS, _MAX_LINES))
            else:
                record["status"], record["failures"] = "ok", []
                record["notices"] = [f"The script was ended by {name}; this is what it had journalled."]
            # After an uncaught KeyboardInterrupt, Python ends itself with SIGINT, and the report is saved already.
            if name != "SIGINT" and (recovered or not self._is_saved()):
                self._save(record)

    def _is_saved(self) -> bool:
        return self._arguments.save is not None and self._arguments.save.exists()

    def _heading(self, record: Record) -> list[str]:
        return [f"Rank {self._ranks.rank}:"] if self._ranks.rank is not None and record["failures"] else []

    def _save(self, record: Record) -> bool:
        try:
            if path := self._arguments.save:
                self._print(f"Saved {export.save(TERMS.reworded(record), path, self._arguments.force)}")
        except (OSError, ValueError) as error:
            self._print(f"The report was not saved: {error}")
            return False
        return True

    def _print(self, *lines: str) -> None:
        # In one write, so that ranks do not cut into each other's lines.
        with contextlib.suppress(OSError, ValueError):  # the script may have closed it
            self._stderr.write("".join(f"{line}\n" for line in lines))
            self._stderr.flush()


def _subject(record: Record) -> str:
    """The same for ranks that have nothing to add to each other."""
    said: Sequence[Failure | Finding] = record["failures"][:1] or record["findings"]
    return repr([(one["headline"], one["locations"][:1]) for one in said])


def _in_thread(
    run: Run, previous: Callable[[threading.ExceptHookArgs], object], failed: threading.ExceptHookArgs
) -> None:
    if failed.exc_value is not None and failed.thread and run.has_seen(failed.exc_value):
        words = f"{failed.exc_type.__name__} in thread {failed.thread.name}; the report follows at the end."
        print(words, file=sys.stderr)
    else:
        previous(failed)
