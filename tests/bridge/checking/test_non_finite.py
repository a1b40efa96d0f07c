"""Where a NaN or an infinity comes from, and which ones are meant."""

import pytest
import torch

from ipy_inductor.bridge.checking import non_finite
from ipy_inductor.bridge.replay.subjects.graph import Graph


def first(function, x, compiled=None):
    graphs = []
    torch.compile(function, backend=lambda module, _: graphs.append(module) or module)(x)
    graph = Graph(graphs[0], [x], [])
    run = graph.run_with(compiled or graph.module)
    run.forward()
    return non_finite.first(graph, run.results, None)


X = torch.tensor([[1.0, 200.0], [-1.0, -2.0]])


@pytest.mark.parametrize(
    ("function", "operator"),
    [
        (lambda x: (x.sin() + x.log()).sum(), "log"),
        (lambda x: x.exp() / x.exp().sum(), "exp"),  # the overflow, not the division that makes it NaN
        (lambda x: x.masked_fill(x < 0, -torch.inf).softmax(-1), "softmax"),
        (lambda x: x.log().nan_to_num() + x.sqrt(), "sqrt"),  # the first NaN is dealt with
        (lambda x: x.clone().acos_()[0] + 1, "acos_"),
    ],
)
def test_names_the_operator_behind_the_result(function, operator):
    found = first(function, X)
    assert (found.source.origin.target, found.is_nan) == (operator, True)


@pytest.mark.parametrize(
    ("function", "x"),
    [
        (lambda x: x.masked_fill(x < 0, -torch.inf) + 1, X),
        (lambda x: x + 1, torch.tensor([0, -torch.inf])),
        (lambda x: torch.where(x > 0, x.log(), 0), X),
    ],
)
def test_a_mask_or_a_value_that_is_never_used_is_no_finding(function, x):
    assert first(function, x) is None


def test_a_nan_that_came_in_is_not_blamed_on_an_operator():
    source = first(lambda x: x + 1, torch.tensor([torch.nan, 0])).source
    assert (source.name, source.origin) == ("the input x", None)


def test_says_when_eager_does_not_have_it():
    assert first(lambda x: x + 1, X, compiled=torch.log).source is None
