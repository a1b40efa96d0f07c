"""From a known kind of failure to its headline, its line and our hint.

To add one, add a `Rule` to the module of its topic, and a cell that triggers it to tests/data/cases/kinds.
"""

from __future__ import annotations

from . import autograd, machine, operators, shapes, tracing, usage
from .rule import Cause, Explain, Facts

# The first that applies is used: one right hint is worth more than several near ones.
RULES: tuple[Explain, ...] = (
    *machine.RULES,
    *operators.RULES,
    *autograd.RULES,
    *shapes.RULES,
    *usage.RULES,
    *tracing.RULES,
)


def cause_of(facts: Facts) -> Cause | None:
    return next(filter(None, (rule(facts) for rule in RULES)), None)
