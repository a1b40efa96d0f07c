"""A branch as two blocks that run to their ends, with what comes before and after it."""

from __future__ import annotations

import ast
import copy
import dataclasses
from collections.abc import Iterator

from . import syntax
from .scope import Scope
from .syntax import Block, Unsound

_LOOPS = (ast.For, ast.While)


@dataclasses.dataclass
class Branch:
    test: ast.expr
    sides: tuple[Block, Block]  # if it is true, and if not
    before: Block  # what is sure to have run
    after: Block  # what is sure to run next
    later: Block  # all that may run afterwards, `after` first
    live: set[str]  # the variables that this may read
    # For a branch inside a side of another: what runs between the frame that we have and this branch.
    context: Block = dataclasses.field(default_factory=list)

    @property
    def statement(self) -> ast.If:
        return ast.If(self.test, self.sides[0] or [ast.Pass()], self.sides[1])


@dataclasses.dataclass
class Site:
    """Where a branch stands in its function."""

    branch: Branch
    replaced: Block  # the statements that an edit stands for
    ending: Block  # what must follow the edit
    ancestors: list[ast.AST]  # innermost first


def path_to(node: ast.AST, line: int) -> list[ast.AST]:
    """From `node` down to the outermost statement whose own condition is on that line. Empty if there is none."""
    tests = [node.test] if isinstance(node, (ast.If, ast.Assert)) else []
    if isinstance(node, (ast.Assign, ast.AnnAssign, ast.AugAssign, ast.Return, ast.Expr)):
        tests = [node] if syntax.holds([node], ast.IfExp) else []  # type: ignore[list-item]
    if any(node.lineno <= line <= (test.end_lineno or 0) for test in tests):  # type: ignore[attr-defined]
        return [node]
    paths = (path_to(child, line) for child in ast.iter_child_nodes(node))
    return next(([node, *path] for path in paths if path), [])


def block_of(parent: ast.AST, child: ast.AST) -> Block:
    blocks = (getattr(parent, field, []) for field in ("body", "orelse", "finalbody"))
    return next((block for block in blocks if child in block), [])


def site_of(scope: Scope, path: list[ast.AST]) -> Site:
    statement, ancestors = path[-1], path[path.index(scope.function) : -1][::-1]
    assert isinstance(statement, ast.stmt)
    before: Block = []
    after: Block = []
    later: list[Block] = []
    boundary = None  # the innermost block that is not a side of an `if`
    for child, parent in zip([statement, *ancestors], ancestors, strict=False):
        block = block_of(parent, child)
        index = block.index(child) if block else 0  # type: ignore[arg-type]
        if boundary is None:
            before, after = block[:index] + before, after + block[index + 1 :]
            boundary = None if isinstance(parent, ast.If) else parent
        else:
            later.append(block[index + 1 :])
        if isinstance(parent, (*_LOOPS, ast.Try)):
            later.append([parent])
    before, after, *later = ([scope.folded(one) for one in block] for block in (before, after, *later))
    first, ending = as_if(scope.folded(statement), scope.names)
    sides, replaced = (first.body, first.orelse), [statement]

    leaves = syntax.holds([first], ast.Return, ast.Continue)
    if leaves and not ending:
        siblings = block_of(ancestors[0], statement)
        falls_through = not (_leaves(first.body) and _leaves(first.orelse))
        replaced += siblings[siblings.index(statement) + 1 :] if falls_through else []
        sides, ending = _without_exits(first, after, boundary, scope.names)
        after = []
        if isinstance(boundary, _LOOPS) and isinstance(ending[0], ast.Continue) and ancestors[0] is boundary:
            ending = []
    after = [*ending, *after]
    if syntax.holds(ending, ast.Return):
        later = []
    elif boundary is scope.function:
        after.append(ast.Return(None))
    closures = [one for one in syntax.walk(scope.function.body) if isinstance(one, syntax.FUNCTIONS)]
    captured = {name for one in closures for name in set(syntax.read([one])) - syntax.bound_inside([one])}
    live = captured.union(*(syntax.flow(block)[0] for block in (after, *later)))
    everything = [one for block in (after, *later) for one in block]
    return Site(Branch(first.test, sides, before, after, everything, live), replaced, ending, ancestors)


def as_if(statement: ast.stmt, names: syntax.Names) -> tuple[ast.If, Block]:
    """An assert or a conditional expression as an `if`, and then what is left of the statement."""
    match statement:
        case ast.If():
            return statement, []
        case ast.Assert(test=test, msg=message):
            error = ast.Call(ast.Name("AssertionError", ast.Load()), [message] if message else [], [])
            return ast.If(ast.UnaryOp(ast.Not(), test), [ast.Raise(error, None)], []), []
        case ast.Assign(value=ast.IfExp() as choice) | ast.Return(value=ast.IfExp() as choice):
            one, other = copy.copy(statement), copy.copy(statement)
            one.value, other.value = choice.body, choice.orelse
            return ast.If(choice.test, [one], [other]), []
    statement = copy.deepcopy(statement)
    found = next(_always_evaluated(statement), None)
    if found is None or syntax.written(ast.iter_child_nodes(statement)):
        raise Unsound("the choice cannot be moved out of its statement")
    name = names.fresh("chosen")
    sides = [syntax.assignment(name, found.body)], [syntax.assignment(name, found.orelse)]
    return ast.If(found.test, [*sides[0]], [*sides[1]]), [_Replacer(found, name).visit(statement)]


def _always_evaluated(node: ast.AST) -> Iterator[ast.IfExp]:
    lazy = (ast.Lambda, ast.BoolOp, ast.ListComp, ast.SetComp, ast.DictComp, ast.GeneratorExp, ast.stmt)
    for child in ast.iter_child_nodes(node):
        if isinstance(child, ast.IfExp):
            yield child
        elif not isinstance(child, lazy):
            yield from _always_evaluated(child)


class _Replacer(ast.NodeTransformer):
    def __init__(self, old: ast.IfExp, name: str) -> None:
        self._old, self._name = old, name

    def visit_IfExp(self, node: ast.IfExp) -> ast.AST:
        return ast.Name(self._name, ast.Load()) if node is self._old else node


def _leaves(block: Block) -> bool:
    last = block[-1] if block else None
    if isinstance(last, ast.If):
        return _leaves(last.body) and _leaves(last.orelse)
    return isinstance(last, (ast.Return, ast.Continue, ast.Raise))


def _without_exits(
    branch: ast.If, rest: Block, boundary: ast.AST | None, names: syntax.Names
) -> tuple[tuple[Block, Block], Block]:
    """What follows an early `return` or `continue` is the other side. Also gives the one exit that remains."""
    whole = _nested([branch, *rest])
    returns = [one for one in syntax.walk(whole, into_functions=False) if isinstance(one, ast.Return)]
    if not returns:
        if not isinstance(boundary, _LOOPS):
            raise Unsound("the rest of the loop is in another block")
        results, ending = [], "continue"
    elif syntax.holds(whole, ast.Continue) or not _leaves(whole):
        raise Unsound("only some paths return")
    else:
        lengths = {len(one.value.elts) if isinstance(one.value, ast.Tuple) else 0 for one in returns}
        length = lengths.pop() if len(lengths) == 1 else 0
        results = [names.fresh("result") for _ in range(length or 1)]
        ending = f"return {', '.join(results)}{',' if length == 1 else ''}"

    def assigning(block: Block) -> Block:
        match block[-1:]:
            case [ast.If() as last]:
                body = assigning(last.body) or [ast.Pass()]
                return [*block[:-1], ast.If(last.test, body, assigning(last.orelse))]
            case [ast.Return(value=value)]:
                values = value.elts if length else [value or ast.Constant(None)]  # type: ignore[union-attr]
                return [*block[:-1], *map(syntax.assignment, results, values)]
            case [ast.Continue()]:
                return block[:-1]
        return block

    (first,) = assigning(whole)
    assert isinstance(first, ast.If)
    return (first.body, first.orelse), syntax.parse(ending)


def _nested(block: Block) -> Block:
    """With every exit at the end of its path."""
    for index, statement in enumerate(block):
        if isinstance(statement, (ast.Return, ast.Continue, ast.Raise)):
            return block[: index + 1]
        if isinstance(statement, ast.If) and syntax.holds([statement], ast.Return, ast.Continue):
            rest = block[index + 1 :]
            sides = _nested(statement.body + rest), _nested(statement.orelse + rest)
            return [*block[:index], ast.If(statement.test, *sides)]
    return block
