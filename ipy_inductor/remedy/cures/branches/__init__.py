"""Cures for a Python branch on a tensor's value: `torch.where`, `torch.cond`, or an assert that can be traced."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterator

import libcst as cst

from ipy_inductor.remedy.cures.situation import Situation
from ipy_inductor.remedy.cures.source_file import Replacement, SourceFile
from ipy_inductor.remedy.plans import Cure

from .conditions import tensor_condition
from .forms import Branch, Form, forms_of


def without_branch(situation: Situation) -> Iterator[Cure]:
    if (where := situation.line()) is None:
        return
    file, line = where
    branches: list[Branch] = [*file.nodes(cst.If), *file.nodes(cst.IfExp), *file.nodes(cst.Assert)]
    # Whether the condition is a Python number or NumPy's. One that is read with `item` may be either.
    kinds = (
        [False]
        if "with TensorVariable" in situation.text
        else [True]
        if "jump with" in situation.text
        else [False, True]
    )
    for branch in [one for one in branches if line in file.lines(one.test)][::-1]:
        if isinstance(branch.test, cst.BooleanOperation):
            yield from _split(situation, file, branch, branch.test)
        else:
            forms = list(forms_of(file, branch))
            yield from (
                _cure(situation, file, branch, form, is_python) for is_python in kinds for form in forms
            )


def _cure(situation: Situation, file: SourceFile, branch: Branch, form: Form, is_python: bool) -> Cure:
    return situation.edit(
        form.title, form.cost, file, form.rewrite(tensor_condition(file, branch.test, is_python))
    )


def _split(
    situation: Situation, file: SourceFile, branch: Branch, test: cst.BooleanOperation
) -> Iterator[Cure]:
    """`and` and `or` as two branches, since only one operand may be on data, and the first may protect the second."""
    is_and = isinstance(test.operator, cst.And)
    first, second = (cst.parse_expression(f"({file.code(one)})") for one in (test.left, test.right))
    if "\n" not in file.code(test):
        first, second = (one.with_changes(lpar=(), rpar=()) for one in (first, second))
    new: Replacement
    if isinstance(branch, cst.Assert):
        line = file.enclosing(branch, cst.SimpleStatementLine)
        if is_and and line and len(line.body) == 1:
            pair = [line.with_changes(body=[branch.with_changes(test=one)]) for one in (first, second)]
            yield situation.edit("", "", file, file.replaced({line: pair}))
        return
    nest: Callable[..., Branch] = functools.partial(branch.with_changes, test=first)
    if isinstance(branch, cst.IfExp):
        inner = branch.with_changes(test=second, lpar=[cst.LeftParen()], rpar=[cst.RightParen()])
        new = nest(body=inner) if is_and else nest(orelse=inner)
    else:
        inner_if = branch.with_changes(test=second, leading_lines=())
        new = nest(body=cst.IndentedBlock([inner_if])) if is_and else nest(orelse=inner_if)
    yield situation.edit("", "", file, file.replaced({branch: new}))
