"""From a known kind of failure to its headline, its line and our hint.

To add one, add a `Rule` to the module of its topic, and a cell that triggers it to tests/data/cases/kinds.
Then record that cell's evidence with tests/diagnose/record_evidence.py.
"""

from __future__ import annotations

from ipy_inductor.diagnose.evidence import Evidence

from . import (
    autograd,
    breaks,
    data_dependent,
    internal,
    library,
    machine,
    operators,
    shapes,
    tracing,
    usage,
    wrapper,
)
from .rule import Cause, Rule

# The first that applies is used: one right hint is worth more than several near ones.
RULES: tuple[Rule, ...] = (
    *wrapper.RULES,
    *machine.RULES,
    *operators.RULES,
    *autograd.RULES,
    *shapes.RULES,
    *data_dependent.RULES,
    *usage.RULES,
    *tracing.RULES,
    *breaks.RULES,
    *internal.RULES,
)


def cause_of(evidence: Evidence) -> Cause | None:
    for rule in RULES:
        if cause := rule(evidence):
            return library.for_the_user(cause, evidence) if rule.asks_for_rewrite else cause
    return None
