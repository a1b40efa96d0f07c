"""The sides of a branch as `torch.cond` takes them."""

from __future__ import annotations

import ast
import textwrap
from collections.abc import Callable, Sequence

import libcst as cst

from ipy_inductor.remedy.cures.source_file import SourceFile

from . import purity
from .sides import (
    RETURN,
    argument_code,
    assignments_in,
    ends_in_return,
    lines_of,
    small_statements,
    unused_name,
)


def without_aliases(code: str) -> str:
    """`torch.cond` refuses a result that is one of its inputs, or a view of one, and needs equal strides."""
    tree = ast.parse(f"({code})", mode="eval").body
    if isinstance(tree, ast.Tuple):
        return f"({', '.join(without_aliases(ast.unparse(item)) for item in tree.elts)}{',' * (len(tree.elts) == 1)})"
    if isinstance(tree, ast.IfExp):
        one, other = (without_aliases(ast.unparse(side)) for side in (tree.body, tree.orelse))
        return f"({one} if {ast.unparse(tree.test)} else {other})"
    return f"{code}.clone()" if purity.may_alias(tree) else code


def as_functions(
    file: SourceFile, branch: cst.If, sides: Sequence[list[cst.BaseStatement]]
) -> Callable[[str], list[cst.BaseStatement]] | None:
    """Each side as a function for `torch.cond`, with its statements as they are."""
    function = file.enclosing(branch, cst.FunctionDef)
    bodies = [ast.parse(textwrap.dedent("".join(map(file.code, side)))).body for side in sides]
    returns = all(map(ends_in_return, sides))
    if function is None or not all(purity.runs_to_its_end(body[: len(body) - returns]) for body in bodies):
        return None
    # In a loop, a line above the branch can read what it assigns.
    after = (
        0 if file.enclosing(branch, cst.For) or file.enclosing(branch, cst.While) else file.lines(branch)[-1]
    )
    later = {
        one.value
        for one in file.nodes(cst.Name, function)
        if file.lines(one)[0] > after and branch not in file.ancestors(one)
    }
    flow = purity.Flow.of(bodies, set() if returns else later)
    if not (returns or flow.results):
        return None
    names = [unused_name(file, "if_true"), unused_name(file, "if_false")]
    definitions = []
    for name, side, body in zip(names, sides, bodies, strict=True):
        assigned = purity.assigned_by(body)
        statements = lines_of(
            cst.ensure_type(cst.IndentedBlock(side).visit(_OutOfPlace(file)), cst.IndentedBlock)
        )
        if returns:
            value = cst.ensure_type((small_statements(side[-1:]) or [])[-1], cst.Return).value
            result = without_aliases(argument_code(file, value)) if value else "None"
            last = cst.ensure_type(statements.pop(), cst.SimpleStatementLine)
            statements.append(
                last.with_changes(body=[*last.body[:-1], cst.Return(cst.parse_expression(result))])
            )
        else:
            copies = (
                one if one in assigned and not purity.assigns_alias(body, one) else f"{one}.clone()"
                for one in flow.results
            )
            statements += file.statements(f"return {', '.join(copies)}")
        (definition,) = file.statements(f"def {name}({', '.join(flow.operands)}):\n    pass")
        definitions.append(
            definition.with_changes(
                body=cst.IndentedBlock(statements), leading_lines=[cst.EmptyLine(indent=False)]
            )
        )
    operands = f", ({', '.join(flow.operands)}{',' * (len(flow.operands) == 1)})" if flow.operands else ""
    start = RETURN if returns else f"{', '.join(flow.results)} ="

    def statements_for(condition: str) -> list[cst.BaseStatement]:
        (call,) = file.statements(f"{start} torch.cond({condition}, {', '.join(names)}{operands})")
        return [*definitions, call.with_changes(leading_lines=[cst.EmptyLine(indent=False)])]

    return statements_for


class _OutOfPlace(cst.CSTTransformer):
    """`x += y` would write to an input of `torch.cond`."""

    def __init__(self, file: SourceFile) -> None:
        self._file = file

    def leave_AugAssign(
        self, original_node: cst.AugAssign, updated_node: cst.AugAssign
    ) -> cst.BaseSmallStatement:
        for target, value in assignments_in(self._file, [cst.SimpleStatementLine([original_node])]) or ():
            return cst.Assign([cst.AssignTarget(cst.Name(target))], cst.parse_expression(value))
        return updated_node
