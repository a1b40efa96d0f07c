"""The ways to write one branch without a Python `if`."""

from __future__ import annotations

import ast
import itertools
import re
import textwrap
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

import libcst as cst

from . import purity
from .source_file import Replacement, SourceFile

Branch = cst.If | cst.IfExp | cst.Assert

_Chooser = Callable[[str, str, str], str]  # code for a choice, from a condition and two values

_RETURN = "return"  # as the target of an assignment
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


class _Assignment(NamedTuple):
    target: str
    if_true: str
    if_false: str


def tensor_condition(file: SourceFile, test: cst.BaseExpression, is_python: bool) -> str:
    """A boolean, without the `item()` or `float()` that made it Python's."""
    tree = _WithoutItem().visit(ast.parse(f"({file.code(test)})", mode="eval")).body
    negated = isinstance(tree, ast.UnaryOp) and isinstance(tree.op, ast.Not)
    tree = tree.operand if negated else tree
    code = ast.unparse(tree)
    if not (isinstance(tree, ast.Compare) or re.search(r"\b(any|all|is[a-z]+)\([^()]*\)$", code)):
        code, negated = f"{code if _is_atom(tree) else f'({code})'} {'==' if negated else '!='} 0", False
    if is_python:
        code = f"torch.as_tensor({code})"
    return _negated(code) if negated else code


def _negated(condition: str) -> str:
    tree = ast.parse(condition, mode="eval").body
    if isinstance(tree, ast.UnaryOp) and isinstance(tree.op, ast.Invert):
        return ast.unparse(tree.operand)
    return ast.unparse(ast.UnaryOp(ast.Invert(), tree))


def _is_atom(tree: ast.AST) -> bool:
    return isinstance(tree, (ast.Name, ast.Attribute, ast.Call, ast.Subscript))


class _WithoutItem(ast.NodeTransformer):
    def visit_Call(self, call: ast.Call) -> ast.AST:
        self.generic_visit(call)
        if isinstance(call.func, ast.Attribute) and call.func.attr == "item" and not call.args:
            return call.func.value
        is_cast = (
            isinstance(call.func, ast.Name) and call.func.id in ("float", "bool") and len(call.args) == 1
        )
        return call.args[0] if is_cast and not isinstance(call.args[0], ast.Constant) else call


def forms_of(file: SourceFile, branch: Branch) -> Iterator[Form]:
    if isinstance(branch, cst.IfExp):
        yield from _of_expression(file, branch)
    elif file.enclosing(branch, cst.Try) and _raises(branch):
        return  # the handler may be waiting for just that exception
    elif isinstance(branch, cst.Assert):
        message = _message(branch.msg, "an assertion failed")
        yield Form(
            *_ASSERT,
            lambda c: file.replaced({branch: cst.Expr(_parsed(f"torch._assert_async({c}, {message})"))}),
        )
    elif _raises(branch):
        yield _of_raise(file, branch)
    else:
        yield from _of_statement(file, branch)


def _of_expression(file: SourceFile, branch: cst.IfExp) -> Iterator[Form]:
    sides = (_code(file, branch.body), _code(file, branch.orelse))
    for words, choose in _choosers(file.code(branch.test), sides):

        def rewrite(condition: str, choose: _Chooser = choose) -> str:
            return file.replaced({branch: _parsed(choose(condition, *sides))})

        yield Form(*words, rewrite)


def _choosers(test: str, values: Sequence[str]) -> Iterator[tuple[tuple[str, str], _Chooser]]:
    if purity.can_always_run(test, values):
        yield _WHERE, _where
    yield _COND, lambda c, one, other: f"torch.cond({c}, lambda: {_copied(one)}, lambda: {_copied(other)})"


def _where(condition: str, if_true: str, if_false: str) -> str:
    sides = purity.guarded(if_true, condition, taken=True), purity.guarded(if_false, condition, taken=False)
    return f"torch.where({condition}, {', '.join(sides)})"


def _copied(code: str) -> str:
    """`torch.cond` refuses a result that is one of its inputs, or a view of one, and needs equal strides."""
    tree = ast.parse(f"({code})", mode="eval").body
    if isinstance(tree, ast.Tuple):
        return f"({', '.join(_copied(ast.unparse(item)) for item in tree.elts)}{',' * (len(tree.elts) == 1)})"
    if isinstance(tree, ast.IfExp):
        one, other = (_copied(ast.unparse(side)) for side in (tree.body, tree.orelse))
        return f"({one} if {ast.unparse(tree.test)} else {other})"
    return f"{code}.clone()" if purity.may_alias(tree) else code


def _raises(branch: cst.If | cst.Assert) -> bool:
    return isinstance(branch, cst.Assert) or [type(one) for one in _small(branch.body.body) or ()] == [
        cst.Raise
    ]


def _of_raise(file: SourceFile, branch: cst.If) -> Form:
    (raised,) = file.nodes(cst.Raise, branch.body)
    arguments = raised.exc.args if isinstance(raised.exc, cst.Call) else ()
    message = _message(arguments[0].value if arguments else None, "a check failed")

    def rewrite(condition: str) -> str:
        check = file.statements(f"torch._assert_async({_negated(condition)}, {message})")
        return _replaced(file, branch, [*check, *_else_of(branch)], comments_from=[branch.body])

    return Form(*_ASSERT, rewrite)


def _message(given: cst.BaseExpression | None, default: str) -> str:
    """A literal, since values are not known when it is traced."""
    if isinstance(given, cst.SimpleString):
        return given.value
    parts = given.parts if isinstance(given, cst.FormattedString) else ()
    text = "".join(part.value if isinstance(part, cst.FormattedStringText) else "..." for part in parts)
    return '"{}"'.format(re.sub(r'["\\\n]', "", text) or default)


def _of_statement(file: SourceFile, branch: cst.If) -> Iterator[Form]:
    following = _following(file, branch)
    sides = (_lines(branch.body), [*_else_of(branch), *following])
    old = [branch, *following]
    steps = [_assignments(file, side) for side in sides]
    temporaries = [_split_off_temporaries(file, branch, following, one) for one in steps]
    if assignments := _paired(*steps):
        values = [value for one in assignments for value in one[1:]] + [
            value for one in temporaries for _, value in one
        ]
        choosers = list(_choosers(file.code(branch.test), values))
        is_single = len(assignments) == 1 and not any(temporaries)
        for words, choose in choosers if is_single else choosers[:-1]:

            def rewrite(condition: str, choose: _Chooser = choose) -> str:
                new = _assigning(file, assignments, temporaries, condition, choose)
                return _replaced(file, branch, new, old, following)

            yield Form(*words, rewrite)
        if is_single:
            return
    if functions := _as_functions(file, branch, sides):
        yield Form(*_COND, lambda c: _replaced(file, branch, functions(c), removed=following))


def _following(file: SourceFile, branch: cst.If) -> list[cst.BaseStatement]:
    """After an `if` that returns, the rest of the function is its other side."""
    block = next(file.ancestors(branch))
    is_body = isinstance(block, cst.IndentedBlock) and isinstance(
        next(file.ancestors(block)), cst.FunctionDef
    )
    if not (is_body and branch.orelse is None and _returns(_lines(branch.body))):
        return []
    statements = _lines(block)
    return statements[statements.index(branch) + 1 :]


def _lines(block: cst.CSTNode) -> list[cst.BaseStatement]:
    if isinstance(block, cst.SimpleStatementSuite):
        return [cst.SimpleStatementLine(block.body, trailing_whitespace=block.trailing_whitespace)]
    return list(cst.ensure_type(block, cst.IndentedBlock).body)


def _else_of(branch: cst.If) -> list[cst.BaseStatement]:
    if isinstance(branch.orelse, cst.If):
        return [branch.orelse]
    return _lines(branch.orelse.body) if branch.orelse else []


def _small(statements: Sequence[cst.CSTNode]) -> list[cst.CSTNode] | None:
    """None if any is compound."""
    found = [
        one
        for line in statements
        for one in (line.body if isinstance(line, cst.SimpleStatementLine) else [line])
    ]
    return found if all(isinstance(one, cst.BaseSmallStatement) for one in found) else None


def _returns(statements: Sequence[cst.BaseStatement]) -> bool:
    return any(isinstance(one, cst.Return) for one in _small(statements[-1:]) or ())


def _assignments(file: SourceFile, statements: Sequence[cst.BaseStatement]) -> list[tuple[str, str]] | None:
    """Target and value of each, if that is all that they do."""
    if len(statements) == 1 and isinstance(inner := statements[0], cst.If):
        # As a conditional expression, which a later cure rewrites if it is on data too.
        pairs = _paired(_assignments(file, _lines(inner.body)), _assignments(file, _else_of(inner)))
        if len(pairs) != 1:
            return None
        return [
            (pairs[0].target, f"({pairs[0].if_true} if {_code(file, inner.test)} else {pairs[0].if_false})")
        ]
    found = []
    for one in _small(statements) or ([cst.Break()] if statements else []):
        match one:
            case cst.Assign(targets=[cst.AssignTarget(target=cst.Name() | cst.Attribute() as target)]):
                found.append((file.code(target), _code(file, one.value)))
            case cst.AugAssign(target=cst.Name(value=name)):
                found.append(
                    (name, f"{name} {file.code(one.operator).strip()[:-1]} {file.operand(one.value)}")
                )
            case cst.Return(value=cst.BaseExpression() as value):
                found.append((_RETURN, _code(file, value)))
            case cst.Pass():
                pass
            case _:
                return None
    return found


def _split_off_temporaries(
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


def _paired(first: list[tuple[str, str]] | None, second: list[tuple[str, str]] | None) -> list[_Assignment]:
    """A side that does nothing leaves each target as it was."""
    if first is None or second is None:
        return []
    if not (first and second):
        if any(target == _RETURN for target, _ in first + second):
            return []
        first, second = (
            side or [(target, target) for target, _ in first + second] for side in (first, second)
        )
    if [target for target, _ in first] != [target for target, _ in second]:
        return []
    return [_Assignment(target, one, other) for (target, one), (_, other) in zip(first, second, strict=True)]


def _assigning(
    file: SourceFile,
    assignments: list[_Assignment],
    temporaries: list[list[tuple[str, str]]],
    condition: str,
    choose: _Chooser,
) -> list[cst.BaseStatement]:
    lines = []
    # It is named if it is used more than once, since an assignment may change what it reads.
    if len(assignments) > 1 or any(temporaries) or choose("_c_", *assignments[0][1:]).count("_c_") > 1:
        name = _unused(file, "taken")
        lines, condition = [f"{name} = {condition}"], name
    for taken, side in zip((True, False), temporaries, strict=True):
        lines += [f"{target} = {purity.guarded(value, condition, taken=taken)}" for target, value in side]
    for target, if_true, if_false in assignments:
        lines.append(f"{target}{'' if target == _RETURN else ' ='} {choose(condition, if_true, if_false)}")
    return file.statements("\n".join(lines))


def _as_functions(
    file: SourceFile, branch: cst.If, sides: Sequence[list[cst.BaseStatement]]
) -> Callable[[str], list[cst.BaseStatement]] | None:
    """Each side as a function for `torch.cond`, with its statements as they are."""
    function = file.enclosing(branch, cst.FunctionDef)
    bodies = [ast.parse(textwrap.dedent("".join(map(file.code, side)))).body for side in sides]
    returns = all(map(_returns, sides))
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
    names = [_unused(file, "if_true"), _unused(file, "if_false")]
    definitions = []
    for name, side, body in zip(names, sides, bodies, strict=True):
        assigned = purity.assigned_by(body)
        statements = _lines(
            cst.ensure_type(cst.IndentedBlock(side).visit(_OutOfPlace(file)), cst.IndentedBlock)
        )
        if returns:
            value = cst.ensure_type((_small(side[-1:]) or [])[-1], cst.Return).value
            result = _copied(_code(file, value)) if value else "None"
            last = cst.ensure_type(statements.pop(), cst.SimpleStatementLine)
            statements.append(last.with_changes(body=[*last.body[:-1], cst.Return(_parsed(result))]))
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
    start = _RETURN if returns else f"{', '.join(flow.results)} ="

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
        for target, value in _assignments(self._file, [cst.SimpleStatementLine([original_node])]) or ():
            return cst.Assign([cst.AssignTarget(cst.Name(target))], _parsed(value))
        return updated_node


def _replaced(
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


def _code(file: SourceFile, value: cst.BaseExpression) -> str:
    """Fit to stand as an argument."""
    return file.operand(value) if isinstance(value, (cst.Tuple, cst.IfExp, cst.Lambda)) else file.code(value)


def _parsed(code: str) -> cst.BaseExpression:
    return cst.parse_expression(code)


def _unused(file: SourceFile, name: str) -> str:
    choices = itertools.chain([name], (f"{name}_{number}" for number in itertools.count(2)))
    return next(one for one in choices if not re.search(rf"\b{one}\b", file.text))
