"""A cell that a worker can run again. It holds the shell's own namespace, and so keeps nothing alive."""

from __future__ import annotations

import ast
import dataclasses
import linecache
import re
import traceback
from collections.abc import Iterable
from typing import Any

from ipy_inductor import user_code

_WORD = re.compile(r"[^\W\d]\w*")
# IPython's own. Its history holds every result of the session.
_SHELLS = re.compile(r"In|Out|get_ipython|exit|quit|open|_+|_i+|_i?\d+|_[iod]h|__\w+__")
_RUNS_A_FILE = re.compile(r"run_line_magic\(['\"]run['\"]")
_DEFINITIONS = (ast.FunctionDef, ast.AsyncFunctionDef, ast.ClassDef)


@dataclasses.dataclass(eq=False)
class KeptCell:
    path: str
    namespace: dict[str, Any]

    @classmethod
    def around(cls, error: BaseException) -> KeptCell | None:
        """The cell that an exception ended."""
        cells = user_code.cell_sources()
        for frame, _ in traceback.walk_tb(error.__traceback__):
            if frame.f_code.co_filename in cells and frame.f_code.co_name == "<module>":
                return cls.of(frame.f_code.co_filename, frame.f_globals)
        return None

    @classmethod
    def of(cls, path: str | None, namespace: dict[str, Any]) -> KeptCell | None:
        """None if it runs a file, which would be read again without its edits."""
        cell = cls(path or "", namespace)
        return cell if cell.text and not _RUNS_A_FILE.search(cell.text) else None

    @property
    def text(self) -> str:
        """As Python compiles it."""
        return "".join(linecache.getlines(self.path))

    def variables(self) -> dict[str, Any]:
        return variables_of(self.namespace)

    def read_by(self, texts: Iterable[str]) -> frozenset[str]:
        """The variables that these cells may read, when they run in order.

        Any word counts, since a magic's argument is a string, unless a statement has surely bound it before.
        """
        read, bound = set[str](), set[str]()
        for text in texts:
            for statement in ast.parse(text).body:
                targets = _surely_bound_by(statement)
                is_assignment = isinstance(statement, ast.Assign) and targets
                words = words_in(ast.unparse(statement.value if is_assignment else statement))  # type: ignore[attr-defined]
                read |= words - bound - (set() if is_assignment else targets)
                bound |= targets
        return frozenset(read & self.variables().keys())

    def wrapped_in_place(self) -> list[str]:
        """The names to which its last run did `model = torch.compile(model)`."""
        names = sorted(self.read_by([self.text]) & self.bound())
        return [name for name in names if type(self.namespace[name]).__name__ == "OptimizedModule"]

    def undoing_wrappers(self) -> list[str]:
        """Statements that take that back. Compiled a second time, a model would turn into a bare function."""
        return [f'{name} = getattr({name}, "_orig_mod", {name})' for name in self.wrapped_in_place()]

    def bound(self) -> set[str]:
        """The names that it may bind. After a restart they do not exist before it."""
        statements = ast.parse(self.text).body
        plain = (one for one in statements if not isinstance(one, _DEFINITIONS))
        names = (node for statement in plain for node in ast.walk(statement) if isinstance(node, ast.Name))
        stored = {name.id for name in names if isinstance(name.ctx, ast.Store)}
        return stored.union(*map(_surely_bound_by, statements))


def variables_of(namespace: dict[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in list(namespace.items()) if not _SHELLS.fullmatch(name)}


def words_in(text: str) -> set[str]:
    return set(_WORD.findall(text))


def _surely_bound_by(statement: ast.stmt) -> set[str]:
    if isinstance(statement, _DEFINITIONS):
        bases = words_in(" ".join(map(ast.unparse, getattr(statement, "bases", ()))))
        return {statement.name} - bases
    if isinstance(statement, (ast.Import, ast.ImportFrom)):
        return {(alias.asname or alias.name).partition(".")[0] for alias in statement.names}
    if isinstance(statement, ast.Assign):
        parts = [one for target in statement.targets for one in getattr(target, "elts", [target])]
        if all(isinstance(one, ast.Name) for one in parts):
            return {one.id for one in parts}
    return set()
