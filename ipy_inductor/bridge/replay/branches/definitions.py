"""Variables that were made, just before a branch, from others that it reads: `size = x.norm()`."""

from __future__ import annotations

import ast
import dataclasses
from collections.abc import Iterable

import torch

from . import syntax
from .branch import Branch
from .conditions import without_item
from .scope import Scope
from .syntax import Block
from .tracing import mark, trace

Definitions = dict[str, ast.Assign]  # by variable, in the order in which they ran


def _still_true(before: Block) -> Definitions:
    """The assignments that would give the same value again."""
    found = {}
    for index, statement in enumerate(before):
        match statement:
            case ast.Assign(targets=[ast.Name(id=name)], value=value):
                changed = {*syntax.assigned(before[index + 1 :]), *syntax.written(before[index:])}
                sources = syntax.read([value])
                if name not in sources and not changed & {name, *sources}:
                    found[name] = statement
    return found


def needed_for(names: Iterable[str], definitions: Definitions) -> Definitions:
    needed = set(names)
    for name, statement in reversed(definitions.items()):
        needed.update(syntax.read([statement]) if name in needed else ())
    return {name: statement for name, statement in definitions.items() if name in needed}


def _has_writes(scope: Scope, since: Block) -> bool:
    """To any tensor, since a write through an alias does not name what it changes."""
    if not (syntax.written(since) or syntax.holds(since, ast.Call)):
        return False
    found = trace(scope, "\n".join([syntax.code(since), mark("since")]))
    return bool(found["since"].writes if found else syntax.written(since))


def _can_run_again(scope: Scope, branch: Branch, statement: ast.Assign) -> bool:
    if _has_writes(scope, branch.before[branch.before.index(statement) + 1 :]):
        return False
    context = branch.context
    found = trace(
        scope, "\n".join([syntax.code(context), mark("context"), syntax.code([statement]), mark("it")])
    )
    if found is None or found.has_python_effects or found["it"].writes or found["it"].is_random:
        return False
    return bool(context) or _gives_the_same(scope, statement)


def _gives_the_same(scope: Scope, statement: ast.Assign) -> bool:
    """A call since then may have written to what it reads. It has no effects, and has just run on these values."""
    earlier = scope.values.get(ast.unparse(statement.targets[0]))
    with torch.no_grad():
        try:
            again = eval(ast.unparse(statement.value), dict(scope.values))
            torch.testing.assert_close(again, earlier, equal_nan=True)
        except Exception:
            return False
    return True


def definitions_for(scope: Scope, branch: Branch) -> Definitions:
    names = syntax.read([branch.statement]) + syntax.assigned([branch.statement])
    related = {name for name in names if scope.tensor(name) is not None} | set(
        syntax.assigned(branch.context)
    )
    found = {}
    for name, statement in needed_for(names, _still_true(branch.before)).items():
        if related & set(syntax.read([statement])) and _can_run_again(scope, branch, statement):
            found[name] = statement
            related.add(name)
    return found


def with_tensors_for_numbers(scope: Scope, branch: Branch) -> tuple[Block, Branch]:
    """After `size = x.norm().item()`, a branch on `size` is one on `x.norm()`. Also gives the statements for that."""

    def value_of(node: ast.expr) -> object:
        found = trace(scope, f"{syntax.code(branch.context)}\n{mark('it', [syntax.operand(node)])}")
        return next(iter(found["it"].values.values())) if found else None

    def define(wish: str, value: ast.expr) -> str:
        name = scope.names.fresh(wish)
        added.extend(scope.parse(f"{name} = {syntax.operand(value)}.detach()"))
        return name

    added: Block = []
    in_test, in_sides = {}, {}
    for name, statement in _still_true(branch.before).items():
        if name not in syntax.read([branch.test]) or name in syntax.assigned([branch.statement]):
            continue
        exact = without_item(statement.value, value_of)
        is_new = ast.dump(exact) != ast.dump(statement.value)
        if is_new and torch.is_tensor(value_of(exact)) and _can_run_again(scope, branch, statement):
            # A float64 in a side could widen its result.
            if name in syntax.read([*branch.sides[0], *branch.sides[1]]):
                in_sides[name] = define(
                    f"{name}_tensor", without_item(statement.value, value_of, widen=False)
                )
            in_test[name] = define(f"{name}_tested", exact)
    one, other = ([syntax.renamed(statement, in_sides) for statement in side] for side in branch.sides)
    return added, dataclasses.replace(
        branch,
        test=syntax.renamed(branch.test, in_test),
        sides=(one, other),
        before=branch.before + added,
        context=branch.context + added,
    )
