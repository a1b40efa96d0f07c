"""A comparison takes its precision from torch's settings. The CPU's stand for CUDA's."""

import pytest
import torch
from torch.nn import functional

from ipy_inductor.bridge.replay.compare import Comparison, Tolerance
from ipy_inductor.bridge.replay.reference import comparison_with
from ipy_inductor.bridge.replay.results import Key, gradient_of

OUTPUT = Key("output", "the output")
PRODUCTS = {
    "conv": (functional.conv2d, (2, 3, 12, 12), (8, 3, 3, 3)),
    "matmul": (functional.linear, (32, 48), (16, 48)),
}


@pytest.fixture
def allow_tf32():
    def allow(setting, precision="tf32"):
        getattr(torch.backends.mkldnn, setting).fp32_precision = precision

    yield allow
    for setting in PRODUCTS:
        allow(setting, "none")


def cut_off(tensor):
    return (tensor.view(torch.int32) & -(1 << 13)).view(torch.float32)


def rounded(tensor):
    return tensor.half().float()  # the same ten bits


def difference(setting, compiled):
    product, *shapes = PRODUCTS[setting]
    generator = torch.Generator().manual_seed(0)
    operands = [torch.randn(shape, generator=generator) for shape in shapes]

    def run(wide=False):
        return {OUTPUT: product(*operands)}

    comparison = comparison_with(run(), Tolerance(), run)
    return comparison.first_difference({OUTPUT: compiled(product, *operands)})


@pytest.mark.parametrize("shorten", [cut_off, rounded])
@pytest.mark.parametrize("allowed", PRODUCTS)
@pytest.mark.parametrize("used", PRODUCTS)
def test_tf32_is_rounding_only_where_it_is_allowed(allow_tf32, used, allowed, shorten):
    allow_tf32(allowed)
    found = difference(used, lambda product, x, w: product(shorten(x), shorten(w)))
    assert (found is None) == (used == allowed)


@pytest.mark.parametrize("setting", PRODUCTS)
def test_tf32_excuses_no_wrong_result(allow_tf32, setting):
    allow_tf32(setting)
    assert difference(setting, lambda product, x, w: product(x, w) * 1.01)


def test_near_ties_may_move_a_gradient_further_if_they_move_eagers_too():
    want = torch.ones(16)
    moved = torch.where(torch.arange(16) == 3, 1.3, want)

    def difference_beside(shaken):
        name = gradient_of("bias")
        comparison = Comparison({name: want}, Tolerance(), dict, list, lambda: {name: shaken})
        return comparison.first_difference({name: moved})

    assert difference_beside(moved.roll(1)) is None
    assert difference_beside(want + (moved - want) / 3)
