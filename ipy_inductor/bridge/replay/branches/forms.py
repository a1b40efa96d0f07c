"""Write a choice with `torch.where` or with `torch.cond`."""

from __future__ import annotations

import ast
from collections.abc import Sequence
from typing import Any

import torch

from . import syntax
from .branch import Branch
from .choice import SIDES, Choice
from .conditions import Limit
from .scope import storage_of
from .syntax import Block, Names

_SUFFIXES = ("_if", "_else")


def with_where(choice: Choice, names: Names, guards: Sequence[list[str]]) -> str:
    """`guards` has, for each side, the variables whose gradient it may reach only when it is taken."""
    taken = names.fresh("taken")
    guarding, lines, values = [], [], []
    for index, suffix in enumerate(_SUFFIXES):
        given = {name: names.fresh(name + suffix) for name in guards[index]}
        for name, guarded in given.items():
            pair = (f"{name}.detach()", name) if index else (name, f"{name}.detach()")
            guarding.append(f"{guarded} = torch.where({taken}, {', '.join(pair)})")
        statements, results = _side(choice, index, names, given)
        lines += [syntax.code(statements)] if statements else []
        values.append(results)
    condition = choice.condition.as_tensor
    if guarding or lines or choice.results[1:]:
        comment = ["# Keep NaN from the side not taken out of the gradients."] if guarding else []
        lines, condition = [f"{taken} = {condition}", *comment, *guarding, *lines], taken
    for (name, value, _), one, other in zip(choice.pairs(choice.today), *values, strict=True):
        chosen = f"torch.where({condition}, {ast.unparse(one)}, {ast.unparse(other)})"
        lines.append(_storing(choice, name, "None" if value is None else chosen))
    return "\n".join(lines)


def with_cond(choice: Choice, names: Names) -> str:
    pairs = choice.pairs(choice.today)
    older = {
        storage_of(one) for one in choice.today["setup"].values.values() if isinstance(one, torch.Tensor)
    }
    older |= {storage_of(fake) for fake, _ in choice.today.inputs}
    lines, functions = [], []
    for index, side in enumerate(SIDES):
        statements, results = _side(choice, index, names, {})
        seen = set(older)
        returned = [
            _as_output(choice, node, pair[index], pair[1 - index], seen)
            for node, (_, *pair) in zip(results, pairs, strict=True)
            if pair[index] is not None
        ]
        functions.append(names.fresh(f"if_{side}"))
        body = [syntax.code([one]) for one in statements] + [f"return {', '.join(returned)}"]
        lines += [f"def {functions[-1]}():", *map(syntax.indented, body), ""]
    tensors = [name for name, value, _ in pairs if value is not None]
    targets = {name: names.fresh(f"new_{name.rpartition('.')[2]}") for name in choice.written_back}
    call = f"torch.cond({choice.condition.code}, {', '.join(functions)})"
    lines.append(f"{', '.join(targets.get(name, name) for name in tensors)} = {call}")
    lines += [_storing(choice, name, target) for name, target in sorted(targets.items())]
    return "\n".join(lines + [f"{name} = None" for name in choice.results if name not in tensors])


def _side(choice: Choice, index: int, names: Names, given: dict[str, str]) -> tuple[Block, list[ast.expr]]:
    """Its statements, and an expression for each result."""
    statements, current = choice.apart(index, names, _SUFFIXES[index], given)
    assigned = syntax.assigned(choice.sides[index])
    results: list[ast.expr] = [
        ast.Name(current[one] if one in assigned else one, ast.Load()) for one in choice.results
    ]
    match statements[-1:], results:
        case [ast.Assign(targets=[ast.Name(id=last)], value=value)], [ast.Name(id=only)] if last == only:
            return statements[:-1], [value]
    return statements, results


def _storing(choice: Choice, name: str, value: str) -> str:
    return f"{name}.copy_({value})" if name in choice.written_back else f"{name} = {value}"


def _as_output(choice: Choice, node: ast.expr, value: Any, other: Any, seen: set[int]) -> str:
    """`torch.cond` takes only tensors that are new, and whose strides are the same on both sides."""
    if not isinstance(value, torch.Tensor):
        for name, like in choice.today["setup"].values.items():
            is_alike = (
                isinstance(like, torch.Tensor)
                and isinstance(other, torch.Tensor)
                and like.dtype == other.dtype
            )
            if is_alike:
                return f"{name}.new_tensor({ast.unparse(node)})"
        return f"torch.tensor({ast.unparse(node)})"
    is_new = storage_of(value) not in seen
    seen.add(storage_of(value))
    if is_new:
        return f"{syntax.operand(node)}.contiguous()" if value.dim() else ast.unparse(node)
    return (
        f"{syntax.operand(node)}.clone({'memory_format=torch.contiguous_format' if value.dim() > 1 else ''})"
    )


def limited(code: str, of_condition: list[Limit], of_inputs: Sequence[Limit], branch: Branch) -> str:
    """The edit where the limits hold, and elsewhere the code as it was."""
    if any(limit.otherwise is None for limit in [*of_condition, *of_inputs[:1]]):
        of_condition = [Limit(limit.holds) for limit in of_condition]  # the original asks them again
    groups: list[list[Limit]] = []
    for limit in dict.fromkeys([*of_condition, *of_inputs]):
        if groups and groups[-1][0].otherwise == limit.otherwise:
            groups[-1].append(limit)
        else:
            groups.append([limit])
    for group in reversed(groups):
        tests = [syntax.expression(limit.holds) for limit in group]
        holds = ast.unparse(ast.BoolOp(ast.And(), tests) if tests[1:] else tests[0])
        code = f"if {holds}:\n{syntax.indented(code)}"
        if group[0].otherwise is None:
            code += f"\nel{syntax.code([branch.statement])}"
        elif side := branch.sides[group[0].otherwise]:
            code += f"\nelse:\n{syntax.indented(syntax.code(side))}"
    return code
