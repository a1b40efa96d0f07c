"""A model was compiled, and the cell went round the wrapper."""

from __future__ import annotations

import ast
import collections
from collections.abc import Iterable
from typing import NamedTuple

from ipy_inductor.report.record import Finding, new_finding

from .. import locations, syntax, written
from ..evidence import Place
from ..locations import Sources


class Detour(NamedTuple):
    model: str  # the name of its class
    attribute: str | None  # what was called through the wrapper; None if the wrapper was thrown away
    stack: tuple[Place, ...]  # outermost first


def findings(detours: Iterable[Detour], sources: Sources) -> list[Finding]:
    same: dict[tuple[str, str | None], list[Detour]] = collections.defaultdict(list)
    for detour in detours:
        same[detour.model, detour.attribute].append(detour)
    return [_finding(group, sources) for group in same.values()]


def _finding(group: list[Detour], sources: Sources) -> Finding:
    model, attribute, stack = group[0]
    places = [place for detour in group for place in locations.rank_stack(detour.stack)[:1]]
    if attribute is None:
        headline = f"The result of `torch.compile` is thrown away, so the {model} stays in eager"
        hint = "Assign the result, as in `model = torch.compile(model)`, or compile in place with `model.compile()`."
    else:
        headline = (
            f"`{attribute}` ran the {model} in eager: it is the original model's, not the compiled wrapper's"
        )
        hint = (
            f"`torch.compile(model)` compiles only calls of the wrapper itself. Compile what `{attribute}` runs in "
            "place: `model.compile()` if it calls the model, or else `compile()` on each submodule that it calls."
        )
        places[1:1] = _made_at(stack, attribute)
    finding = new_finding("bypassed", headline)
    finding["rule"], finding["count"], finding["hints"] = "bypassed", len(group), [hint]
    finding["locations"] = locations.distinct(map(sources.locate, places))
    return finding


def _made_at(stack: tuple[Place, ...], attribute: str) -> list[Place]:
    for call in syntax.calls_at(stack[-1]):
        if isinstance(call.func, ast.Attribute) and call.func.attr == attribute:
            made = written.result_of_compile(ast.unparse(call.func.value), stack)
            return [made[0]] if made else []
    return []
