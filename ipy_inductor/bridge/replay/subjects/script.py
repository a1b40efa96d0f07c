"""A script, a module or a test, started again from its files. None of its objects is pickled."""

from __future__ import annotations

import contextlib
import dataclasses
import gc
import io
import os
import sys
import threading
import traceback
from collections.abc import Callable, Iterator, Mapping
from types import FrameType, ModuleType
from typing import Any

import torch

from ipy_inductor import user_code
from ipy_inductor.bridge.carry import Uncarried, functions
from ipy_inductor.bridge.recording import incidents
from ipy_inductor.bridge.recording.calls.kept_call import Arguments
from ipy_inductor.bridge.recording.kept_script import Restartable
from ipy_inductor.bridge.recording.statements import Statement
from ipy_inductor.bridge.replay.change import Change, Text
from ipy_inductor.bridge.replay.outcome import Outcome, Products, Symptom
from ipy_inductor.bridge.replay.variant import Variant
from ipy_inductor.diagnose import stages
from ipy_inductor.report.record import Replayed

from .afresh import Afresh
from .whole import Whole
from .whole_run import WholeRun
from .wrappers import Wrapper

_FIRST = "<ipython-input-workaround>"
_POLL_SECONDS = 0.1
_SAMPLE = 1 << 16  # elements of a parameter


@dataclasses.dataclass
class Script(Whole):
    program: Restartable
    catches: bool = False  # the script handles the failure itself, and would hide it

    @property
    def replayed(self) -> Replayed:
        return "script"

    def prepare(self, variant: Variant, outcome: Outcome, products: Products) -> None:
        super().prepare(variant, outcome, products)
        self.afresh = Afresh()
        self.has_run = False  # once, to its end

    def apply_change(self) -> None:
        self.afresh.forget()
        super().apply_change()
        self.files.swap_code()  # in libraries; the user's own files are read again

    def load(self, *, compiled: bool = False, wide: bool = False) -> ScriptRun:
        self.afresh.begin()
        # These hold the models of the last run.
        self.wrappers.made.clear()
        sys.modules["__main__"] = ModuleType("__main__")
        gc.collect()
        return ScriptRun(self, compiled=compiled, wide=wide)


class _Caught(BaseException):
    """Gets past the script's handlers."""


class ScriptRun(WholeRun):
    def __init__(self, subject: Script, *, compiled: bool, wide: bool) -> None:
        super().__init__(subject, [], compiled=compiled, wide=wide)
        self._script = subject
        self._globals: Mapping[str, Any] = {}
        self._locals: dict[str, Any] = {}  # of the user's functions around the last compiled call
        self._hidden: Exception | None = None

    def variables(self) -> Mapping[str, Any]:
        names = {**self._globals, **self._locals}
        return {name: value for name, value in names.items() if not name.startswith(("__", "@"))}

    def forward(self) -> None:
        try:
            with self._script.afresh.restoring_process():
                super().forward()
        finally:
            self._globals, self._locals = {}, {}  # the next run needs the room

    def execute(self) -> None:
        script, stdin = self._script, _NoInput()
        try:
            with self._to_its_end():
                sys.stdin = io.TextIOWrapper(io.BufferedReader(stdin))
                script.program.restart(dict(script.change.sources), self)
        except _Caught:
            pass
        except (Exception, SystemExit) as error:
            # What follows a loop may need all of its turns.
            if not (stdin.was_read or (self.was_cut and not _is_about_compiling(error))):
                self._unless_due_to_restart(error)
                raise
        script.has_run = True
        if stdin.was_read:
            raise Uncarried("it reads its standard input")
        if self._hidden:
            raise self._hidden

    @contextlib.contextmanager
    def _to_its_end(self) -> Iterator[None]:
        pid, threads, status = os.getpid(), set(threading.enumerate()), 1
        try:
            yield
            status = 0
        except SystemExit as ending:
            status = 1 if ending.code else 0
            if status:
                raise
        finally:
            if os.getpid() != pid:  # a fork of the script's must not go on with the job
                os._exit(status)
        for thread in set(threading.enumerate()) - threads:
            is_users = functions.is_users(type(thread)) or _runs_users_code(thread)
            while is_users and not thread.daemon and thread.is_alive() and not self.was_cut:
                thread.join(_POLL_SECONDS)

    def _unless_due_to_restart(self, error: BaseException) -> None:
        """A library may remember a run in a way that `Afresh` does not know. No change is to blame for that."""
        script = self._script
        if not script.has_run or self.calls or isinstance(error, Uncarried) or _is_about_compiling(error):
            return
        if not (script.change.code or script.change.sources) or self._fails_unchanged():
            raise Uncarried(f"it cannot run twice in one process ({Symptom.of(error).text})") from None

    def _fails_unchanged(self) -> bool:
        """Before its first compiled call, as the first run did not."""
        script, change = self._script, self._script.change
        script.change, script.has_run = Change(), False
        probe = script.load()
        try:
            with script.files.set_aside():
                probe.forward()
        except (Exception, SystemExit):
            return not probe.calls
        finally:
            script.change = change
        return False

    def _to_compare(self, variable: torch.Tensor) -> torch.Tensor:
        """Each run builds its own model, and there may be room for only one. Gradients are compared whole."""
        if type(variable) is not torch.nn.Parameter or variable.layout != torch.strided:
            return variable.detach()
        # An odd step does not keep to one column.
        return variable.detach().reshape(-1)[:: variable.numel() // _SAMPLE | 1].clone()

    def run_statement(self, run: Callable[[], None], statement: Statement | None = None) -> None:
        with self.statement(statement):
            run()

    def run_workaround(self) -> None:
        self._globals = names = vars(sys.modules["__main__"])
        code = Text(_FIRST, self._script.change.code)
        code.show_to_torch()
        exec(compile(code.text, code.path, "exec", dont_inherit=True), names)

    def _call(self, wrapper: Wrapper, given: Arguments) -> Any:
        frames = [
            frame for frame, _ in traceback.walk_stack(None) if user_code.is_user(frame.f_code.co_filename)
        ]
        self._locals = {name: value for frame in frames[::-1] for name, value in _own_names(frame).items()}
        del frames
        try:
            return super()._call(wrapper, given)
        except Exception as error:
            if not (self._script.catches and _is_about_compiling(error)):
                raise
            self._hidden = self._hidden or error  # this may be another thread
            raise _Caught from None


class _NoInput(io.RawIOBase):
    """The first run has used up what was typed or piped in."""

    was_read = False

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        self.was_read = True
        raise _Caught


def _own_names(frame: FrameType) -> dict[str, Any]:
    is_main = frame.f_code.co_name == "<module>" and frame.f_globals.get("__name__") == "__main__"
    return {} if is_main else dict(frame.f_locals)


def _runs_users_code(thread: threading.Thread) -> bool:
    """An executor's idle thread never ends before the process does."""
    target = getattr(thread, "_target", None)
    code = getattr(getattr(target, "func", target), "__code__", None)
    return code is not None and user_code.is_user(code.co_filename)


def _is_about_compiling(error: BaseException) -> bool:
    return stages.is_about_compiling(incidents.evidence_of(error, live=False))
