"""Trace a branch on inputs that we have not seen: other sizes, other dtypes, and None.

Where the edit would go wrong for a kind of input that Python can tell from the rest, it gets a limit.
"""

from __future__ import annotations

import ast
import contextlib
from collections.abc import Iterator, Mapping
from typing import Any

import torch

from . import syntax
from .choice import Choice
from .conditions import Limit
from .sizes import Sizes
from .traits import Outcome, Trait, outcome_with


class Scenarios:
    def __init__(self, choice: Choice, known: set[Trait]) -> None:
        self._choice, self._scope, self._known = choice, choice.scope, known
        names = [*syntax.read(choice.branch.context), *choice.variables]
        inputs = {id(real) for _, real in choice.today.inputs}
        self._tensors = {
            name: tensor
            for name in names
            if (tensor := self._scope.tensor(name)) is not None
            and id(tensor) in inputs
            and name not in choice.definitions
        }
        self._data = {name: one for name, one in self._tensors.items() if self._scope.is_data(name)}

    def limits(self) -> list[Limit]:
        sizes = (
            [] if self._choice.condition.is_python else Sizes(self._choice, self._data, self._known).limits()
        )
        return list(dict.fromkeys([*self._none(), *sizes, *self._dtypes()]))

    def _outcome(self, changed: Mapping[str, Any]) -> Outcome:
        return outcome_with(self._choice, changed, self._known)

    def _none(self) -> Iterator[Limit]:
        for name in self._tensors:
            holds = _while_set(name, self._choice)
            if holds and (outcome := self._outcome({name: None})) is not Outcome.FINE:
                yield outcome.unless(holds)

    def _dtypes(self) -> Iterator[Limit]:
        floats = {name: one for name, one in self._tensors.items() if one.is_floating_point()}
        first = next((name for name in floats if name in self._data), None)
        if first is None:
            return
        weights = [real for _, real in self._choice.today.inputs if real.is_leaf and real.is_floating_point()]
        for dtype in {torch.float64, torch.float32, torch.bfloat16} - {floats[first].dtype}:
            changed = {name: torch.empty_like(one, dtype=dtype) for name, one in floats.items()}
            with _converted(set(weights) - set(floats.values()), dtype):
                outcome = self._outcome(changed)
            if outcome is not Outcome.FINE:
                yield Limit(f"{first}.dtype == {floats[first].dtype}")
                return
        whole = {
            name: torch.empty_like(one, dtype=torch.int64)
            for name, one in floats.items()
            if self._scope.may_be_whole_numbers(name)
        }
        has_weights = any(isinstance(one, torch.nn.Parameter) for one in weights)
        if whole and not has_weights and self._outcome(whole) is not Outcome.FINE:
            failing = [name for name, one in whole.items() if self._outcome({name: one}) is not Outcome.FINE]
            yield from (Limit(f"{name}.is_floating_point()") for name in failing or list(whole)[:1])


@contextlib.contextmanager
def _converted(weights: set[torch.Tensor], dtype: torch.dtype) -> Iterator[None]:
    """As `model.to(dtype)` would leave them."""
    kept = [(one, one.data) for one in weights]
    try:
        for one in weights:
            one.data = torch.empty_like(one, dtype=dtype)
        yield
    finally:
        for one, data in kept:
            one.data = data


def _while_set(name: str, choice: Choice) -> str | None:
    """Code for whether a variable has its tensor, if the source gives a reason to think that it may not."""
    scope = choice.scope
    owner, _, last = name.rpartition(".")
    if f"{name} is not None" in [limit.holds for limit in choice.condition.limits]:
        return None
    spelled = f".{last}" if owner else last
    starts: list[ast.expr | None] = []
    for node in ast.walk(scope.module if owner else scope.function):
        match node:
            case ast.Assign(targets=targets, value=value) if _names(targets, spelled):
                starts += getattr(value, "elts", [value])
            case ast.AnnAssign(target=target, value=value) if _names([target], spelled):
                starts.append(value)
            case ast.Call(args=[ast.Constant(value=first), value, *_]) if owner and first == last:
                starts.append(value)  # `register_buffer` and `setattr`
            case ast.arguments() if not owner:
                pairs = [*zip((node.posonlyargs + node.args)[::-1], node.defaults[::-1], strict=False)]
                pairs += [
                    (one, value)
                    for one, value in zip(node.kwonlyargs, node.kw_defaults, strict=True)
                    if value
                ]
                starts += [value for one, value in pairs if one.arg == name]
    if any(isinstance(one, ast.Constant) and one.value is None for one in starts):
        return f"{name} is not None"
    here = set(ast.walk(scope.function))
    is_made_here = owner and starts and all(one in here for one in starts)
    return f"getattr({owner}, {last!r}, None) is not None" if is_made_here else None


def _names(targets: list[ast.expr], spelled: str) -> bool:
    codes = [ast.unparse(one) for target in targets for one in getattr(target, "elts", [target])]
    return any(code.endswith(spelled) if spelled.startswith(".") else code == spelled for code in codes)
