"""A notebook's cell, run from its source on copies of the names that it reads."""

from __future__ import annotations

import ast
import asyncio
import codeop
import contextlib
import dataclasses
import functools
import inspect
from collections.abc import Mapping
from types import CodeType
from typing import Any

from ipy_inductor.bridge.recording import incidents
from ipy_inductor.bridge.recording.calls.kept_call import Arguments
from ipy_inductor.bridge.recording.kept_cell import variables_of
from ipy_inductor.bridge.recording.statements import Statement
from ipy_inductor.bridge.replay.change import Text
from ipy_inductor.bridge.replay.packing import Loaded, Packed
from ipy_inductor.diagnose import stages
from ipy_inductor.report.record import Replayed

from .whole import Whole
from .whole_run import WholeRun
from .wrappers import Wrapper

_VALUE = "_"  # IPython's name for the value of the last expression


@dataclasses.dataclass
class Cell(Whole):
    packed: Packed
    source: Text
    prelude: str = ""  # to run before it, unless a workaround's cells do that
    catches: bool = False  # the cell handles the failure itself, and would hide it

    @property
    def replayed(self) -> Replayed:
        return "cell"

    def load(self, *, compiled: bool = False, wide: bool = False) -> CellRun:
        loaded = self.packed.load()
        self.files.swap_code()
        return CellRun(self, loaded, self._cells(), compiled=compiled, wide=wide)

    def _cells(self) -> list[Text]:
        change, path = self.change, self.source.path
        if change.cells:
            return list(change.cells)
        first = Text("<ipython-input-workaround>", f"{self.prelude}\n{change.code}\n{change.live}")
        return [first, Text(path, dict(change.sources).get(path, self.source.text))]


class _Caught(BaseException):
    """Takes its cause past the cell's handlers."""


class CellRun(WholeRun):
    def __init__(
        self, subject: Cell, loaded: Loaded, cells: list[Text], *, compiled: bool, wide: bool
    ) -> None:
        super().__init__(subject, loaded.tensors, compiled=compiled, wide=wide)
        self._cells, self._catches, self._module = cells, subject.catches, loaded.module
        self._namespace = vars(loaded.module)

    def variables(self) -> Mapping[str, Any]:
        value = {_VALUE: self._namespace[_VALUE]} if _VALUE in self._namespace else {}
        return {**variables_of(self._namespace), **value}

    def execute(self) -> None:
        if any(word in cell.text for cell in self._cells for word in ("get_ipython", "display")):
            from . import shell

            shell.attach(self._module)
        with contextlib.closing(asyncio.new_event_loop()) as loop:
            try:
                for cell in self._cells:
                    self._run_cell(cell, loop)
            except _Caught as caught:
                raise caught.args[0] from None
            except Exception as error:
                # What follows a loop may need all of its turns.
                if not self.was_cut or stages.is_about_compiling(incidents.evidence_of(error, live=False)):
                    raise

    def _run_cell(self, cell: Text, loop: asyncio.AbstractEventLoop) -> None:
        cell.show_to_torch()
        compiler: Any = codeop.Compile()  # it remembers `from __future__`
        compiler.flags |= ast.PyCF_ALLOW_TOP_LEVEL_AWAIT
        statements = ast.parse(cell.text, cell.path).body
        for statement in statements:
            is_value = statement is statements[-1] and cell is self._cells[-1]
            if is_value and isinstance(statement, ast.Expr):
                statement = ast.copy_location(
                    ast.Assign([ast.Name(_VALUE, ast.Store())], statement.value), statement
                )
            code = compiler(ast.fix_missing_locations(ast.Module([statement], [])), cell.path, "exec")
            with self.statement(Statement(cell.path, statement, functools.partial(self._run_again, code))):
                result = eval(code, self._namespace)
                if code.co_flags & inspect.CO_COROUTINE:
                    loop.run_until_complete(result)

    def _run_again(self, code: CodeType) -> None:
        result = eval(code, self._namespace)
        if code.co_flags & inspect.CO_COROUTINE:
            asyncio.run(result)

    def _call(self, wrapper: Wrapper, given: Arguments) -> Any:
        try:
            return super()._call(wrapper, given)
        except Exception as error:
            if self._catches and stages.is_about_compiling(incidents.evidence_of(error, live=False)):
                raise _Caught(error) from None
            raise
