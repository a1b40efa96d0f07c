import gc
import sys
import weakref

import pytest
import torch
from support import cases
from support.marks import slow_except

import ipy_inductor

# A miscompile that every release of torch has, since it is asked for.
SIN_TO_COS = """\
import torch
from torch import nn

def sin_to_cos(graph):
    for node in graph.find_nodes(op="call_function", target=torch.ops.aten.sin.default):
        node.target = torch.ops.aten.cos.default

miscompiling = torch._inductor.config.patch(post_grad_custom_post_pass=sin_to_cos)
"""

_CHANGE_THE_MATHS = ("custom_lowering", "custom_pass")


def checks(report):
    return [graph["check"] for graph in report.to_dict()["graphs"] if graph["check"]]


def assert_all_match(report):
    assert report.to_dict()["failures"] == []
    assert checks(report)
    assert all(check.startswith("Matches eager") for check in checks(report)), checks(report)


@pytest.mark.parametrize(
    "name",
    slow_except(
        [name for name in cases.WORKING if name not in _CHANGE_THE_MATHS], "plain", "custom_op", "train_conv"
    ),
)
def test_no_false_alarm(name, report_of):
    report = report_of(cases.load(name).source, check=True)
    assert_all_match(report)
    assert ("gradients" in checks(report)[0]) == name.startswith("train")


def test_no_false_alarm_in_bfloat16_with_a_changing_float_and_a_write_to_an_activation(report_of):
    source = """\
import torch

def f(x, y, scale):
    y.mul_(3)
    return ((x * y).tanh() * scale + x).softmax(-1)

x = torch.randn(16, 64, dtype=torch.bfloat16, requires_grad=True)
torch.compile(f, dynamic=True)(x, x * 2, 0.7)
assert x.grad is None
"""
    assert checks(report_of(source, check=True)) == [
        "Matches eager in 1 output, 1 changed input, 2 gradients. Checked on call 1 of 1. "
        "Your Python in eager gave the same on call 1. "
        "The gradients are those of a second compile, since no backward ran."
    ]


@pytest.mark.slow
@pytest.mark.timeout(1800)
@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
def test_no_false_alarm_on_distilgpt2(dtype, report_of):
    pytest.importorskip("transformers")
    source = f"""\
import torch, transformers
model = transformers.AutoModelForCausalLM.from_pretrained("distilbert/distilgpt2").to(torch.{dtype})
tokens = torch.arange(32).reshape(2, 16) * 997
torch.compile(model)(tokens, labels=tokens, use_cache=False)
"""
    report = report_of(source, check=True)
    assert_all_match(report)
    assert any("76 gradients" in check for check in checks(report))


def test_a_graph_under_vmap_is_checked(report_of):
    source = "import torch\ntorch.compile(torch.vmap(lambda x: x.sin()))(torch.randn(2, 4))"
    assert_all_match(report_of(source, check=True))


def test_random_graphs_are_compared_without_their_randomness_and_leave_the_seed_alone(report_of):
    source = "import torch\ntorch.manual_seed(0)\nx = torch.ones(64)\n"
    source += "torch.compile(lambda x: torch.nn.functional.dropout(x) + torch.rand_like(x))(x)"
    report_of(source)
    unchecked = torch.get_rng_state()
    report = report_of(source, check=True)
    assert_all_match(report)
    assert "random" in checks(report)[0]
    assert torch.equal(torch.get_rng_state(), unchecked)


def test_finds_the_line_deep_in_a_model_with_dropout(report_of):
    case = cases.parse(f"""{SIN_TO_COS}
class Wave(nn.Module):
    def forward(self, x):
        return x.sin()  # <- culprit

model = nn.Sequential(nn.Linear(4, 4), nn.Dropout(), Wave(), nn.Linear(4, 4))
with miscompiling, torch.no_grad():
    torch.compile(model)(torch.randn(2, 4))
""")
    (failure,) = report_of(case.source, check=True).to_dict()["failures"]
    place = failure["locations"][0]
    assert (failure["kind"], failure["exception"]) == ("mismatch", "ResultMismatch")
    assert "first at sin" in failure["headline"]
    assert ([place["line"]], place["guess"]) == (case.marked, False)


def test_a_wrong_backward_fails_the_forward_call(report_of):
    source = f"""{SIN_TO_COS}
with miscompiling:
    torch.compile(lambda x: x.cos())(torch.randn(8, requires_grad=True))
"""
    assert "the gradient of x differs" in report_of(source, check=True).to_dict()["failures"][0]["headline"]


def test_the_reference_is_the_graph_before_any_pass(report_of):
    source = """\
import torch

def sin_to_cos(graph):
    for node in graph.find_nodes(op="call_method", target="sin"):
        node.target = "cos"

with torch._inductor.config.patch(pre_grad_custom_pass=sin_to_cos):
    torch.compile(lambda x: x.sin())(torch.randn(8))
"""
    assert report_of(source, check=True).to_dict()["failures"][0]["kind"] == "mismatch"


def test_a_wrong_graph_fails_every_call_and_never_touches_the_inputs():
    namespace = cases.execute(SIN_TO_COS)
    fast, x = torch.compile(lambda x: x.copy_(x.sin())), torch.ones(8)
    with (
        pytest.raises(ipy_inductor.ResultMismatch),
        ipy_inductor.capture(check=True),
        namespace["miscompiling"],
    ):
        fast(x)
    first = ipy_inductor.last_report()
    with pytest.raises(ipy_inductor.ResultMismatch):
        fast(x)
    assert x.tolist() == [1] * 8
    assert ipy_inductor.last_report() is not first
    assert ipy_inductor.last_report().to_dict()["failures"][0]["kind"] == "mismatch"


def test_a_right_graph_is_checked_once_and_then_left_alone():
    fast, x = torch.compile(lambda x: x.sin()), [torch.randn(8)]
    with ipy_inductor.capture(check=True) as report:
        fast(*x)
    assert_all_match(report)
    report._kept.release()  # as the next compile does
    given, x = weakref.ref(x.pop()), torch.randn(8)
    gc.collect()
    assert given() is None

    files = set()
    sys.setprofile(lambda frame, *_: files.add(frame.f_code.co_filename))
    try:
        fast(x)
    finally:
        sys.setprofile(None)
    assert files
    assert not [file for file in files if file.startswith(ipy_inductor.__path__[0])]


def test_a_graph_that_cannot_be_checked_says_why_and_runs(report_of):
    source = "import torch\ntorch.compile(lambda x: x.sin())(torch.randn(8))"
    (check,) = checks(report_of(source, check=True, max_trial_bytes=8))
    assert check.startswith("Not checked: its inputs take 32 bytes")


@cases.needs_bug("crash_sigsegv_zero_grad")
def test_a_crash_met_while_checking_stops_the_call_even_without_trials(report_of):
    report = report_of(cases.load("crash_sigsegv_zero_grad").source, check=True, trial="off")
    assert report.to_dict()["failures"][0]["signal"] == "SIGSEGV"


def test_checking_afterwards_adds_the_failure_and_admits_to_made_up_inputs(report_of):
    case = cases.parse(f"""{SIN_TO_COS}
def f():
    return gone.sin()  # <- culprit

gone = torch.randn(8)
with miscompiling:
    torch.compile(f)()
del gone
""")
    report = report_of(case.source)
    report.check(atol=2)
    assert_all_match(report)
    assert "random values" in checks(report)[0] and "second compile" in checks(report)[0]
    report.check()
    record = report.to_dict()
    assert (record["status"], record["graphs"][0]["status"]) == ("failed", "failed")
    assert [record["failures"][0]["locations"][0]["line"]] == case.marked
