"""Which gradients each side gives. After an edit, the side not taken gives zeros where it gave none."""

from __future__ import annotations

import dataclasses
import enum
from collections.abc import Collection, Iterable
from typing import Any

import torch

from . import syntax
from .afterwards import rest_after_side
from .choice import SIDES, Choice
from .definitions import needed_for
from .tracing import Trace


class Zeros(enum.IntEnum):
    """The worst place that those zeros reach and that the side taken does not."""

    NOWHERE = 0
    OPERATORS = 1  # whose backward may make NaN of them
    INPUTS = 2
    PARAMETERS = 3


def _history(values: Iterable[Any], stop: Collection[Any] = ()) -> set[Any]:
    """Autograd's nodes behind these values."""
    waiting = [one.grad_fn for one in values if isinstance(one, torch.Tensor)]
    found = set()
    while waiting:
        node = waiting.pop()
        if node is not None and node not in found and node not in stop:
            found.add(node)
            waiting += [earlier for earlier, _ in node.next_functions]
    return found


def _one_sided(choice: Choice) -> list[str]:
    """The variables that give some result its gradient on one side only."""
    nodes: set[Any] = set()
    for _, one, other in choice.pairs(choice.today):
        nodes |= _history([one]) ^ _history([other])
    return [
        name for name, one in choice.today["setup"].values.items() if getattr(one, "grad_fn", None) in nodes
    ]


def with_own_definitions(choice: Choice) -> Choice:
    """A side computes again what only it uses. Otherwise zeros would run back through `x.norm()`, and give NaN."""
    risky = [
        name
        for name in _one_sided(choice)
        if not all(
            choice.today[f"defining {one}"].keeps_zero_gradients
            for one in needed_for([name], choice.definitions)
        )
    ]
    sides = []
    for side in choice.sides:
        needed, sure = syntax.flow(side)
        used = needed | (set(choice.results) - sure)
        sides.append([*needed_for(used.intersection(risky), choice.definitions).values(), *side])
    return dataclasses.replace(choice, sides=(sides[0], sides[1])) if risky else choice


def to_guard(choice: Choice, index: int) -> list[str] | None:
    """The variables that the side's NaN must be kept from, under `torch.where`. None if some have no name here."""
    part = choice.today[SIDES[index]]
    if part.keeps_zero_gradients:
        return []
    nodes = {name: getattr(one, "grad_fn", None) for name, one in choice.today["setup"].values.items()}
    needed = syntax.flow(choice.sides[index])[0]
    inside = _history(part.values.values(), stop=set(nodes.values()))
    if any(fake.grad_fn in inside for fake, _ in choice.today.inputs):
        return None
    reached = {earlier for node in inside for earlier, _ in node.next_functions}
    return [name for name, node in nodes.items() if node is not None and node in reached and name in needed]


def _live_history(found: Trace, value: Any) -> set[Any]:
    """It goes on into the frame's own graph. A leaf stands for itself, as does any input while gradients are off."""
    nodes = _history([value])
    inputs = [real for fake, real in found.inputs if fake.grad_fn in nodes]
    if not torch.is_grad_enabled():
        return set(inputs)
    leaves = {real for real in inputs if real.is_leaf and real.requires_grad}
    return leaves | {getattr(node, "variable", node) for node in _history(inputs)}


def _worst(differing: set[Any]) -> Zeros:
    leaves = [one for one in differing if isinstance(one, torch.Tensor)]
    if any(isinstance(one, torch.nn.Parameter) for one in leaves):
        return Zeros.PARAMETERS
    return Zeros.INPUTS if leaves else Zeros.OPERATORS if differing else Zeros.NOWHERE


def where_zeros_go(choice: Choice) -> Zeros:
    today = choice.today
    worst = max(
        _worst(_live_history(today, one) ^ _live_history(today, other))
        for _, one, other in choice.pairs(today)
    )
    if worst:  # the rest of the function may use those tensors whichever side is taken
        worst = min(worst, _in_what_is_returned(choice))
    made_here = set(syntax.assigned(choice.branch.context)) - choice.definitions.keys()
    if any(_live_history(today, today["setup"].values[name]) for name in made_here & set(_one_sided(choice))):
        worst = max(worst, Zeros.OPERATORS)
    return worst


def _in_what_is_returned(choice: Choice) -> Zeros:
    histories = []
    for index in (0, 1):
        rest = None if any("." in name for name in choice.results) else rest_after_side(choice, index)
        if rest is None or not rest.is_whole or rest.trace.has_python_effects or rest.trace["after"].writes:
            return Zeros.PARAMETERS
        values = rest.trace["after"].values.values()
        if any(isinstance(value, str) for value in values) or not _history(values):
            return Zeros.PARAMETERS
        histories.append([_live_history(rest.trace, value) for value in values])
    return max(_worst(one ^ other) for one, other in zip(*histories, strict=True))


def must_have_none(choice: Choice) -> list[torch.Tensor]:
    """The live tensors for which a gradient would make the side not taken raise.

    An operator may have no derivative, and `copy_` refuses a leaf and spoils a saved tensor.
    """
    nodes: set[Any] = set()
    for name, *pair in choice.pairs(choice.today):
        history = _history(pair)
        if name in choice.written_back or any(node.name().endswith("NotImplemented") for node in history):
            nodes |= history
    return [real for fake, real in choice.today.inputs if fake.grad_fn in nodes]
