"""A cell that compiles a model and goes round the wrapper."""

import sys

import pytest
from support import cases

MODEL = """import torch
class Net(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.encoder = torch.nn.Linear(2, 2)
    def forward(self, x):
        return self.encoder(x).relu()
    def sample(self, x):
        return [self(x) for _ in range(2)]
    def describe(self):
        return "a net"
    def fails(self):
        raise KeyError
net, x = Net(), torch.ones(2)
"""
COMPILE = "fast = torch.compile(net, backend='eager')"


def found(source):
    case = cases.parse(MODEL + source)
    record, error = cases.captured(case.source, isolation="off")
    assert error is None and sys.getprofile() is None
    return [one for one in record["findings"] if one["kind"] == "bypassed"], case.marked


@pytest.mark.parametrize(
    ("call", "says"),
    [
        ("fast.sample(x)", "`sample` ran the Net in eager"),
        ("for _ in range(3): fast.sample(x)", "`sample` ran the Net in eager"),
        ("fast.encoder(torch.nn.functional.relu(x))", "`encoder` ran the Net in eager"),
    ],
)
def test_a_call_past_the_wrapper_is_found_with_the_line_that_compiled(call, says):
    (finding,), (compiled, called) = found(f"{COMPILE}  # <- culprit\n{call}  # <- culprit")
    assert says in finding["headline"] and finding["rule"] == "bypassed"
    assert [place["line"] for place in finding["locations"]] == [called, compiled]


def test_a_wrapper_that_is_thrown_away_is_found():
    (finding,), marked = found("torch.compile(net, backend='eager')  # <- culprit\nnet(x)")
    assert "thrown away" in finding["headline"]
    assert [place["line"] for place in finding["locations"]] == marked


@pytest.mark.parametrize(
    "source",
    [
        f"{COMPILE}\nfast(x); net(x)",
        "torch.compile(net, backend='eager')(x)",
        f"{COMPILE}\nfast.describe()\nnet(x)",
        f"{COMPILE}\nfast.describe(); net(x)",
        f"{COMPILE}\nfast.describe()",
        f"{COMPILE}\ntry:\n    fast.fails()\nexcept KeyError:\n    net(x)",
        f"{COMPILE}\nweight = fast.encoder.weight * net(x)",
        f"{COMPILE}\nnet.compile(backend='eager')\nfast.sample(x)",
        f"{COMPILE}\ntorch.compile(lambda x: fast.sample(x), backend='eager')(x)",
    ],
)
def test_nothing_is_said_where_no_forward_went_round_it(source):
    assert found(source)[0] == []


def test_a_profiler_keeps_its_place():
    source = f"import sys\n{COMPILE}\nwatch = lambda *event: None\nsys.setprofile(watch)\nfast.sample(x)\n"
    assert found(source + "kept = sys.getprofile()\nsys.setprofile(None)\nassert kept is watch")[0] == []
