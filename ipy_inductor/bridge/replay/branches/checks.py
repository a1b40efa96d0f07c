"""A branch that raises, as a check that stays in the graph."""

from __future__ import annotations

import ast
import linecache
from collections.abc import Iterator

import torch

from ipy_inductor import user_code

from . import syntax
from .afterwards import rest_after
from .branch import Branch
from .choice import Choice
from .conditions import Condition, Limit, negation_of
from .definitions import Definitions
from .draft import Difference, Draft
from .operators import is_integer
from .scenarios import Scenarios
from .scope import Scope
from .syntax import Unsound
from .tracing import mark

# A bare `_assert_async` is a C++ `throw` that may land in an OpenMP loop, and on CUDA it ends the context. In a side of
# `torch.cond` it has a kernel to itself. The outer one never fails: it keeps the `cond` from being dropped as unused.
_CHECK = """\
{ok} = {condition}.cpu()

def {fail}():
    torch._assert_async({ok}, {message!r})
    return {ok}.clone()

# Inside `torch.cond`, a failed check raises and does not end the process.
torch._assert_async(torch.cond({ok}, lambda: {ok}.clone(), {fail}), {message!r})"""


def raising_side(branch: Branch) -> int | None:
    return next(
        (index for index, side in enumerate(branch.sides) if side and isinstance(side[-1], ast.Raise)), None
    )


def as_check(
    scope: Scope, branch: Branch, condition: Condition, definitions: Definitions, index: int
) -> Draft:
    """It stands for the side that raises, and not for the other."""
    *skipped, raised = branch.sides[index]
    assert isinstance(raised, ast.Raise)
    if raised.exc is None or syntax.holds(skipped, ast.Return, ast.Continue, ast.Break, ast.Yield):
        raise Unsound("it does not always raise an exception of its own")
    differences = {Difference.SKIPPED} if any(map(_may_have_effects, skipped)) else set()
    differences.update(_for_handlers(scope, raised.exc))
    choice = Choice(scope, branch, condition, definitions, ([], []), [], set())
    if choice.today.has_python_effects:
        raise Unsound("the condition has effects")
    differences.update(_for_what_follows(choice, index))
    failed = condition.as_tensor
    code = _CHECK.format(
        ok=scope.names.fresh("ok"),
        fail=scope.names.fresh("fail"),
        condition=syntax.operand(syntax.expression(failed if index else negation_of(failed))),
        message=_message(raised.exc, branch.test),
    )
    limits = Scenarios(choice, set()).limits() if condition.first != condition.code else []
    return Draft("check", code, frozenset(differences), tuple(Limit(one.holds) for one in limits))


def _may_have_effects(statement: ast.stmt) -> bool:
    """Putting the message together has none."""
    if not isinstance(statement, ast.Assign) or not all(
        isinstance(one, ast.Name) for one in statement.targets
    ):
        return True
    return (
        not isinstance(statement.value, (ast.Constant, ast.JoinedStr))
        or "." in syntax.assigned([statement])[0]
    )


def _for_what_follows(choice: Choice, index: int) -> Iterator[Difference]:
    """Inductor may run later operators before the check."""
    after = [*choice.branch.sides[1 - index], *choice.branch.after]
    rest = rest_after(choice.scope, f"{choice.setup}\n{mark('test')}", after)
    part = rest.trace["after"] if rest else None
    operators = part.operators if part else []
    if any(is_integer(fake) for fake, _ in choice.today.inputs):
        returned = list(part.values.values()) if rest and part and rest.is_whole else [None]
        is_used_up = all(isinstance(one, torch.Tensor) and one.is_floating_point() for one in returned)
        may_be_an_index = not is_used_up or any(one.can_abort for one in operators)
    else:
        casts = [one for one in operators if one.name == "_to_copy" and one.inputs[0].is_floating_point()]
        may_be_an_index = any(is_integer(one.results[0]) for one in casts) and any(
            one.can_abort for one in operators
        )
    if may_be_an_index:
        raise Unsound("the check may protect an index, and a bad one would end the process")
    if part and part.writes:
        yield Difference.WRITES


def _for_handlers(scope: Scope, exception: ast.expr) -> Iterator[Difference]:
    """The check raises a RuntimeError, and from the graph as a whole."""
    name = ast.unparse(exception.func if isinstance(exception, ast.Call) else exception).rpartition(".")[2]
    if _handlers(scope.function, scope.frame.f_lineno):
        raise Unsound("the function may catch it")
    for frame in scope.callers():
        path = frame.f_code.co_filename
        if user_code.is_runtime(path) or not (user_code.is_user(path) or path in dict(scope.compiled)):
            continue
        try:
            handlers = _handlers(ast.parse("".join(linecache.getlines(path))), frame.f_lineno)
        except SyntaxError:
            continue
        if name != "RuntimeError" and any(name in ast.unparse(one.type) for one in handlers if one.type):
            raise Unsound("a caller waits for just that exception")
        if handlers and (path, frame.f_code.co_name) in scope.compiled:
            yield Difference.HANDLER


def _handlers(tree: ast.AST, line: int) -> list[ast.ExceptHandler]:
    tries = [one for one in ast.walk(tree) if isinstance(one, ast.Try)]
    return [
        handler
        for one in tries
        if one.lineno <= line <= (one.body[-1].end_lineno or 0)
        for handler in one.handlers
    ]


def _message(exception: ast.expr, test: ast.expr) -> str:
    """A literal, since values are not known when it is traced. Inductor puts it into C++ as it is."""
    given = exception.args[0] if isinstance(exception, ast.Call) and exception.args else None
    match given:
        case ast.BinOp(left=text) | ast.Call(func=ast.Attribute(value=text, attr="format")):
            given = text
    parts = given.values if isinstance(given, ast.JoinedStr) else [given]
    words = "".join(str(one.value) if isinstance(one, ast.Constant) else "..." for one in parts)
    words = f"stopped by `{ast.unparse(test)}`" if words == "..." else words
    return " ".join(words.replace("\\", "/").replace('"', "'").split())
