"""What the rest of the function does with the results of a branch."""

from __future__ import annotations

import ast
from typing import Any, NamedTuple

import torch

from . import syntax
from .choice import SIDES, Choice
from .operators import tensors_in
from .scope import Scope, storage_of
from .syntax import Block, Unsound
from .tracing import Trace, mark, trace

_EXITS = (ast.Return, ast.Raise, ast.Continue, ast.Break, ast.Yield, ast.YieldFrom)
_CONTROL = (ast.If, ast.IfExp, ast.Assert, ast.For, ast.While, ast.Try, ast.Continue)


class Rest(NamedTuple):
    trace: Trace  # its last part is "after"
    is_whole: bool  # whether it goes on to the function's `return`, whose values that part has


def rest_after(scope: Scope, start: str, after: Block) -> Rest | None:
    """Trace as much as can be of what follows `start`."""
    stop = next((index for index, one in enumerate(after) if syntax.holds([one], *_EXITS)), len(after))
    attempts: list[tuple[Block, list[ast.expr] | None]] = [(after[:stop], None)]
    match after[stop : stop + 1]:
        case [ast.Return(value=value)]:
            returned = value.elts if isinstance(value, ast.Tuple) else [value or ast.Constant(None)]
            attempts = [(after[:stop], returned)]
    simple = next((index for index, one in enumerate(after[:stop]) if hasattr(one, "body")), stop)
    if 0 < simple < stop:
        attempts.append((after[:simple], None))
    for statements, values in attempts:
        end = mark("after", [syntax.operand(one) for one in values or ()])
        if found := trace(scope, "\n".join([start, syntax.code(statements), end])):
            return Rest(found, values is not None)
    return None


def rest_after_side(choice: Choice, index: int, after: Block | None = None) -> Rest | None:
    start = [choice.setup, syntax.code(choice.sides[index]), mark("side", choice.results)]
    return rest_after(choice.scope, "\n".join(start), choice.branch.after if after is None else after)


def _storages(found: Trace) -> dict[int, int]:
    """From a fake tensor's to the live one's, since stand-ins share none."""
    return {storage_of(fake): storage_of(real) for fake, real in found.inputs}


def check_aliases(choice: Choice) -> None:
    """Both forms give new tensors. Where a side gave an old one, a later write must not be meant for both."""
    today = choice.today
    live = _storages(today)
    for name in choice.written_back | {name for name in choice.results if "." in name}:
        tensor = choice.scope.tensor(name)
        if tensor is not None and list(live.values()).count(storage_of(tensor)) > 1:
            raise Unsound(f"{name} is also read under another name")
    older = {name: one for name, one in today["setup"].values.items() if isinstance(one, torch.Tensor)}
    for index, side in enumerate(SIDES):
        values = dict(zip(choice.results, today[side].values.values(), strict=True))
        tensors = {name: storage_of(one) for name, one in values.items() if isinstance(one, torch.Tensor)}
        exposed = set()
        for name in tensors.keys() - choice.written_back:
            twins = {other for other, one in tensors.items() if one == tensors[name] and other != name}
            sources = {other for other, one in older.items() if storage_of(one) == tensors[name]}
            is_seen = any(
                choice.is_shared(one) or one in choice.branch.live - values.keys() for one in sources
            )
            if twins or is_seen or (not sources and tensors[name] in live):
                exposed |= {name, *twins, *(sources - values.keys())}
        if exposed and _is_written_later(choice, index, exposed):
            raise Unsound("a later write would no longer reach an alias")


def _writes_to(rest: Rest | None, results: set[str]) -> bool:
    if rest is None:
        return False
    live = _storages(rest.trace)

    def identity(tensor: torch.Tensor) -> int:
        return live.get(storage_of(tensor), storage_of(tensor))

    values = [one for name, one in rest.trace["side"].values.items() if name in results]
    return bool(set(map(identity, tensors_in(values))) & set(map(identity, rest.trace["after"].writes)))


def _is_written_later(choice: Choice, index: int, names: set[str]) -> bool:
    rest = rest_after_side(choice, index)
    is_traced = rest is not None and rest.is_whole
    if _writes_to(rest, names):
        return True
    if not is_traced:  # then leave out the loops and the other branches
        simple = [one for one in choice.branch.later if not syntax.holds([one], *_CONTROL)]
        if _writes_to(rest_after_side(choice, index, simple), names):
            return True
    # The source has to answer for what was not traced, and for the paths that were not taken.
    for statement in choice.branch.later:
        if names & set(syntax.written([statement])):
            return True
        if isinstance(statement, ast.Assign) and (is_traced or isinstance(statement.value, ast.BinOp)):
            names = names - set(syntax.assigned([statement]))
        elif names & set(syntax.read([statement])):
            names = names | set(syntax.assigned([statement]))
    return False


def is_only_computed_with(name: str, later: Block) -> bool:
    """Whether a tensor of no dimensions can stand for this Python number."""
    uses = (ast.BinOp, ast.UnaryOp, ast.AugAssign, ast.BoolOp, ast.If, ast.IfExp)
    parent: Any
    for parent in syntax.walk(later):
        for child in ast.iter_child_nodes(parent):
            is_read = isinstance(child, ast.Name) and child.id == name and isinstance(child.ctx, ast.Load)
            if is_read and not isinstance(parent, uses):
                return False
    return True
