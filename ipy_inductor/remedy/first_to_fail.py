"""Find the first operator at which a graph goes wrong."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable

from ipy_inductor.bridge.isolation.replayer import Replayer
from ipy_inductor.bridge.replay.outcome import Outcome
from ipy_inductor.bridge.replay.subjects.graph import Graph
from ipy_inductor.bridge.replay.variant import Variant
from ipy_inductor.diagnose.evidence import Suspect

from .search import Clock, OutOfTime


def first_to_fail(
    replayer: Replayer[Graph], variant: Variant, clock: Clock, fails: Callable[[Outcome], bool]
) -> list[Suspect]:
    """Bisect on how much of the graph is compiled. If time runs out, the steps in doubt are guesses."""
    steps = replayer.subject.steps()
    good, bad, certain = 0, len(steps), True
    try:
        while bad - good > 1:
            middle = (good + bad) // 2
            clock.doing = f"finding the first operator that goes wrong, among {bad - good}"
            outcome = replayer.attempt(dataclasses.replace(variant, steps=middle))
            if fails(outcome):
                bad = middle
            else:
                good, certain = middle, outcome.passed
    except OutOfTime:
        certain = False
    return [Suspect(None, origin, guess=not certain) for origin in steps[good:bad]]
