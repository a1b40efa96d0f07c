"""The ways to write one branch without a Python `if`."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

import libcst as cst

from ipy_inductor.remedy.cures.source_file import SourceFile

from . import purity
from .cond import as_functions, without_aliases
from .conditions import negation_of
from .sides import (
    RETURN,
    Assignment,
    argument_code,
    assignments_in,
    else_of,
    lines_of,
    paired,
    small_statements,
    split_off_temporaries,
    statements_after,
    unused_name,
    with_branch_replaced,
)

Branch = cst.If | cst.IfExp | cst.Assert

_Chooser = Callable[[str, str, str], str]  # code for a choice, from a condition and two values

_WHERE = ("Write the branch with `torch.where`", "Both sides of the branch are computed.")
_COND = ("Write the branch with `torch.cond`", "Nothing is fused across the branch.")
_ASSERT = (
    "Write the check as an assert that can be traced",
    "A failed check raises a RuntimeError with a fixed message; on CUDA it is a device-side assert.",
)


class Form(NamedTuple):
    title: str
    cost: str
    rewrite: Callable[[str], str]  # from the code of a condition to the file's new text


def forms_of(file: SourceFile, branch: Branch) -> Iterator[Form]:
    if isinstance(branch, cst.IfExp):
        yield from _of_expression(file, branch)
    elif file.enclosing(branch, cst.Try) and _raises(branch):
        return  # the handler may be waiting for just that exception
    elif isinstance(branch, cst.Assert):
        message = _message(branch.msg, "an assertion failed")
        yield Form(
            *_ASSERT,
            lambda c: file.replaced(
                {branch: cst.Expr(cst.parse_expression(f"torch._assert_async({c}, {message})"))}
            ),
        )
    elif _raises(branch):
        yield _of_raise(file, branch)
    else:
        yield from _of_statement(file, branch)


def _of_expression(file: SourceFile, branch: cst.IfExp) -> Iterator[Form]:
    sides = (argument_code(file, branch.body), argument_code(file, branch.orelse))
    for words, choose in _choosers(file.code(branch.test), sides):

        def rewrite(condition: str, choose: _Chooser = choose) -> str:
            return file.replaced({branch: cst.parse_expression(choose(condition, *sides))})

        yield Form(*words, rewrite)


def _choosers(test: str, values: Sequence[str]) -> Iterator[tuple[tuple[str, str], _Chooser]]:
    if purity.can_always_run(test, values):
        yield _WHERE, _where
    yield (
        _COND,
        lambda c, one, other: (
            f"torch.cond({c}, lambda: {without_aliases(one)}, lambda: {without_aliases(other)})"
        ),
    )


def _where(condition: str, if_true: str, if_false: str) -> str:
    sides = purity.guarded(if_true, condition, taken=True), purity.guarded(if_false, condition, taken=False)
    return f"torch.where({condition}, {', '.join(sides)})"


def _raises(branch: cst.If | cst.Assert) -> bool:
    return isinstance(branch, cst.Assert) or [
        type(one) for one in small_statements(branch.body.body) or ()
    ] == [cst.Raise]


def _of_raise(file: SourceFile, branch: cst.If) -> Form:
    (raised,) = file.nodes(cst.Raise, branch.body)
    arguments = raised.exc.args if isinstance(raised.exc, cst.Call) else ()
    message = _message(arguments[0].value if arguments else None, "a check failed")

    def rewrite(condition: str) -> str:
        check = file.statements(f"torch._assert_async({negation_of(condition)}, {message})")
        return with_branch_replaced(file, branch, [*check, *else_of(branch)], comments_from=[branch.body])

    return Form(*_ASSERT, rewrite)


def _message(given: cst.BaseExpression | None, default: str) -> str:
    """A literal, since values are not known when it is traced."""
    if isinstance(given, cst.SimpleString):
        return given.value
    parts = given.parts if isinstance(given, cst.FormattedString) else ()
    text = "".join(part.value if isinstance(part, cst.FormattedStringText) else "..." for part in parts)
    return '"{}"'.format(re.sub(r'["\\\n]', "", text) or default)


def _of_statement(file: SourceFile, branch: cst.If) -> Iterator[Form]:
    following = statements_after(file, branch)
    sides = (lines_of(branch.body), [*else_of(branch), *following])
    old = [branch, *following]
    steps = [assignments_in(file, side) for side in sides]
    temporaries = [split_off_temporaries(file, branch, following, one) for one in steps]
    if assignments := paired(*steps):
        values = [value for one in assignments for value in one[1:]] + [
            value for one in temporaries for _, value in one
        ]
        choosers = list(_choosers(file.code(branch.test), values))
        is_single = len(assignments) == 1 and not any(temporaries)
        for words, choose in choosers if is_single else choosers[:-1]:

            def rewrite(condition: str, choose: _Chooser = choose) -> str:
                new = _assigning(file, assignments, temporaries, condition, choose)
                return with_branch_replaced(file, branch, new, old, following)

            yield Form(*words, rewrite)
        if is_single:
            return
    if functions := as_functions(file, branch, sides):
        yield Form(*_COND, lambda c: with_branch_replaced(file, branch, functions(c), removed=following))


def _assigning(
    file: SourceFile,
    assignments: list[Assignment],
    temporaries: list[list[tuple[str, str]]],
    condition: str,
    choose: _Chooser,
) -> list[cst.BaseStatement]:
    lines = []
    # It is named if it is used more than once, since an assignment may change what it reads.
    if len(assignments) > 1 or any(temporaries) or choose("_c_", *assignments[0][1:]).count("_c_") > 1:
        name = unused_name(file, "taken")
        lines, condition = [f"{name} = {condition}"], name
    for taken, side in zip((True, False), temporaries, strict=True):
        lines += [f"{target} = {purity.guarded(value, condition, taken=taken)}" for target, value in side]
    for target, if_true, if_false in assignments:
        lines.append(f"{target}{'' if target == RETURN else ' ='} {choose(condition, if_true, if_false)}")
    return file.statements("\n".join(lines))
