"""Compare one graph with eager, and find the first operator at which they part."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable

from ipy_inductor.bridge.isolation.replayer import Replayer
from ipy_inductor.bridge.replay.attempt import Variant
from ipy_inductor.bridge.replay.outcome import Outcome
from ipy_inductor.diagnose.evidence import Suspect

from .search import Clock, OutOfTime


def compare(replayer: Replayer, variant: Variant, timeout: float | None) -> tuple[Outcome, Variant]:
    """The outcome, and the variant that gave it. A graph with random numbers takes a second attempt."""
    outcome = replayer.attempt(variant, timeout)
    if not (outcome.passed and outcome.is_random):
        return outcome, variant
    steady = dataclasses.replace(variant, steady=True, list_operators=False)
    second = replayer.attempt(steady, timeout)
    second.uses = outcome.uses
    if second.passed:
        second.caveats.append(f"Values were compared with {steadied(second)}.")
        return second, steady
    if differs(second) and not second.is_random:
        return second, steady
    # Compiled code may draw the same numbers in another order, so a difference proves nothing.
    outcome.caveats.append(
        "Values were skipped, since they are random; only shapes and dtypes were compared."
    )
    return outcome, variant


def steadied(outcome: Outcome) -> str:
    """How a steady variant did without chance."""
    return "the same random numbers, and any dropout off" if outcome.is_random else "dropout off"


def differs(outcome: Outcome) -> bool:
    return outcome.symptom is not None and outcome.symptom.kind == "mismatch"


def first_to_fail(
    replayer: Replayer,
    variant: Variant,
    timeout: float | None,
    clock: Clock,
    fails: Callable[[Outcome], bool],
) -> list[Suspect]:
    """Bisect on how much of the graph is compiled. If time runs out, the steps in doubt are guesses."""
    steps = replayer.steps()
    good, bad, certain = 0, len(steps), True
    try:
        while bad - good > 1:
            middle = (good + bad) // 2
            clock.doing = f"finding the first operator that goes wrong, among {bad - good}"
            outcome = replayer.attempt(dataclasses.replace(variant, steps=middle), timeout)
            if fails(outcome):
                bad = middle
            else:
                good, certain = middle, outcome.passed
    except OutOfTime:
        certain = False
    return [Suspect(None, origin, guess=not certain) for origin in steps[good:bad]]
