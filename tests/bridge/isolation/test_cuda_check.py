"""`--check`, and whose fault a failure is, on a GPU."""

import pytest
import torch
from support import cases
from torch import nn
from torch._dynamo.utils import counters
from torch._inductor import config

import ipy_inductor
from ipy_inductor.errors import ResultMismatch

pytestmark = pytest.mark.cuda


def checked(run, **options):
    with ipy_inductor.capture(check=True, fresh=True, **options) as report:
        run()
    return report.to_dict()["graphs"][0]["check"]


def convolutions():
    torch.manual_seed(0)
    layers = [nn.Conv2d(3, 64, 3), nn.BatchNorm2d(64), nn.ReLU(), nn.Conv2d(64, 64, 3), nn.Conv2d(64, 64, 1)]
    return nn.Sequential(*layers).cuda(), torch.randn(8, 3, 32, 32, device="cuda")


def transformer():
    torch.manual_seed(0)
    layer = nn.TransformerEncoderLayer(128, 4, 256, dropout=0.0, batch_first=True)
    return layer.cuda(), torch.randn(8, 33, 128, device="cuda")


def train(model, x):
    torch.compile(model)(x).sin().mean().backward()


def test_convolutions_match_under_cudnns_tf32():
    assert checked(lambda: train(*convolutions())).startswith("Matches eager")


def test_products_match_under_tf32():
    torch.set_float32_matmul_precision("high")
    try:
        assert checked(lambda: train(*transformer())).startswith("Matches eager")
    finally:
        torch.set_float32_matmul_precision("highest")


def test_tf32_hides_no_wrong_result():
    def relu_to_sigmoid(graph):
        for node in graph.find_nodes(op="call_function", target=torch.ops.aten.relu.default):
            node.target = torch.ops.aten.sigmoid.default

    model, x = convolutions()
    with config.patch(post_grad_custom_post_pass=relu_to_sigmoid), pytest.raises(ResultMismatch):
        checked(lambda: train(model, x))


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_under_autocast(dtype):
    def step():
        model, x = transformer()
        with torch.autocast("cuda", dtype):
            y = torch.compile(model)(x)
        y.sin().sum().backward()

    assert checked(step).startswith("Matches eager in 1 output, 12 gradients")


@pytest.mark.parametrize("check_every", [None, 1])
def test_under_cuda_graphs(check_every):
    model = nn.Sequential(nn.Linear(64, 64), nn.GELU(), nn.Linear(64, 8)).cuda()
    fast, optimizer = torch.compile(model, mode="reduce-overhead"), torch.optim.SGD(model.parameters(), 0.1)

    def steps():
        for _ in range(5):
            optimizer.zero_grad()
            fast(torch.randn(16, 64, device="cuda")).square().mean().backward()
            optimizer.step()

    skips = counters["inductor"]["cudagraph_skips"]
    assert checked(steps, check_every=check_every).startswith("Matches eager")
    assert counters["inductor"]["cudagraph_skips"] == skips
    assert torch._inductor.cudagraph_trees.get_manager(0).new_graph_id().id == 2  # two were recorded


FAULTS_OF_THE_USER = {
    "assert": 'torch._assert_async((x > 5).all(), "too small")',
    "index": "x = x[(x > 0) * 64]",
    "class": "x = x + torch.nn.functional.cross_entropy(x.view(8, 8), (x[:8] > 0) * 8)",
}


@pytest.mark.parametrize("name", FAULTS_OF_THE_USER)
def test_an_asynchronous_error_that_eager_has_too_is_the_users(name):
    case = cases.parse(f"""
import torch
def f(x):
    x = x + 1
    {FAULTS_OF_THE_USER[name]}  # <- culprit
    return x.log()
torch.compile(f)(torch.ones(64, device="cuda"))
""")
    failure = cases.captured(case.source)[0]["failures"][0]
    assert failure["locations"][0]["line"] == case.marked[0]
    assert any(hint.startswith("The fault is in your code") for hint in failure["hints"]), failure["hints"]
    assert torch.ones(2, device="cuda").sum().item() == 2
