"""%inductor_profile. Nothing here asserts on a time, only on which of two far apart is larger."""

import pytest
import torch
from support import cases

import ipy_inductor
from ipy_inductor.remedy import profile


def test_the_line_that_takes_the_time_is_on_top_in_a_real_kernel(kernel):
    case = cases.load("one_line_takes_the_time")
    ran = kernel.run(f"%%inductor_compile\n{case.source}").check()
    shown = kernel.run("%inductor_profile").check().shown[-1]
    report = kernel.report()
    top, *others = report["profile"]["kernels"]
    assert (top["locations"][0]["file"], [top["locations"][0]["line"] - 1]) == (
        f"In[{ran.count}]",
        case.marked,
    )
    assert "sort" in top["name"] and top["name"] in shown and "eager" in shown
    (graph,) = report["graphs"]
    code = {artifact["name"]: artifact["text"].split("\n") for artifact in graph["artifacts"]}
    assert top["name"] in code["wrapper"][top["artifact_line"] - 1]
    assert others and all(one["graph"] == graph["id"] and one["artifact"] in code for one in others)


@pytest.mark.slow
def test_library_calls_a_backward_and_eager_parts_are_timed_and_nothing_changes(report_of):
    case = cases.parse("""\
import torch
layer, calls = torch.nn.Linear(64, 64), []

@torch.compiler.disable
def outside(x):
    calls.append(1)
    return x.cumsum(0)

def f(x):
    return outside(layer(x))  # <- culprit

torch.compile(f)(torch.randn(64, 64)).sum().backward()
""")
    names = {}
    with ipy_inductor.capture() as report:
        cases.execute(case.source, names)
    gradient, state = names["layer"].weight.grad.clone(), torch.get_rng_state()
    report.profile()
    timed = report.to_dict()["profile"]
    kernels = {(one["name"], one["part"]): one for one in timed["kernels"]}
    assert timed["backward"] and ("aten.cumsum", "eager") in kernels
    for key in (("extern_kernels.addmm", "forward"), ("extern_kernels.mm", "backward")):
        assert [kernels[key]["locations"][0]["line"]] == case.marked
    assert names["calls"] == [1] and torch.equal(names["layer"].weight.grad, gradient)
    assert torch.equal(torch.get_rng_state(), state)


@pytest.mark.slow
def test_a_real_slowdown_is_one_finding_however_often_it_is_measured(report_of):
    source = """\
import time, torch

@torch.library.custom_op("profiled::wait", mutates_args=())
def wait(x: torch.Tensor) -> torch.Tensor:
    time.sleep(0.05)
    return x.clone()

wait.register_fake(torch.empty_like)
torch.compile(lambda x: wait(x) if torch.compiler.is_compiling() else x + 0)(torch.ones(4))
"""
    report = report_of(source)
    report.profile()
    report.profile()
    (finding,) = report.findings
    assert finding["kind"] == "slower_than_eager" and "profiled.wait" in finding["hints"][0]
    assert repr(report).startswith("!") and report.to_dict()["profile"]["break_even_calls"] is None


def test_a_call_that_cannot_be_timed_says_why(report_of):
    source = (
        "import torch\nitems = [1]\ntorch.compile(lambda x: x + items.pop(), backend='eager')(torch.ones(1))"
    )
    report = report_of(source)
    report.profile()
    assert report.to_dict()["notices"][-1].startswith("Not profiled: the call failed in eager (IndexError")
    report.profile(budget=1e-9)
    notices = [notice for notice in report.to_dict()["notices"] if "profiled" in notice]
    assert (len(notices), "--budget" in notices[0], report.to_dict()["profile"]) == (1, True, None)


def test_a_report_with_no_call_is_refused(kernel):
    with ipy_inductor.capture() as report:
        pass
    with pytest.raises(ValueError, match="no call"):
        report.profile()
    kernel.run("%%inductor_compile\npass").check()
    assert "no call" in kernel.run("%inductor_profile").stream("stderr")


@pytest.mark.parametrize(
    ("ratios", "verdict"),
    [
        ([2.0] * 28 + [0.5, 9.0], "faster"),  # two rounds were disturbed
        ([0.5] * 7, "slower"),
        ([0.9, 1.5] * 15, "unclear"),
        ([1.03] * 30, "unclear"),
        ([2.0] * 6 + [0.9], "unclear"),
        ([3.0] * 3, "unclear"),
    ],
)
def test_only_a_difference_beyond_the_noise_is_claimed(ratios, verdict):
    assert profile.verdict(*profile.speedup_range(ratios), len(ratios)) == verdict
