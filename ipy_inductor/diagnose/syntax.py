"""Read the code at a place, to name things as their author wrote them."""

from __future__ import annotations

import ast
import functools
import warnings
from collections.abc import Iterator

from ipy_inductor import user_code

from .evidence import Place

_MAX_QUOTE = 70
_Function = (ast.FunctionDef, ast.AsyncFunctionDef)


def statement(place: Place) -> str:
    """A simple statement whole, and a compound one up to its colon."""
    nodes = _on_line(place)
    return _quote(nodes[0]).rstrip(":") if len(nodes) == 1 else ""


def callee(place: Place, end_column: int | None) -> str:
    """What the call that ends at this column calls. With no column, only if the statement has one call."""
    node = _statement(place)
    calls = [one for one in _own_nodes(node) if isinstance(one, ast.Call)] if node else []
    if end_column is not None:
        calls = [call for call in calls if call.end_col_offset == end_column]
    return _quote(calls[0].func) if len(calls) == 1 else ""


def condition(place: Place) -> str:
    tests = _tests(place)
    return _quote(tests[0]) if len(tests) == 1 else ""


def has_condition(place: Place) -> bool:
    return bool(_tests(place))


def is_while(place: Place) -> bool:
    return any(isinstance(node, ast.While) for node in _on_line(place))


def _tests(place: Place) -> list[ast.expr]:
    branches = (ast.If, ast.While, ast.Assert, ast.IfExp)
    return [one.test for holder in _on_line(place) for one in _own_nodes(holder) if isinstance(one, branches)]


def _on_line(place: Place) -> list[ast.stmt]:
    """More than one statement only in a line such as `if a: b`."""
    found = statements(place)
    return [one for one in found[:-1] if one.lineno == place[1] and not isinstance(one, _Function)] + found[
        -1:
    ]


def text(place: Place) -> str:
    """Of the statement, however long, and of a compound one up to its colon."""
    node = _statement(place)
    return ast.unparse(node).partition("\n")[0] if node else ""


def last_name(node: ast.expr) -> str:
    """Of `a.b.c`, "c"."""
    return node.attr if isinstance(node, ast.Attribute) else node.id if isinstance(node, ast.Name) else ""


def function_at(place: Place) -> ast.FunctionDef | None:
    return next((one for one in reversed(statements(place)) if isinstance(one, ast.FunctionDef)), None)


def place_at(file: str, line: int) -> Place:
    function = function_at((file, line, ""))
    return file, line, function.name if function else "<module>"


def uses_of(dotted_name: str, function: Place) -> list[Place]:
    defined = function_at(function)
    nodes = (one for one in ast.walk(defined) if isinstance(one, ast.Attribute)) if defined else ()
    return sorted((function[0], one.lineno, function[2]) for one in nodes if ast.unparse(one) == dotted_name)


def calls_at(place: Place) -> list[ast.Call]:
    return [one for holder in _on_line(place) for one in _own_nodes(holder) if isinstance(one, ast.Call)]


def lines_calling(place: Place, attribute: str) -> range:
    """Those of the statement, if it calls an attribute of that name."""
    node = _statement(place)
    is_called = any(last_name(call.func) == attribute for call in calls_at(place))
    return _lines(node) if node and is_called else range(0)


def discards_compile(place: Place) -> bool:
    match _statement(place):
        case ast.Expr(ast.Call(function, [_, *_])):
            return ast.unparse(function) == "torch.compile"
    return False


def variables_at(place: Place) -> list[ast.expr]:
    """The names and dotted names in the statement and, for a `raise`, in the condition that led to it."""
    chain = statements(place)
    holders = chain[-2:] if chain and isinstance(chain[-1], ast.Raise) else _on_line(place)
    nodes = (one for holder in holders for one in _own_nodes(holder))
    return [
        one for one in nodes if isinstance(one, (ast.Name, ast.Attribute)) and isinstance(one.ctx, ast.Load)
    ]


def failed_check(place: Place) -> str:
    """The assert, or the condition that led to the raise: many have no message."""
    *outer, node = [None, *statements(place)]
    if isinstance(node, ast.Assert):
        return f"assert {ast.unparse(node.test)}"
    if isinstance(node, ast.Raise) and isinstance(guard := outer[-1], ast.If) and guard.body[0] is node:
        return f"if {ast.unparse(guard.test)}"
    return text(place)


def loops_around(place: Place) -> list[tuple[Place, range]]:
    """Each loop's first line and all its lines, outermost first."""
    file, line, function = place
    found: list[tuple[Place, range]] = []
    for node in statements(place):
        if isinstance(node, _Function):
            found.clear()
        repeats = (ast.For, ast.While, ast.ListComp, ast.GeneratorExp)
        loop = next(
            (one for one in _own_nodes(node) if isinstance(one, repeats) and line in _lines(one)), None
        )
        if loop:
            found.append(((file, loop.lineno, function), _lines(loop)))
    return found


def result_of(function: Place) -> Place:
    """The line of a function's `return`, if it has just one."""
    file, line, name = function
    defined = (node for node in statements(function) if isinstance(node, _Function) and node.name == name)
    returns = [one for node in defined for one in ast.walk(node) if isinstance(one, ast.Return)]
    return file, returns[0].lineno if len(returns) == 1 else line, name


def shows_a_write(place: Place) -> bool:
    node = _statement(place)
    return node is not None and any(map(_looks_like_a_write, _own_nodes(node)))


def writes_before(place: Place) -> list[Place]:
    """The earlier statements of this function or cell that look like in-place writes, the latest first."""
    file, line, function = place
    scopes = [tree(file), *(node for node in statements(place) if isinstance(node, _Function))]
    pending, found = list(scopes[-1].body), []
    while pending:
        node = pending.pop()
        if node.lineno < line and not isinstance(node, (*_Function, ast.ClassDef)):
            pending += [child for child in ast.iter_child_nodes(node) if isinstance(child, ast.stmt)]
            found += [node.lineno] if any(map(_looks_like_a_write, _own_nodes(node))) else []
    return [(file, number, function) for number in sorted(found, reverse=True)]


def _looks_like_a_write(node: ast.AST) -> bool:
    if isinstance(node, ast.Call) and isinstance(node.func, ast.Attribute):
        name = node.func.attr
        # An optimizer's step writes the parameters.
        return name == "step" or (name.endswith("_") and not name.endswith(("__", "requires_grad_")))
    return isinstance(node, ast.AugAssign) or (
        isinstance(node, ast.Subscript) and isinstance(node.ctx, ast.Store)
    )


def _statement(place: Place) -> ast.stmt | None:
    return next(reversed(statements(place)), None)


def statements(place: Place) -> list[ast.stmt]:
    """Those that hold the line, outermost first."""
    file, line, _ = place
    found: list[ast.stmt] = []
    pending: list[ast.AST] = [tree(file)]
    while pending:
        for child in ast.iter_child_nodes(pending.pop()):
            if isinstance(child, ast.stmt) and line in _lines(child):
                found.append(child)
                pending = [child]
                break
            if isinstance(child, (ast.ExceptHandler, ast.match_case)):
                pending.append(child)
    return found


def _own_nodes(node: ast.AST) -> Iterator[ast.AST]:
    """Without the statements nested in it."""
    pending = [node]
    while pending:
        yield (current := pending.pop())
        pending += [child for child in ast.iter_child_nodes(current) if not isinstance(child, ast.stmt)]


def _lines(node: ast.stmt | ast.expr) -> range:
    first = min(one.lineno for one in (node, *getattr(node, "decorator_list", ())))
    return range(first, (node.end_lineno or node.lineno) + 1)


def _quote(node: ast.AST) -> str:
    try:
        text = ast.unparse(node).partition("\n")[0]
    except RecursionError:
        return ""
    return text if len(text) <= _MAX_QUOTE and "..." not in text and "`" not in text else ""


def tree(file: str) -> ast.Module:
    return _parse("\n".join(user_code.compiled_lines(file)))


@functools.lru_cache(maxsize=8)
def _parse(text: str) -> ast.Module:
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # Python gave them when it compiled the code
            return ast.parse(text)
    except (SyntaxError, ValueError, RecursionError):
        return ast.Module([], [])
