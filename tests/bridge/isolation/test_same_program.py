"""Promise 1: the same code and the same values as plain torch."""

import random

import pytest
import torch
import torch.nn.functional as F
from support import cases
from support.differential import assert_same_program
from support.marks import slow_except, slow_for

UNARY = [
    torch.tanh,
    F.gelu,
    torch.t,
    torch.abs,
    lambda x: x.softmax(-1),
    lambda x: F.dropout(x, 0.2),
    lambda x: x.cumsum(0),
    lambda x: x - x.mean(0, keepdim=True),
    lambda x: x.flip(1),
    lambda x: x.roll(1, 0),
    lambda x: F.layer_norm(x, x.shape[-1:]),
    lambda x: x + torch.rand_like(x),
    lambda x: x.double().float(),
]
BINARY = [
    torch.add,
    torch.mul,
    torch.maximum,
    torch.matmul,
    lambda x, y: torch.where(x > y, x, y * 2),
    lambda x, y: torch.cat([x, y])[::2],
]


def tensors_of(namespace):
    found = {name: value for name, value in namespace.items() if isinstance(value, torch.Tensor)}
    for name, value in namespace.items():
        if isinstance(value, torch.nn.Module):
            found[name] = [
                value.state_dict(),
                [one.grad for one in value.parameters() if one.grad is not None],
            ]
    return found


@pytest.mark.parametrize("name", slow_for(cases.WORKING, "train_transformer", "frozen_weights"))
def test_working_cases(name):
    record = assert_same_program(
        lambda: tensors_of(cases.execute(cases.load(name).source)), trial_custom_ops=True
    )
    assert all(graph["isolated"] for graph in record["graphs"])
    assert all(graph["trial"] == "passed" or "packed" in graph["trial_note"] for graph in record["graphs"])


@pytest.mark.parametrize("seed", slow_except(range(30), 0))
def test_random_programs(seed):
    rng = random.Random(seed)
    steps = [(rng.choice(UNARY + BINARY), rng.randrange(n + 2), rng.randrange(n + 2)) for n in range(10)]
    steps = [(op, (left, right)[: 1 + (op in BINARY)]) for op, left, right in steps]

    def function(*values):
        values = list(values)
        for op, operands in steps:
            values.append(op(*[values[index] for index in operands]))
        return values[-1] + values[-2].sum() + values[0] * values[1]

    def program():
        inputs = [torch.randn(9, 9, requires_grad=seed % 3 != 0) for _ in range(2)]
        output = torch.compile(function, dynamic=seed % 2 == 1, fullgraph=True)(*inputs)
        return output, torch.autograd.grad(output.sum(), inputs) if output.requires_grad else ()

    assert_same_program(program)


@pytest.mark.parametrize(
    "settings",
    [
        {"options": {"cpp.simdlen": 1}},
        {"mode": "reduce-overhead"},
        pytest.param({"options": {"cpp_wrapper": True}}, marks=pytest.mark.slow),
    ],
    ids=str,
)
def test_modes_and_options(settings):
    assert_same_program(lambda: torch.compile(lambda x: x.sin() + 1, **settings)(torch.randn(32)))


@pytest.mark.slow
def test_flex_attention():
    from torch.nn.attention.flex_attention import flex_attention

    def program():
        q, k, v = (torch.randn(1, 2, 16, 16) for _ in range(3))
        return torch.compile(flex_attention)(q, k, v, score_mod=lambda score, b, h, i, j: score + (i - j))

    assert_same_program(program)


def test_while_loop_and_nested_regions():
    @torch.compiler.nested_compile_region
    def block(x):
        return x.sin()

    def function(x):
        loop = torch._higher_order_ops.while_loop
        return loop(lambda n, y: n < 3, lambda n, y: (n + 1, y * 2), (torch.tensor(0), block(block(x))))

    assert_same_program(lambda: torch.compile(function, fullgraph=True)(torch.randn(8)))


def test_a_guard_that_lowering_adds_holds_in_the_kernel():
    def program():
        fast = torch.compile(lambda x: F.adaptive_avg_pool1d(x, 2), dynamic=True)
        return [fast(torch.randn(3, size)) for size in (4, 7)]

    assert len(assert_same_program(program)["graphs"]) == 2


@pytest.mark.slow
@pytest.mark.timeout(1800)
@pytest.mark.parametrize("name", ["distilbert/distilgpt2", "microsoft/resnet-50"])
def test_real_models(name):
    transformers = pytest.importorskip("transformers")

    def program():
        if "gpt2" in name:
            model, tokens = (
                transformers.AutoModelForCausalLM.from_pretrained(name),
                torch.randint(50257, (2, 16)),
            )
            inputs = {"input_ids": tokens, "labels": tokens, "use_cache": False}
        else:
            model = transformers.AutoModelForImageClassification.from_pretrained(name)
            inputs = {"pixel_values": torch.randn(2, 3, 64, 64), "labels": torch.tensor([1, 2])}
        output = torch.compile(model.train())(**inputs)
        output.loss.backward()
        return output.logits, [parameter.grad for parameter in model.parameters()]

    # Atomic adds would make the embedding's gradient depend on the timing of threads.
    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    try:
        assert_same_program(program)
    finally:
        torch.set_num_threads(threads)
