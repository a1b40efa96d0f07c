"""From a known kind of failure to its headline, its line and our hint.

To add one, add a `Rule` to the module of its topic, and a cell that triggers it to tests/data/cases/kinds.
"""

from __future__ import annotations

from ipy_inductor.diagnose.evidence import Evidence

from . import autograd, data_dependent, machine, operators, shapes, tracing, usage
from .rule import Cause, Rule

# The first that applies is used: one right hint is worth more than several near ones.
RULES: tuple[Rule, ...] = (
    *machine.RULES,
    *operators.RULES,
    *autograd.RULES,
    *shapes.RULES,
    *data_dependent.RULES,
    *usage.RULES,
    *tracing.RULES,
)


def cause_of(evidence: Evidence) -> Cause | None:
    return next(filter(None, (rule(evidence) for rule in RULES)), None)
