"""Move the boundary: compile a model in place, or only the submodules of it that Dynamo traces whole."""

from __future__ import annotations

import functools
from collections.abc import Iterator

from ipy_inductor.bridge.replay import regions
from ipy_inductor.plain import count
from ipy_inductor.remedy.plans import Cure, Rank

from . import compile_call
from .situation import Situation

_MAX_NAMED = 3


def largest_that_trace(situation: Situation) -> Iterator[Cure]:
    if not (situation.is_fatal and situation.is_tracing) or situation.plan.rank >= Rank.BOUNDARY:
        return
    if (call := compile_call.find(situation)) is None:
        return
    visitor = functools.partial(regions.find, situation.frames)
    for found in situation.visit_call(call.called.name, visitor) or ():
        if situation.replays_cell or not found[0].root:
            yield _compiling_only(found, call)


def _compiling_only(found: list[regions.Region], call: compile_call.CompileCall) -> Cure:
    names = [f"`{'.'.join(filter(None, region))}`" for region in found]
    listed = (
        " and ".join(names) if len(names) <= _MAX_NAMED else count(len(names), "group") + " of submodules"
    )
    sources, live = call.replaced_by_regions(found, {"fullgraph": "True"})
    return Cure(
        f"Compile only {listed}, with `fullgraph=True` on each",
        "The code between these regions runs in eager.",
        sources=sources,
        live=live,
        rank=Rank.BOUNDARY,
        regions=tuple(region.path for region in found),
    )


def in_place(situation: Situation) -> Iterator[Cure]:
    """For a wrapper that the code went round, as `generate` does."""
    for called in situation.outcome.never_called if situation.replays_cell else ():
        if call := compile_call.find(situation, called):
            sources, live = call.replaced_by_regions([regions.Region(None, "")], {})
            cost = "Every call of the model is then compiled, also those that its own methods make."
            yield Cure(
                f"Compile the {called.name} in place, with `compile()`", cost, sources=sources, live=live
            )
            sources, live = call.replaced_by_regions([regions.Region(None, "*")], {})
            title, cost = (
                f"Compile each submodule of the {called.name} in place",
                "The code between them runs in eager.",
            )
            yield Cure(title, cost, sources=sources, live=live, rank=Rank.GENERAL)
