"""Every cure's own examples, and the catalogue against the rules."""

import importlib
import pkgutil

import pytest
import torch._dynamo
from support import cases
from support.situations import rewritten, situation_in

from ipy_inductor.remedy import cures
from ipy_inductor.remedy.plans import Plan, Rank

EXAMPLES = {
    f"{module.name.rpartition('.')[2]}-{number}": example
    for module in pkgutil.walk_packages(cures.__path__, f"{cures.__name__}.")
    for number, example in enumerate(getattr(importlib.import_module(module.name), "EXAMPLES", ()))
}


@pytest.mark.parametrize("example", EXAMPLES.values(), ids=EXAMPLES)
def test_a_proposal_changes_what_its_example_says_and_nothing_else(example):
    with torch._dynamo.config.patch(allow_ignore_mark_dynamic=False):  # which one example sets
        situation, source = situation_in(
            example.source.replace("  # <-", cases.MARK),
            example.symbols,
            names=example.names,
            text=example.text,
        )
        proposed = list(example.proposal(situation))
    if example.gives is None:
        assert proposed == []
    else:
        result = Plan((proposed[0],)).code + rewritten(source, proposed[0])
        assert example.gives in result and example.keeps in result


def test_every_proposal_in_the_catalogue_exists():
    listed = [name for names in (*cures.BY_RULE.values(), *cures.GENERAL.values()) for name in names]
    assert all(callable(cures.proposal(name)) for name in listed)
    assert cures.GENERAL.keys() <= Rank.__members__.keys()
