"""A branch as a choice between two sets of values, and the programs that are traced to learn about it."""

from __future__ import annotations

import ast
import dataclasses
import functools
from collections.abc import Mapping, Sequence
from typing import Any

import torch

from . import syntax
from .branch import Branch
from .conditions import Condition
from .definitions import Definitions
from .scope import Scope
from .syntax import Block, Unsound
from .tracing import Trace, mark, trace

SIDES = ("true", "false")


@dataclasses.dataclass
class Choice:
    scope: Scope
    branch: Branch
    condition: Condition
    definitions: Definitions
    sides: tuple[Block, Block]  # which write only to copies
    results: list[str]
    written_back: set[str]  # the results that go into the tensor that is there, since others can see it

    @functools.cached_property
    def bound(self) -> set[str]:
        return {*self.scope.values, *syntax.flow(self.branch.context)[1]}

    @property
    def variables(self) -> list[str]:
        """Those that it starts from."""
        statements = [*self.definitions.values(), *self.sides[0], *self.sides[1]]
        names = [*syntax.read([self.branch.test, *statements]), *self.definitions, *self.results]
        return [name for name in dict.fromkeys(names) if name in self.bound]

    @property
    def setup(self) -> str:
        lines = [syntax.code(self.branch.context), mark("context")]
        for name, statement in self.definitions.items():
            lines += [syntax.code([statement]), mark(f"defining {name}")]
        return "\n".join([*lines, mark("setup", self.variables)])

    @functools.cached_property
    def today(self) -> Trace:
        found = self.traced()
        if found is None:
            raise Unsound("a side raises, or cannot be traced")
        return found

    def traced(
        self,
        changed: Mapping[str, Any] | None = None,
        sides: Sequence[int] = (0, 1),
        *,
        symbolic: bool = False,
    ) -> Trace | None:
        lines = [self.setup, mark("test", [self.condition.code])]
        names = self.scope.names.copy()
        for index in sides:
            statements, values = self.apart(index, names, f"_traced_{index}")
            lines += [
                syntax.code(statements),
                mark(SIDES[index], [values.get(one, one) for one in self.results]),
            ]
        return trace(self.scope, "\n".join(lines), changed, symbolic=symbolic)

    def pairs(self, found: Trace) -> list[tuple[str, Any, Any]]:
        """Each result, with its value on either side."""
        one, other = (found[side].values.values() for side in SIDES)
        return list(zip(self.results, one, other, strict=True))

    def apart(
        self, index: int, names: syntax.Names, suffix: str, given: Mapping[str, str] | None = None
    ) -> tuple[Block, dict[str, str]]:
        """A side that assigns no variable that anything else reads, and the names that it uses instead."""
        used_elsewhere = {
            *self.results,
            *syntax.read(self.sides[1 - index]),
            *syntax.flow(self.sides[index])[0],
        }
        used_elsewhere |= {*self.branch.live, *syntax.assigned(self.sides[1 - index]), *self.definitions}
        current, known = dict(given or {}), set(self.bound)
        statements: Block = []
        for statement in self.sides[index]:
            earlier = dict(current)
            new = [name for name in syntax.assigned([statement]) if name in used_elsewhere - current.keys()]
            current.update({name: names.fresh(name + suffix) for name in new})
            if isinstance(statement, ast.Assign) and not syntax.written(statement.targets):
                targets = [syntax.renamed(target, current) for target in statement.targets]
                statements.append(ast.Assign(targets, syntax.renamed(statement.value, earlier), lineno=0))
            elif not isinstance(statement, ast.Pass):
                needed, sure = syntax.flow([statement])
                kept = [name for name in new if name in known and (name in needed or name not in sure)]
                statements += [syntax.assignment(current[name], ast.Name(name, ast.Load())) for name in kept]
                statements.append(syntax.renamed(statement, current))
        return statements, current

    def is_shared(self, name: str) -> bool:
        return name in syntax.assigned(self.branch.context) or self.scope.is_shared(name)


def choice_of(scope: Scope, branch: Branch, condition: Condition, definitions: Definitions) -> Choice:
    both = [*branch.sides[0], *branch.sides[1]]
    leaves = (ast.Return, ast.Raise, ast.Break, ast.Continue, ast.Yield, ast.YieldFrom, ast.Await)
    if syntax.holds(both, *leaves, ast.Try, ast.Delete, ast.NamedExpr, ast.Import, ast.ImportFrom):
        raise Unsound("a side does more than compute values")
    assigned = syntax.assigned(both)
    declarations = [one for one in ast.walk(scope.function) if isinstance(one, (ast.Global, ast.Nonlocal))]
    if set(assigned) & {name for one in declarations for name in one.names}:
        raise Unsound("a side assigns a variable of another scope")
    if syntax.bound_inside(both) & {*assigned, *(name for name in scope.values if scope.is_data(name))}:
        raise Unsound("a name means two things")

    choice = Choice(scope, branch, condition, definitions, branch.sides, [], set())
    found = trace(scope, choice.setup)
    if found is None:
        raise Unsound("what comes before the branch cannot be traced")
    tensors = {name for name, value in found["setup"].values.items() if isinstance(value, torch.Tensor)}
    (one, copied), (other, also_copied) = (_on_copies(side, tensors) for side in branch.sides)
    written_back = set(filter(choice.is_shared, copied + also_copied))
    rebinding = [node for node in syntax.walk(both) if isinstance(node, (ast.Assign, ast.AnnAssign, ast.For))]
    if written_back & set(syntax.assigned(rebinding)):
        raise Unsound("a variable is both written to and assigned")
    changed = syntax.assigned(one + other)
    results = [name for name in changed if name in branch.live | written_back or "." in name]
    if not results or any(
        isinstance(scope.values.get(name), torch.nn.Parameter) for name in set(results) - written_back
    ):
        raise Unsound("it gives no value, or replaces a parameter")
    choice = Choice(scope, branch, condition, definitions, (one, other), results, written_back)
    if any(isinstance(value, str) for _, *pair in choice.pairs(choice.today) for value in pair):
        raise Unsound("a result is no tensor or number")
    return choice


def _on_copies(side: Block, tensors: set[str]) -> tuple[Block, list[str]]:
    """Each tensor that it is about to write to is copied first. Also gives their names."""
    statements: Block = []
    copied: list[str] = []
    for statement in side:
        own = syntax.flow(statements)[1]
        for name in syntax.written([statement]):
            if name in tensors - own:
                copy = ast.Call(ast.Attribute(ast.Name(name, ast.Load()), "clone", ast.Load()), [], [])
                statements.append(syntax.assignment(name, copy))
                copied.append(name)
        statements.append(statement)
    return statements, copied
