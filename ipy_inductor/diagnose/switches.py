"""From a line in a library back to the argument or attribute of the user's that led there.

A switch is named only if a condition around the line tests it, and the user's value is one that passes the test.
"""

from __future__ import annotations

import ast
import itertools
import operator
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

from ipy_inductor import user_code

from . import syntax, written
from .evidence import Place

_COMPARISONS: dict[type[ast.cmpop], Callable[[Any, Any], Any]] = {
    ast.Is: operator.is_,
    ast.IsNot: operator.is_not,
    ast.Eq: operator.eq,
    ast.NotEq: operator.ne,
    ast.Lt: operator.lt,
    ast.LtE: operator.le,
    ast.Gt: operator.gt,
    ast.GtE: operator.ge,
    ast.In: lambda item, items: item in items,
    ast.NotIn: lambda item, items: item not in items,
}


class Switch(NamedTuple):
    name: str
    value: str | None  # as the user wrote it; None if their call leaves it out
    place: Place  # where they set it, or the call that leaves it out
    condition: str  # the library's


class _Given(NamedTuple):
    name: str
    value: ast.expr
    place: Place
    is_default: bool = False


class _Test(NamedTuple):
    """One operand of a condition, which compares `subject` with a constant or takes its truth."""

    subject: ast.expr
    node: ast.expr
    outcome: bool


def is_library(place: Place) -> bool:
    """Code that models are made of and the user cannot edit: an installed package's, or torch's layers."""
    file = place[0].replace("\\", "/")
    is_layer = "/torch/nn/modules/" in file and not file.endswith("/module.py")
    return is_layer or not (user_code.is_user(place[0]) or user_code.is_runtime(place[0]))


def behind(line: Place, stack: Sequence[Place]) -> Switch | None:
    """`stack` leads from the user's code to the failure. `line` is on it, or ran earlier in the same call."""
    path = _path_to(line, stack)
    for depth in reversed(range(len(path))):
        if not is_library(path[depth]):
            break
        for condition, outcome in _conditions(path[depth]):
            for test in _tests(condition, outcome):
                for given in (*_given(test.subject, path[: depth + 1], stack), *_named_choice(test, stack)):
                    # Far from the line, most conditions test some default.
                    if _passes(test, given.value) and (depth == len(path) - 1 or not given.is_default):
                        value = None if given.is_default else ast.unparse(given.value)
                        text = ast.unparse(condition if outcome else ast.UnaryOp(ast.Not(), condition))
                        return Switch(given.name, value, given.place, text)
    return None


def _path_to(line: Place, stack: Sequence[Place]) -> list[Place]:
    """Without the frames that only pass a call on."""
    path = [place for place in stack if user_code.is_user(place[0]) or is_library(place)]
    for depth in reversed(range(len(path))):
        file, _, name = path[depth]
        function = syntax.function_at(path[depth])
        if function and file == line[0] and function is syntax.function_at(line):
            return [*path[:depth], line]
        for node in ast.walk(function) if function else ():
            if isinstance(node, ast.Call) and syntax.last_name(node.func) == line[2]:
                return [*path[:depth], (file, node.lineno, name), line]
    return [line]


def _conditions(place: Place) -> list[tuple[ast.expr, bool]]:
    """What must have come out so for the line to run, innermost first."""
    found: list[tuple[ast.expr, bool]] = []
    chain = syntax.statements(place)
    for outer, inner in itertools.pairwise(chain):
        if isinstance(outer, (ast.FunctionDef, ast.ClassDef)):
            found.clear()
        block = getattr(outer, "body", [])
        if isinstance(outer, ast.If):
            found.append((outer.test, inner in block))
        for earlier in block[: block.index(inner)] if inner in block else ():
            if isinstance(earlier, ast.If) and isinstance(earlier.body[-1], ast.Return):
                found.append((earlier.test, False))
    if chain and isinstance(last := chain[-1], ast.If) and isinstance(last.test, ast.BoolOp):
        # The last operand is reached only if those before it have not settled the matter.
        found += [(operand, isinstance(last.test.op, ast.And)) for operand in last.test.values[:-1]]
    return found[::-1]


def _tests(node: ast.expr, outcome: bool) -> Iterator[_Test]:
    match node:
        case ast.BoolOp(values=operands):
            for operand in operands:
                yield from _tests(operand, outcome)
        case ast.UnaryOp(ast.Not(), operand):
            yield from _tests(operand, not outcome)
        case ast.Compare(ast.Constant(), [_], [subject]) | ast.Compare(subject, [_], [_]):
            yield _Test(subject, node, outcome)
        case ast.Name() | ast.Attribute():
            yield _Test(node, node, outcome)


def _passes(test: _Test, given: ast.expr) -> bool:
    try:
        value = ast.literal_eval(given)
        if isinstance(test.node, ast.Compare):
            sides = (test.node.left, test.node.comparators[0])
            operands = [value if side is test.subject else ast.literal_eval(side) for side in sides]
            value = _COMPARISONS[type(test.node.ops[0])](*operands)
    except (ValueError, TypeError):
        return False
    return bool(value) == test.outcome


def _given(subject: ast.expr, path: Sequence[Place], stack: Sequence[Place]) -> Iterator[_Given]:
    """What the user may have given for an expression in the last function of `path`."""
    if isinstance(subject, ast.Attribute) and subject.attr != "training":
        if ast.unparse(subject.value) in ("self", "self.config", "config"):
            for setting in written.settings_of(subject.attr, stack):
                yield _Given(subject.attr, setting.value, setting.place)
    elif isinstance(subject, ast.Name) and len(path) > 1:
        function = syntax.function_at(path[-1])
        if function and not _is_rebound(subject.id, function, path[-1][1]):
            yield from _argument(subject.id, function, path[:-1], stack)


def _named_choice(test: _Test, stack: Sequence[Place]) -> Iterator[_Given]:
    """A string that the test asks for, given under the same name, needs no path: it may come through any config."""
    has_string = any(
        isinstance(one, ast.Constant) and isinstance(one.value, str) for one in ast.walk(test.node)
    )
    asks_for_it = isinstance(test.node, ast.Compare) and isinstance(test.node.ops[0], (ast.Eq, ast.In))
    if has_string and asks_for_it and test.outcome and (name := syntax.last_name(test.subject)):
        yield from (_Given(name, one.value, one.place) for one in written.settings_of(name, stack))


def _is_rebound(name: str, function: ast.FunctionDef, line: int) -> bool:
    stores = (
        one for one in ast.walk(function) if isinstance(one, ast.Name) and isinstance(one.ctx, ast.Store)
    )
    return any(one.id == name and one.lineno < line for one in stores)


def _argument(
    name: str, function: ast.FunctionDef, callers: Sequence[Place], stack: Sequence[Place]
) -> Iterator[_Given]:
    signature, caller = function.args, callers[-1]
    positional = [one.arg for one in (*signature.posonlyargs, *signature.args) if one.arg != "self"]
    defaults: dict[str, ast.expr | None] = {
        **dict(zip(reversed(positional), reversed(signature.defaults), strict=False)),
        **{one.arg: value for one, value in zip(signature.kwonlyargs, signature.kw_defaults, strict=True)},
    }
    calls = syntax.calls_at(caller)
    calls = [call for call in calls if syntax.last_name(call.func) == function.name] or calls
    passed = [one.value for call in calls for one in call.keywords if one.arg == name]
    if not passed and name in positional:
        index = positional.index(name)
        passed = [call.args[index] for call in calls if index < len(call.args)]
    is_unpacked = any(
        isinstance(one, ast.Starred) or (isinstance(one, ast.keyword) and one.arg is None)
        for call in calls
        for one in (*call.args, *call.keywords)
    )
    if not user_code.is_user(caller[0]):
        if len(passed) == 1:
            yield from _given(passed[0], callers, stack)
        elif is_unpacked and not passed and len(callers) > 1:  # as a decorator's wrapper does
            yield from _argument(name, function, callers[:-1], stack)
    elif len(passed) == 1:
        yield _Given(name, passed[0], caller)
    elif calls and not (passed or is_unpacked) and (default := defaults.get(name)):
        yield _Given(name, default, caller, is_default=True)
