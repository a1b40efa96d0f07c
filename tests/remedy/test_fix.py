import pytest
import torch
from support import cases
from torch._dynamo.utils import counters
from torch._inductor import decomposition, lowering

import ipy_inductor

CURABLE = [
    name
    for name in cases.EXPECTED
    if name.startswith(("lower_", "backward_", "cpp_", "internal_", "wrong_")) and "flex" not in name
]


def kernels_state():
    return (
        torch.get_rng_state().tolist(),
        torch._inductor.config.get_config_copy(),
        torch.compiler.config.cache_key_tag,
        dict(lowering.lowerings),
        dict(decomposition.decompositions),
        {name: dict(counter) for name, counter in counters.items()},
    )


@pytest.mark.parametrize("name", cases.failing(*CURABLE))
def test_the_workaround_cures_the_unchanged_cell_in_a_fresh_process(name, report_of, run_fresh):
    case, is_wrong = cases.load(name), name.startswith("wrong_")
    report = report_of(case.source, check=is_wrong)
    cases.assert_as_expected(name, report.to_dict()["failures"][0], case.marked)
    before = kernels_state()
    report.fix(budget=300)
    assert kernels_state() == before

    failure = report.to_dict()["failures"][0]
    (workaround,) = failure["workarounds"]
    assert failure["attempts"][-1] == {"title": workaround["title"], "outcome": "compiles and matches eager"}
    assert "matched eager on your inputs" in workaround["cost"]
    assert len(workaround["code"].splitlines()) <= 12
    compiled = "assert torch._dynamo.utils.counters['inductor']['fxgraph_cache_miss']"
    result = run_fresh(f"{workaround['code']}\n{case.source}\n{compiled}")
    assert result.returncode == 0, result.stderr
    assert ("match: True" in result.stdout) == is_wrong


@pytest.mark.slow
@cases.needs_bug("crash_sigsegv_zero_grad")
def test_a_crash_that_takes_two_fallbacks(report_of, run_fresh):
    source = cases.load("crash_sigsegv_zero_grad").source
    report = report_of(source)
    report.fix(budget=300)
    (workaround,) = report.to_dict()["failures"][0]["workarounds"]
    assert workaround["title"] == "Let ATen run aten.mul.Tensor and aten.sub.Tensor"
    assert run_fresh(f"{workaround['code']}\n{source}").returncode == 0


def test_a_switch_cures_a_crash_that_no_fallback_does(report_of):
    report = report_of("""\
import os, torch

def fragile(graph):
    if torch._inductor.config.max_fusion_size > 1:
        os.abort()

with torch._inductor.config.patch(post_grad_custom_post_pass=fragile):
    torch.compile(lambda x: x.sin())(torch.randn(8))
""")
    report.fix(budget=300)
    failure = report.to_dict()["failures"][0]
    assert failure["attempts"][0] == {
        "title": "Let ATen run aten.sin",
        "outcome": "fails: the worker was killed by SIGABRT",
    }
    assert "torch._inductor.config.max_fusion_size = 1" in failure["workarounds"][0]["code"]


def test_says_what_was_tried_when_nothing_works(report_of):
    report = report_of(cases.load("pass_noisy_then_raises").source)
    report.fix(budget=300)
    failure = report.to_dict()["failures"][0]
    assert failure["workarounds"] == []
    assert {attempt["outcome"] for attempt in failure["attempts"]} == {"fails: ValueError: the pass gave up"}
    assert f"No workaround was found in {len(failure['attempts'])} attempts" in failure["fix_note"]
    assert "of your own" in failure["fix_note"]

    report.minimize()
    failure = report.to_dict()["failures"][0]
    assert failure["repro"] is None
    assert "does not fail in the same way" in failure["repro_note"]

    report.fix(budget=0.01)
    assert "ran out" in report.to_dict()["failures"][0]["fix_note"]


def test_bad_inputs_are_not_the_compilers_fault(report_of):
    report = report_of(cases.load("crash_sigabrt_bad_token").source)
    report.fix()
    failure = report.to_dict()["failures"][0]
    assert failure["workarounds"] == failure["attempts"] == []
    assert "Eager fails on your inputs too (IndexError" in failure["fix_note"]


def test_a_failure_that_does_not_come_back_gets_no_workaround(report_of, tmp_path):
    report = report_of(f"""\
import os, torch

def fails_once(graph):
    if not os.path.exists({str(tmp_path / "seen")!r}):
        os.mkdir({str(tmp_path / "seen")!r})
        raise ValueError("bad luck")

with torch._inductor.config.patch(post_grad_custom_post_pass=fails_once):
    torch.compile(lambda x: x.sin())(torch.randn(8))
""")
    report.fix()
    failure = report.to_dict()["failures"][0]
    assert failure["workarounds"] == []
    assert "did not fail" in failure["fix_note"]


def test_refuses_reports_that_have_no_graph(report_of, tmp_path):
    with pytest.raises(ValueError, match="no failure"):
        report_of("1").fix()
    with pytest.raises(ValueError, match="compiled no graph"):
        report_of("1").check()
    failed = report_of(cases.load("pass_noisy_then_raises").source)
    for budget in (0, -1, float("nan"), float("inf"), "5"):
        with pytest.raises(ValueError, match="budget"):
            failed.fix(budget)
    with pytest.raises(ValueError, match="never in a file"):
        ipy_inductor.Report.load(failed.save(tmp_path / "report.json")).minimize()
    with pytest.raises(ValueError, match="Dynamo failed"):
        report_of(cases.load("dynamo_branch_on_value").source).fix()
    with pytest.raises(ValueError, match="until the next compile"):
        failed.fix()


@pytest.mark.slow
def test_bisects_for_the_operator_when_the_failure_blames_none(report_of):
    report = report_of("""\
import torch

def refuses_asin(graph):
    asin = torch.ops.aten.asin.default
    if graph.find_nodes(op="call_function", target=asin) and asin not in torch._inductor.lowering.fallbacks:
        raise ValueError("no")

def f(x):
    x = x.sin().cos().exp().log().tanh().abs().sqrt().atan().neg()
    x = x.asin()
    return x.floor()

with torch._inductor.config.patch(post_grad_custom_post_pass=refuses_asin):
    torch.compile(f)(torch.randn(8))
""")
    report.fix(budget=300)
    assert report.to_dict()["failures"][0]["attempts"] == [
        {"title": "Let ATen run aten.asin", "outcome": "compiles and matches eager"}
    ]
