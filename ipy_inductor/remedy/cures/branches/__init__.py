"""Cures for a Python branch on a tensor's value: `torch.where`, `torch.cond`, or an assert that can be traced.

Each comes with versions of the file in which the condition is forced, which must agree in eager on both sides.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterator

import libcst as cst

from ipy_inductor.remedy.cures.fault import Fault
from ipy_inductor.remedy.cures.source_file import Replacement, SourceFile
from ipy_inductor.remedy.workarounds import Cure

from .conditions import tensor_condition
from .forms import Branch, Form, forms_of

_ON_DATA = r"Data-dependent (branching|jump|assert)|data-dependent expression|[Aa]ssertion failed on symbolic"


def without_branch(fault: Fault) -> Iterator[Cure]:
    if not fault.says(_ON_DATA) or (where := fault.own_line()) is None:
        return
    file, line = where
    branches: list[Branch] = [*file.nodes(cst.If), *file.nodes(cst.IfExp), *file.nodes(cst.Assert)]
    # Whether the condition is a Python number or NumPy's. One that is read with `item` may be either.
    kinds = (
        [False] if fault.says("with TensorVariable") else [True] if fault.says("jump with") else [False, True]
    )
    for branch in [one for one in branches if line in file.lines(one.test)][::-1]:
        if isinstance(branch.test, cst.BooleanOperation):
            yield from _split(fault, file, branch, branch.test)
        else:
            forms = list(forms_of(file, branch))
            yield from (_cure(fault, file, branch, form, is_python) for is_python in kinds for form in forms)


def _cure(fault: Fault, file: SourceFile, branch: Branch, form: Form, is_python: bool) -> Cure:
    test, condition = file.code(branch.test), tensor_condition(file, branch.test, is_python)
    sides = [
        (
            f"where the condition is {str(value).lower()}",
            file.replaced({branch.test: cst.parse_expression(f"(({test}), {value})[1]")}),
            form.rewrite(f"({condition}) {forced}"),
        )
        for value, forced in ((True, "| True"), (False, "& False"))
    ]
    return fault.edit(form.title, form.cost, file, form.rewrite(condition), *sides)


def _split(fault: Fault, file: SourceFile, branch: Branch, test: cst.BooleanOperation) -> Iterator[Cure]:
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
            yield fault.edit("", "", file, file.replaced({line: pair}))
        return
    nest: Callable[..., Branch] = functools.partial(branch.with_changes, test=first)
    if isinstance(branch, cst.IfExp):
        inner = branch.with_changes(test=second, lpar=[cst.LeftParen()], rpar=[cst.RightParen()])
        new = nest(body=inner) if is_and else nest(orelse=inner)
    else:
        inner_if = branch.with_changes(test=second, leading_lines=())
        new = nest(body=cst.IndentedBlock([inner_if])) if is_and else nest(orelse=inner_if)
    yield fault.edit("", "", file, file.replaced({branch: new}))
