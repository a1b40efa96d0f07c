"""--check against the user's own Python, and the causes that it names."""

import re
import sys

import pytest
import torch
from support import cases, notebooks

import ipy_inductor

MODEL = """\
import torch
net, x = torch.nn.Sequential(torch.nn.Linear(4, 4), torch.nn.ReLU()).eval(), torch.ones(3, 4)
"""
UNUSED_OUTPUT = """\
import torch

def f(x):
    norm = x.sqrt()  # <- culprit
    return (x * 2).sum(), norm

x = torch.zeros(4, requires_grad=True)
loss, norm = torch.compile(f)(x)
loss.backward()
"""
FROZEN = """\
import torch, torch._inductor.config
torch._inductor.config.freezing = True
net = torch.nn.Sequential(torch.nn.Conv2d(2, 2, 1), torch.nn.BatchNorm2d(2)).eval()
fast, x = torch.compile(net), torch.ones(1, 2, 3, 3)
with torch.no_grad():
    fast(x)
    net[0].weight.add_(1.0)  # <- culprit
    fast(x)
"""
CONSTANT = """\
import torch
scale = [1.0]

@torch.compiler.assume_constant_result
def current():
    return scale[0]

fast, x = torch.compile(lambda x: x * current()), torch.ones(4)
fast(x)
scale[0] = 2.0
fast(x)  # <- culprit
"""
IN_A_KERNEL = {
    "hook_added_late": (cases.DATA / "cases/reports/hook_added_late.py").read_text(),
    "backward_autocast": (cases.DATA / "cases/reports/autocast_float32_head.py").read_text(),
    "unused_output": UNUSED_OUTPUT,
    "frozen_weight": FROZEN,
    "stale_code": CONSTANT,
}


def test_a_hook_that_only_looks_is_missed_by_code_from_an_earlier_cell():
    namespace = {"__name__": "__main__"}
    cases.execute(f"{MODEL}fast = torch.compile(net, backend='eager')\nfast(x)", namespace)
    case = cases.parse(
        "seen = []\n"
        "def keep(module, args, out):\n"
        "    seen.append(out.detach())\n"
        "net[0].register_forward_hook(keep)  # <- culprit\n"
        "fast(x)\n"
    )
    record, error = cases.captured(case.source, namespace, check=True)
    (failure,) = record["failures"]
    assert isinstance(error, ipy_inductor.ResultMismatch)
    assert failure["rule"] == "hook_added_late" and "`net[0]`" in failure["headline"]
    assert [failure["locations"][0]["line"]] == case.marked
    assert namespace["seen"] == [] and sys.gettrace() is None


def test_a_hook_that_dynamo_saw_runs_once_and_raises_no_alarm(report_of):
    source = f"""{MODEL}
seen = []
net[0].register_forward_hook((lambda kept: lambda module, args, out: kept.append(out.detach()))(seen))
torch.compile(net, backend="eager")(x)
"""
    report = report_of(source, check=True)
    assert not report.failures and len(report.namespace["seen"]) == 1
    assert not [one for one in report.to_dict()["notices"] if "another result" in one]


def test_the_tick_says_when_only_the_graph_was_compared(report_of):
    source = "import random, torch\ntorch.compile(lambda x: x * random.random())(torch.ones(4))"
    report = report_of(source, check=True)
    assert "(graph only)" in repr(report).partition("\n")[0]
    assert "not your Python, since it draws random numbers" in report.to_dict()["graphs"][0]["check"]


def test_an_error_of_the_call_passes_through():
    def f(x):
        raise KeyError("mine")

    with ipy_inductor.capture(check=True), pytest.raises(KeyError, match="mine"):
        torch.compile(f, backend="eager")(torch.ones(1))
    assert sys.gettrace() is None


@pytest.mark.slow
def test_a_non_finite_value_is_not_called_the_first_if_calls_were_passed_over(report_of):
    source = (
        "import torch\nfast = torch.compile(lambda x: x.log())\n"
        "for value in (1.0, -1.0, -1.0):\n    fast(torch.full((4,), value))"
    )
    (finding,) = report_of(source, check_every=3).findings
    assert finding["headline"].startswith("Non-finite value on call 3")


@pytest.mark.slow
def test_a_backward_under_autocast_is_held_against_eagers_under_autocast(report_of):
    source = IN_A_KERNEL["backward_autocast"].replace(
        "    (score.sum() * 8192)", "        (score.sum() * 8192)"
    )
    assert not report_of(source, check=True).failures


@pytest.mark.slow
@pytest.mark.parametrize("rule", IN_A_KERNEL)
def test_a_cause_is_named_with_its_line_and_cured(kernel, rule):
    case = cases.parse(IN_A_KERNEL[rule])
    kernel.run("%reset -f\nimport torch; torch.compiler.reset()").check()
    assert not kernel.run(f"%%inductor_compile --check\n{case.source}").ok
    failure = kernel.report()["failures"][0]
    assert failure["rule"] == rule, failure["hints"]
    assert failure["locations"][0]["line"] - 1 in case.marked
    assert not re.search("cache", " ".join(failure["hints"]))
    kernel.run("%inductor_fix --budget 500", timeout=600).check()
    failure = kernel.report()["failures"][0]
    assert failure["workarounds"], (failure["fix_note"], failure["attempts"])
    assert "False" not in notebooks.apply(kernel, failure["workarounds"][0]).stream("stdout")
    assert not kernel.report()["failures"]
    kernel.run(
        "torch._dynamo.config.skip_nnmodule_hook_guards = True\n"
        "torch._functorch.config.backward_pass_autocast = 'same_as_forward'"
    ).check()
