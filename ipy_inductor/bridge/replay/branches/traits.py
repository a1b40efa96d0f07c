"""What one trace of both sides shows."""

from __future__ import annotations

import ast
import dataclasses
import enum
from collections.abc import Iterator, Mapping
from typing import Any

import torch

from . import syntax
from .choice import SIDES, Choice
from .conditions import Limit
from .syntax import Block, Unsound
from .tracing import Trace, mark, trace


class Trait(enum.Enum):
    """What stands in the way of computing both sides and choosing."""

    EFFECTS = enum.auto()
    RANDOM = enum.auto()
    CAN_RAISE = enum.auto()
    SHAPE = enum.auto()
    DTYPE = enum.auto()
    KIND = enum.auto()  # None against a tensor, or two devices


class Outcome(enum.IntEnum):
    ONLY_TRUE = 0  # the other side raises
    ONLY_FALSE = 1
    FINE = 2  # or the original raises too
    WORSE = 3

    def unless(self, holds: str) -> Limit:
        """The limit that keeps such inputs from the edit."""
        return Limit(holds, None if self is Outcome.WORSE else int(self))


def mismatches(one: Any, other: Any) -> set[Trait]:
    tensors = [value for value in (one, other) if isinstance(value, torch.Tensor)]
    if (one is None) != (other is None) or len({tensor.device for tensor in tensors}) > 1:
        return {Trait.KIND}
    shapes = {str(tuple(getattr(value, "shape", ()))) for value in (one, other)}
    dtypes = {tensor.dtype for tensor in tensors}
    if len(tensors) == 1 and isinstance(one if other is tensors[0] else other, (float, torch.SymFloat)):
        dtypes.add(torch.result_type(tensors[0], 1.0))
    return {trait for trait, found in ((Trait.SHAPE, shapes), (Trait.DTYPE, dtypes)) if len(found) > 1}


def traits_of(choice: Choice, found: Trace) -> set[Trait]:
    parts = [found[side] for side in SIDES]
    holding = {
        Trait.EFFECTS: found.has_python_effects or any(part.writes for part in parts),
        Trait.RANDOM: any(part.is_random for part in parts),
        Trait.CAN_RAISE: any(part.can_raise for part in parts),
    }
    traits = {trait for trait, holds in holding.items() if holds}
    return traits.union(*(mismatches(one, other) for _, one, other in choice.pairs(found)))


def traits_in_either_mode(choice: Choice) -> set[Trait]:
    traits = traits_of(choice, choice.today)
    for mode in (True, False):
        with choice.scope.training(choice.variables, mode) as has_changed:
            found = choice.traced() if has_changed else choice.today
        if found is None:
            raise Unsound(f"a side raises, or cannot be traced, after train({mode})")
        traits |= traits_of(choice, found)
    return traits


def traits_on_other_paths(choice: Choice) -> set[Trait]:
    """A side may have an `if self.option` of its own, which another instance takes the other way."""
    if not syntax.holds([*choice.sides[0], *choice.sides[1]], ast.If):
        return set()
    traits: set[Trait] = set()
    for index, side in enumerate(choice.sides):
        for path in _paths(side):
            sides = (path, choice.sides[1]) if index == 0 else (choice.sides[0], path)
            forced = dataclasses.replace(choice, sides=sides)
            if found := forced.traced():
                traits |= traits_of(forced, found)
    return traits


def _paths(block: Block) -> Iterator[Block]:
    """The block with each arm in turn in place of its `if`."""
    for index, statement in enumerate(block):
        for arm in (statement.body, statement.orelse) if isinstance(statement, ast.If) else ():
            for path in list(_paths(arm)) or [arm]:
                yield [*block[:index], *path, *block[index + 1 :]]


def outcome_with(choice: Choice, changed: Mapping[str, Any], known: set[Trait]) -> Outcome:
    """With other values for some variables. `known` has the traits that today's show already."""
    if found := choice.traced(changed):
        return Outcome.FINE if traits_of(choice, found) <= known else Outcome.WORSE
    if not trace(choice.scope, f"{choice.setup}\n{mark('test', [choice.condition.first])}", changed):
        return Outcome.FINE
    if not choice.traced(changed, sides=()):
        return Outcome.WORSE
    working = [index for index in (0, 1) if choice.traced(changed, sides=[index])]
    return Outcome.WORSE if working[1:] else Outcome(working[0]) if working else Outcome.FINE
