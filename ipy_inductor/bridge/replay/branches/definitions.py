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


def _can_run_again(scope: Scope, context: Block, statement: ast.Assign) -> bool:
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
        if related & set(syntax.read([statement])) and _can_run_again(scope, branch.context, statement):
            found[name] = statement
            related.add(name)
    return found


def with_tensors_for_numbers(scope: Scope, branch: Branch) -> tuple[Block, Branch]:
    """After `size = x.norm().item()`, a branch on `size` is one on `x.norm()`. Also gives the statements for that."""

    def is_tensor(node: ast.expr) -> bool:
        found = trace(scope, f"{syntax.code(branch.context)}\n{mark('it', [syntax.operand(node)])}")
        return found is not None and isinstance(next(iter(found["it"].values.values())), torch.Tensor)

    names, added = {}, []
    for name, statement in _still_true(branch.before).items():
        if name not in syntax.read([branch.test]) or name in syntax.assigned([branch.statement]):
            continue
        value = without_item(statement.value, is_tensor)
        is_new = ast.dump(value) != ast.dump(statement.value)
        if is_new and is_tensor(value) and _can_run_again(scope, branch.context, statement):
            names[name] = scope.names.fresh(f"{name}_tensor")
            added += scope.parse(f"{names[name]} = {syntax.operand(value)}.detach()")
    one, other = ([syntax.renamed(statement, names) for statement in side] for side in branch.sides)
    return added, dataclasses.replace(
        branch,
        test=syntax.renamed(branch.test, names),
        sides=(one, other),
        before=branch.before + added,
        context=branch.context + added,
    )
