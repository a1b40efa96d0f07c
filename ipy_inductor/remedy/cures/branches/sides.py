"""Read what the two sides of a branch do, and put other statements in their place."""

from __future__ import annotations

import itertools
import re
from collections.abc import Sequence
from typing import NamedTuple

import libcst as cst

from ipy_inductor.remedy.cures.source_file import Replacement, SourceFile

RETURN = "return"  # as the target of an assignment


class Assignment(NamedTuple):
    target: str
    if_true: str
    if_false: str


def statements_after(file: SourceFile, branch: cst.If) -> list[cst.BaseStatement]:
    """After an `if` that returns, the rest of the function is its other side."""
    block = next(file.ancestors(branch))
    is_body = isinstance(block, cst.IndentedBlock) and isinstance(
        next(file.ancestors(block)), cst.FunctionDef
    )
    if not (is_body and branch.orelse is None and ends_in_return(lines_of(branch.body))):
        return []
    statements = lines_of(block)
    return statements[statements.index(branch) + 1 :]


def lines_of(block: cst.CSTNode) -> list[cst.BaseStatement]:
    if isinstance(block, cst.SimpleStatementSuite):
        return [cst.SimpleStatementLine(block.body, trailing_whitespace=block.trailing_whitespace)]
    return list(cst.ensure_type(block, cst.IndentedBlock).body)


def else_of(branch: cst.If) -> list[cst.BaseStatement]:
    if isinstance(branch.orelse, cst.If):
        return [branch.orelse]
    return lines_of(branch.orelse.body) if branch.orelse else []


def small_statements(statements: Sequence[cst.CSTNode]) -> list[cst.CSTNode] | None:
    """None if any is compound."""
    found = [
        one
        for line in statements
        for one in (line.body if isinstance(line, cst.SimpleStatementLine) else [line])
    ]
    return found if all(isinstance(one, cst.BaseSmallStatement) for one in found) else None


def ends_in_return(statements: Sequence[cst.BaseStatement]) -> bool:
    return any(isinstance(one, cst.Return) for one in small_statements(statements[-1:]) or ())


def assignments_in(file: SourceFile, statements: Sequence[cst.BaseStatement]) -> list[tuple[str, str]] | None:
    """Target and value of each, if that is all that they do."""
    if len(statements) == 1 and isinstance(inner := statements[0], cst.If):
        # As a conditional expression, which a later cure rewrites if it is on data too.
        pairs = paired(assignments_in(file, lines_of(inner.body)), assignments_in(file, else_of(inner)))
        if len(pairs) != 1:
            return None
        return [
            (
                pairs[0].target,
                f"({pairs[0].if_true} if {argument_code(file, inner.test)} else {pairs[0].if_false})",
            )
        ]
    found = []
    for one in small_statements(statements) or ([cst.Break()] if statements else []):
        match one:
            case cst.Assign(targets=[cst.AssignTarget(target=cst.Name() | cst.Attribute() as target)]):
                found.append((file.code(target), argument_code(file, one.value)))
            case cst.AugAssign(target=cst.Name(value=name)):
                found.append(
                    (name, f"{name} {file.code(one.operator).strip()[:-1]} {file.operand(one.value)}")
                )
            case cst.Return(value=cst.BaseExpression() as value):
                found.append((RETURN, argument_code(file, value)))
            case cst.Pass():
                pass
            case _:
                return None
    return found


def split_off_temporaries(
    file: SourceFile, branch: cst.If, following: list[cst.BaseStatement], side: list[tuple[str, str]] | None
) -> list[tuple[str, str]]:
    """Take from the start of a side the assignments to names that stand nowhere outside the branch, and once in it."""
    scope = file.enclosing(branch, cst.FunctionDef) or file.module
    inside = {name for node in (branch, *following) for name in file.nodes(cst.Name, node)}
    outside = {name.value for name in file.nodes(cst.Name, scope) if name not in inside}
    targets = [file.code(one.target) for one in file.nodes(cst.AssignTarget, scope)]
    found = []
    while (
        side
        and len(side) > 1
        and side[0][0].isidentifier()
        and side[0][0] not in outside
        and targets.count(side[0][0]) == 1
    ):
        found.append(side.pop(0))
    return found


def paired(first: list[tuple[str, str]] | None, second: list[tuple[str, str]] | None) -> list[Assignment]:
    """A side that does nothing leaves each target as it was."""
    if first is None or second is None:
        return []
    if not (first and second):
        if any(target == RETURN for target, _ in first + second):
            return []
        first, second = (
            side or [(target, target) for target, _ in first + second] for side in (first, second)
        )
    if [target for target, _ in first] != [target for target, _ in second]:
        return []
    return [Assignment(target, one, other) for (target, one), (_, other) in zip(first, second, strict=True)]


def with_branch_replaced(
    file: SourceFile,
    branch: cst.If,
    new: list[cst.BaseStatement],
    comments_from: Sequence[cst.CSTNode] = (),
    removed: Sequence[cst.BaseStatement] = (),
) -> str:
    """Comments in statements that are not kept go above the new ones."""
    above = {line.comment for line in branch.leading_lines}
    holders = comments_from or [getattr(branch.body, "header", branch.test)]
    comments = [one for node in holders for one in file.nodes(cst.Comment, node) if one not in above]
    leading = [*branch.leading_lines, *(cst.EmptyLine(comment=comment) for comment in comments)]
    new = [new[0].with_changes(leading_lines=leading), *new[1:]]
    is_elif = isinstance(next(file.ancestors(branch)), cst.If)
    changes: dict[cst.CSTNode, Replacement] = {one: [] for one in removed}
    return file.replaced({**changes, branch: cst.Else(cst.IndentedBlock(new)) if is_elif else new})


def argument_code(file: SourceFile, value: cst.BaseExpression) -> str:
    """Fit to stand as an argument."""
    return file.operand(value) if isinstance(value, (cst.Tuple, cst.IfExp, cst.Lambda)) else file.code(value)


def unused_name(file: SourceFile, name: str) -> str:
    choices = itertools.chain([name], (f"{name}_{number}" for number in itertools.count(2)))
    return next(one for one in choices if not re.search(rf"\b{one}\b", file.text))
