"""The sizes at which both sides of a branch run, and give equal shapes."""

from __future__ import annotations

import collections
from collections.abc import Iterator
from typing import Any

import torch

from .choice import Choice
from .conditions import Limit
from .syntax import Unsound
from .tracing import Trace
from .traits import Outcome, Trait, outcome_with

_Dimension = tuple[str, int]  # of a variable
_Groups = dict[str, list[_Dimension]]  # those that operators have tied to one another, by their symbol


class Sizes:
    def __init__(self, choice: Choice, tensors: dict[str, torch.Tensor], known: set[Trait]) -> None:
        self._choice, self._tensors, self._known = choice, dict(tensors), known

    def limits(self) -> list[Limit]:
        self._widen()
        found = self._choice.traced(self._tensors, symbolic=True)
        if found is None:
            raise Unsound("it cannot be traced with symbolic sizes")
        fakes = {id(real): fake for fake, real in found.inputs}
        shapes = {name: fakes.pop(id(self._choice.scope.values[name]), None) for name in self._tensors}
        fixed = {
            size for fake in fakes.values() for size in fake.shape if isinstance(size, int)
        }  # by weights
        groups: _Groups = collections.defaultdict(list)
        for name, fake in shapes.items():
            for dimension, size in enumerate(getattr(fake, "shape", ())):
                if not (str(size).isdigit() and int(size) in {0, 1, *fixed}):
                    groups[str(size)].append((name, dimension))
        limits = [] if Trait.SHAPE in self._known else self._while_equal(found, groups)
        when_empty, smallest = {}, self._tensors
        for group in groups.values():
            name, dimension = group[0]
            bad = self._bad_sizes(group, shapes[name].shape[dimension])
            if list(bad) == [0]:
                when_empty[group[0]] = bad[0]
            elif bad:
                limits.append(self._without(group[0], bad, is_alone=len(groups) == 1))
            today = self._tensors[name].shape[dimension]
            smallest = _resized(smallest, group, min(today, max(bad, default=0) + 1))
        # An operator may ask about several sizes at once, as `x.flatten().topk(5)` does.
        if len(groups) > 1 and outcome_with(self._choice, smallest, self._known) is not Outcome.FINE:
            names = dict.fromkeys(group[0][0] for group in groups.values())
            limits += [
                Limit(f"{name}.numel() >= {self._choice.scope.values[name].numel()}") for name in names
            ]
        return [*self._while_not_empty(when_empty), *limits]

    def _widen(self) -> None:
        """No symbol stands for a size of 0 or 1, so a batch of one is made larger first."""
        for dimension in range(max((one.dim() for one in self._tensors.values()), default=0)):
            sizes = {
                name: one.shape[dimension] for name, one in self._tensors.items() if one.dim() > dimension
            }
            small = [(name, dimension) for name, size in sizes.items() if size < 2]
            if not small:
                continue
            wider = _resized(self._tensors, small, 3)
            outcome = outcome_with(self._choice, wider, self._known)
            if outcome is Outcome.WORSE:
                raise Unsound("the sides agree only at a size of 1")
            if outcome is Outcome.FINE and self._choice.traced(wider):
                self._tensors = wider

    def _while_equal(self, found: Trace, groups: _Groups) -> list[Limit]:
        """Two sizes of a result that no operator ties together. Their groups become one."""
        limits, merges = [], []
        for _, *values in self._choice.pairs(found):
            one, other = (list(map(str, getattr(value, "shape", ()))) for value in values)
            unequal = [
                sorted(two, key=str.isdigit) for two in zip(one, other, strict=True) if len(set(two)) > 1
            ]
            merges += unequal
            for pair in unequal:
                match [groups[size][0] for size in pair if size in groups]:
                    case [(first, at), (second, other_at)]:
                        ranks = {self._tensors[first].dim(), self._tensors[second].dim(), len(unequal)}
                        if len(ranks) == 1 and at == other_at:
                            limits.append(Limit(f"{first}.shape == {second}.shape"))
                        else:
                            limits.append(Limit(f"{first}.shape[{at}] == {second}.shape[{other_at}]"))
                    case [(first, at)] if at > 0 and pair[1].isdigit():
                        limits.append(Limit(f"{first}.shape[{at}] == {pair[1]}"))
                    case _:
                        raise Unsound("the sides agree only at today's batch size")
        for size, same in merges:
            merged = groups.pop(size, [])
            if same in groups:
                groups[same] += merged
        return limits

    def _bad_sizes(self, group: list[_Dimension], symbol: Any) -> dict[int, Outcome]:
        """Symbols assume 2 or more, so 0 and 1 are tried, and then the largest size that the guards rule out."""
        today = self._tensors[group[0][0]].shape[group[0][1]]
        least = 2 if str(symbol).isdigit() else int(symbol.node.shape_env.bound_sympy(symbol.node.expr).lower)
        sizes = sorted({0, 1, max(least, 2) - 1, today + 1, 2 * today + 1})
        found = {
            size: outcome_with(self._choice, _resized(self._tensors, group, size), self._known)
            for size in sizes
        }
        return {size: outcome for size, outcome in found.items() if outcome is not Outcome.FINE}

    def _without(self, dimension: _Dimension, bad: dict[int, Outcome], is_alone: bool) -> Limit:
        name, at = dimension
        today = self._tensors[name].shape[at]
        larger = [outcome for size, outcome in bad.items() if size > today]
        if Outcome.WORSE in larger:
            raise Unsound("the sides agree only at today's size")
        if larger:
            return Limit(f"{name}.shape[{at}] == {today}")
        is_one_side = is_alone and len(set(bad.values())) == 1 and 0 in bad and 1 in bad
        return (bad[0] if is_one_side else Outcome.WORSE).unless(f"{name}.shape[{at}] > {max(bad)}")

    def _while_not_empty(self, outcomes: dict[_Dimension, Outcome]) -> Iterator[Limit]:
        for (name, at), outcome in outcomes.items():
            is_any = all(outcomes.get((name, one)) is outcome for one in range(self._tensors[name].dim()))
            yield outcome.unless(f"{name}.numel() > 0" if is_any else f"{name}.shape[{at}] > 0")


def _resized(
    tensors: dict[str, torch.Tensor], dimensions: list[_Dimension], size: int
) -> dict[str, torch.Tensor]:
    shapes = {name: list(tensors[name].shape) for name, _ in dimensions}
    for name, dimension in dimensions:
        shapes[name][dimension] = size
    return {**tensors, **{name: tensors[name].new_empty(shape) for name, shape in shapes.items()}}
