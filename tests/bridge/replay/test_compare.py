"""The rules that tell a wrong result from rounding."""

import pytest
import torch

from ipy_inductor.bridge.replay.compare import Tolerance
from ipy_inductor.bridge.replay.reference import comparison_with
from ipy_inductor.bridge.replay.subjects.graph import GraphRun


def judged(function, wrong, *inputs, tolerance=None):
    """What the judge says of `wrong` as a compiled form of `function`, and whether that is rounding."""

    def run(callee, wide=False):
        torch.manual_seed(0)
        call = GraphRun(callee, inputs, [f"x{n}" for n in range(len(inputs))], [], wide=wide)
        call.forward()
        if call.has_backward:
            call.backward()
        return call.results

    judge = comparison_with(run(function), tolerance or Tolerance(), lambda wide: run(function, wide))
    found = judge.first_difference(run(wrong))
    return found and found.text, judge.is_rounding(run(wrong))


def difference(*arguments, **options):
    return judged(*arguments, **options)[0]


def normal(*shape, dtype=torch.float32):
    return torch.randn(shape, generator=torch.Generator().manual_seed(1)).to(dtype)


def with_last(tensor, value):
    tensor = tensor.clone()
    tensor.view(-1)[-1] = value
    return tensor


@pytest.mark.parametrize(
    ("wrong", "says"),
    [
        (lambda x: x.sin()[None], "has shape [1, 100] where eager has [100]"),
        (lambda x: x.sin().double(), "has dtype torch.float64 where eager has torch.float32"),
        (lambda x: with_last(x.sin(), torch.nan), "is NaN where eager is not"),
        (lambda x: with_last(x.sin(), torch.inf), "is infinite where eager is not"),
        (lambda x: with_last(x.sin(), 2), "differs in 1 of 100 elements"),
        (lambda x: x.sin() * 1.001, "the output differs in"),
        (lambda x: x.sin_(), "the input x0, after the call, differs"),
    ],
)
def test_says_how_a_result_is_wrong(wrong, says):
    assert says in difference(torch.sin, wrong, normal(100))


def test_a_wrong_gradient_behind_a_right_output():
    found = difference(lambda x: x * x, lambda x: x * x.detach(), normal(10).requires_grad_())
    assert found.startswith("the gradient of x0 differs in 10 of 10")


def test_one_wrong_element_among_many_in_bfloat16():
    x = normal(200_000, dtype=torch.bfloat16)
    assert "1 of 200,000" in difference(lambda x: x.sin() * 3, lambda x: with_last(x.sin() * 3, 9), x)


def test_tiny_values_are_not_excused_by_an_absolute_tolerance():
    assert difference(lambda x: x * 1e-9, lambda x: x * 2e-9, normal(50))


def test_a_masks_fill_value_excuses_nothing():
    def masked(x):
        return (x * 1.1).masked_fill(x > 1, -1.2345e30) * 1.3

    assert difference(masked, lambda x: masked(x) + 0.1, normal(100))


def test_large_integers_are_compared_exactly():
    assert difference(lambda x: x + 1, lambda x: x + 2, torch.full((4,), 1 << 60))


def test_exact_inputs_do_not_excuse_a_wrong_floor():
    assert difference(lambda x: (x * 2).floor(), lambda x: (x * 2).ceil() - 1, torch.arange(1.0, 9.0))


def test_a_float64_run_that_means_something_else_excuses_nothing():
    def resolution(x):
        return x * torch.finfo(x.dtype).eps

    assert difference(resolution, lambda x: resolution(x) * 3, normal(20))


def test_a_value_that_eager_rounds_away_differs_by_rounding_and_a_fault_does_not():
    def total(x):
        return sum(x.unbind())

    x = normal(3000, 4).abs().bfloat16()
    assert not torch.allclose(total(x), x.sum(0), rtol=0.1)
    assert [bool(part) for part in judged(total, lambda x: x.sum(0), x)] == [True, True]
    assert [bool(part) for part in judged(total, lambda x: x.sum(0) * 2, x)] == [True, False]
    assert difference(total, lambda x: x.sum(0), x[:100]) is None


def test_cancellation_is_rounding():
    def centred_sum(x):
        return (x - x.mean(0)).sum(0)

    x = normal(500, 6)
    assert not torch.allclose(centred_sum(x), centred_sum(x.flip(0)), rtol=0.01, atol=0)
    assert difference(centred_sum, lambda x: centred_sum(x.flip(0)), x) is None


def test_a_result_that_is_exactly_zero_may_be_any_noise_but_nothing_more():
    def centred_sum(x):
        return (x - x.mean(0)).sum(0)

    x = normal(500, 6)
    assert difference(centred_sum, lambda x: centred_sum(x) * 30, x) is None
    assert difference(centred_sum, lambda x: centred_sum(x) + 0.1, x)


def test_a_near_tie_may_fall_either_way():
    def larger(x):
        return (x * 0.1) * 3 > x * 0.3

    def reordered(x):
        return (x * 3) * 0.1 > x * 0.3

    x = normal(100)
    assert not torch.equal(larger(x), reordered(x))
    assert difference(larger, reordered, x) is None


def test_a_rare_tie_may_move_a_gradient_but_a_fault_as_small_may_not():
    x = normal(2000).abs() + 1
    x[-8:] = 0.7 * (1 + 16 * torch.finfo(x.dtype).eps)

    def gate(x, scale=1.0):
        return (x * 0.3 - 0.21 * scale).relu()

    def rounded_otherwise(x):
        return gate(x, with_last(torch.ones_like(x), 1.00001))

    def wrong_in_one(x):
        return gate(x) + (x - x.detach()) * with_last(torch.zeros_like(x), 0.3)

    assert difference(gate, rounded_otherwise, x.requires_grad_()) is None
    assert "gradient of x0 differs in 1 of" in difference(
        gate, wrong_in_one, x[:-8].detach().requires_grad_()
    )


def test_uninitialised_memory_is_not_compared():
    def half_filled(x, make=torch.empty):
        out = make(8)
        out[:4] = x
        return out

    def sevens(size):
        return torch.full((size,), 7.0)

    assert difference(half_filled, lambda x: half_filled(x, sevens), normal(4)) is None
    assert difference(half_filled, lambda x: half_filled(-x, sevens), normal(4))


def test_a_given_tolerance_decides_alone():
    x = normal(100)
    assert difference(torch.exp, lambda x: x.exp() * 1.001, x, tolerance=Tolerance(rtol=0.01)) is None
    text, is_rounding = judged(torch.exp, lambda x: x.exp() * 1.000001, x, tolerance=Tolerance(rtol=1e-8))
    assert text.endswith("with rtol=1e-08 and atol=0") and is_rounding
