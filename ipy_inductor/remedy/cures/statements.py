"""Cures that put one statement before the line that failed."""

from __future__ import annotations

import re
from collections.abc import Iterator
from typing import Any

import libcst as cst

from ipy_inductor.remedy.plans import Cure

from .example import Example
from .situation import Situation
from .source_file import SourceFile

_GUARD = re.compile(r"(Eq|Ne)\((.+?), (\w+)\)|(.+?) ([<>]=?) (.+)")
_OPPOSITE = {"<": ">=", "<=": ">", ">": "<=", ">=": "<"}


def check_size(situation: Situation) -> Iterator[Cure]:
    """An operator asks about a size that depends on data. A branch of the user's is not settled in this way."""
    guard = _GUARD.fullmatch(situation.names.get("expression", ""))
    where = situation.line(own=True)  # the symbols are spelled in that function's variables
    if not (guard and where) or (statement := _statement_at(*where)) is None:
        return
    file = where[0]
    if len(file.nodes(cst.IfExp, statement)) + len(file.nodes(cst.BooleanOperation, statement)):
        return
    if guard[1]:  # never `==`, which would hold for one size only
        conditions = [f"{guard[2]} != {guard[3]}"]
    else:
        conditions = [f"{guard[4]} {sign} {guard[6]}" for sign in (guard[5], _OPPOSITE[guard[5]])]
    for condition in conditions:
        if set(re.findall(r"[A-Za-z_]\w*", condition)) <= situation.outcome.symbols.keys():
            spelled = re.sub(r"[A-Za-z_]\w*", lambda name: situation.outcome.symbols[name[0]], condition)
            text = _before(file, statement, f"torch._check({spelled})")
            yield situation.edit(
                f"State that `{spelled}`", f"The call raises unless `{spelled}`.", file, text
            )


def copy_before_writing(situation: Situation) -> Iterator[Cure]:
    for file, line in dict.fromkeys(filter(None, (situation.line(own=True), situation.line()))):
        yield from _copying(situation, file, line)


def _copying(situation: Situation, file: SourceFile, line: int) -> Iterator[Cure]:
    function = next((one for one in file.nodes(cst.FunctionDef) if line in file.lines(one)), None)
    for statement in file.nodes(cst.SimpleStatementLine, function) if function else ():
        written = re.match(r"(\w+)(?:\[.*\] *[-+*/]?=(?!=)| *[-+*/]=|\.\w+_\()", file.code(statement.body[0]))
        if written and file.lines(statement).start >= line:
            text = _before(file, statement, f"{written[1]} = {written[1]}.clone()")
            yield situation.edit(
                f"Copy `{written[1]}` before writing to it", "It costs one copy.", file, text
            )


def _statement_at(file: SourceFile, line: int) -> cst.SimpleStatementLine | None:
    return next((one for one in file.nodes(cst.SimpleStatementLine) if line in file.lines(one)), None)


def _before(file: SourceFile, statement: cst.SimpleStatementLine, code: str) -> str:
    (new,) = file.statements(code)
    pair = [new.with_changes(leading_lines=statement.leading_lines), statement.with_changes(leading_lines=())]
    return file.replaced({statement: pair})


_SIZE: dict[str, Any] = {"names": {"expression": "Eq(u0, 0)"}, "symbols": {"u0": "x.shape[0]"}}
EXAMPLES = (
    Example(
        check_size,
        "def f(x):\n    return x.max()  # <-",
        "torch._check(x.shape[0] != 0)\n    return",
        **_SIZE,
    ),
    Example(check_size, "def f(x):\n    if len(x) == 0:  # <-\n        x = -x", None, **_SIZE),
    Example(check_size, "def f(x):\n    return x if len(x) else -x  # <-", None, **_SIZE),
    Example(copy_before_writing, "def f(x):\n    y = x.exp()  # <-\n    y += 1", "y = y.clone()\n    y += 1"),
    Example(copy_before_writing, "def f(x):\n    x += 1\n    return x.exp()  # <-", None),
)
