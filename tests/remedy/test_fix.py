import random
import re

import pytest
import torch
from support import cases, large_calls
from support.edits import edited
from support.marks import slow_except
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


@pytest.mark.parametrize("name", slow_except(cases.failing(*CURABLE), "internal_bool_prod"))
def test_the_workaround_cures_the_unchanged_cell_in_a_fresh_process(name, report_of, cured):
    case, is_wrong = cases.load(name), name.startswith("wrong_")
    report = report_of(case.source, check=is_wrong)
    (failure,) = report.failures
    cases.assert_as_expected(name, failure, case.marked)
    before = kernels_state()
    report.fix(budget=300)
    assert kernels_state() == before

    workaround = failure["workarounds"][0]
    assert len(failure["workarounds"]) <= 3
    assert {"title": workaround["title"], "outcome": "compiles and matches eager"} in failure["attempts"]
    assert (workaround["proof"], workaround["edits"]) == ("call", [])
    assert "matched eager on your inputs" in workaround["cost"]
    assert len(workaround["code"].splitlines()) <= 12
    assert ("match: True" in cured(case.source, workaround)) == is_wrong


@pytest.mark.parametrize(
    "name",
    slow_except(
        [name for name, case in cases.CALLS.items() if "fix" in case and not cases.is_mended(name)],
        "trace_three_blockers",
    ),
)
def test_a_whole_call_is_cured_at_whatever_stage_it_fails(name, report_of, cured):
    source, wanted = cases.load(name).source, cases.CALLS[name]
    if "transformers" in source:
        pytest.importorskip("transformers")
    report = report_of(source, check="--check" in wanted.get("options", ""))
    report.fix(budget=380)
    workaround = report.failures[0]["workarounds"][0]
    assert workaround["proof"] == "call"
    assert re.search(wanted.get("fix_has", ""), workaround["code"])
    assert not re.search(wanted.get("fix_lacks", "$^"), workaround["code"] or " ")
    printed = cured(source, workaround)
    assert "match: False" not in printed
    if wanted["fix"] == "whole":
        assert "fullgraph=True" in edited(source, workaround)
        assert printed.endswith("graphs: 1\n")


RESEARCH = sorted(path.stem for path in (cases.DATA / "cases" / "research").glob("*.py"))
# These need Python or NumPy itself at run time, so the narrowest break is the best that there is.
NEEDS_A_BREAK = {"branch_until_converged", "log_timer", "numpy_interp", "random_jitter", "rnn_packed"}
# In one graph, a layer that is not used would get gradients of zero, and an optimizer would then change it.
NEEDS_A_BREAK |= {"branch_two_heads", "random_layer_drop"}


@pytest.mark.slow
@pytest.mark.skipif(cases.TORCH > (2, 13), reason="later releases trace some of them")
@pytest.mark.parametrize("name", RESEARCH)
def test_research_code_gets_a_workaround_and_mostly_keeps_one_graph(name, report_of, cured):
    source = cases.load(name).source
    report = report_of(source)
    report.fix(budget=380)
    workaround = report.failures[0]["workarounds"][0]
    printed = cured(source, workaround)
    if name not in NEEDS_A_BREAK:
        assert "fullgraph=True" in edited(source, workaround)
        assert printed.endswith("graphs: 1\n")


@pytest.mark.parametrize(
    "name",
    slow_except(
        [name for name, case in cases.POOR.items() if "cure" in case],
        "limit_by_counter",
    ),
)
def test_a_finding_is_cured_and_the_gain_is_measured(name, report_of, cured):
    source, most = cases.load(name).source, cases.POOR[name].get("graphs", 1)
    report = report_of(source)
    report.fix(budget=300)
    workaround = report.findings[0]["workarounds"][0]
    graphs = int(cured(source, workaround).rpartition(" ")[2])
    assert graphs <= most
    assert re.search(rf"From (?!{graphs} )\d+ graphs? to {graphs}\b|is now in the graph", workaround["cost"])
    assert ("skipped function is compiled" in workaround["cost"]) == name.startswith("skipped")
    assert ("no recompile in 10 calls" in workaround["cost"]) == (name == "limit_by_counter")


@pytest.mark.slow
def test_a_fault_that_the_cure_of_a_break_uncovers_is_cured_too(report_of, cured):
    source = cases.load("trace_lstm").source.replace(", fullgraph=True", "")
    report = report_of(source)
    report.fix(budget=300)
    assert cured(source, report.findings[0]["workarounds"][0]).endswith("graphs: 1\n")


@pytest.mark.slow
def test_a_failure_with_dynamic_sizes_is_proven_on_the_calls_that_made_them_dynamic(report_of):
    report = report_of("""\
import torch

def refuses_symbols(graph):
    asin = torch.ops.aten.asin.default
    for node in graph.find_nodes(op="call_function", target=asin):
        if isinstance(node.meta["val"].numel(), torch.SymInt) and asin not in torch._inductor.lowering.fallbacks:
            raise ValueError("no")

f = torch.compile(lambda x: x.asin() + 1)
with torch._inductor.config.patch(post_grad_custom_post_pass=refuses_symbols):
    f(torch.rand(8)), f(torch.rand(9))
""")
    report.fix(budget=300)
    workaround = report.failures[0]["workarounds"][0]
    assert workaround["proof"] == "call"
    assert "2 graphs" in workaround["cost"]


STATEFUL = """
import random, torch
from torch.autograd import Variable

class Net(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.scale, self.seen = torch.nn.Parameter(torch.ones(3)), []
        self.register_buffer("total", torch.zeros(3))

    def forward(self, x):
        self.total += x
        x *= 2
        return Variable(x) * self.scale

net, x = Net(), torch.ones(3)
net.scale.grad = torch.full((3,), 7.0)
torch.compile(net, fullgraph=True)(x)
"""


def test_replaying_changes_no_parameter_gradient_buffer_or_argument(report_of):
    report = report_of(STATEFUL)
    net, before = report.namespace["net"], (kernels_state(), random.getstate())
    report.fix(budget=300)
    assert "2 changed tensors, 1 gradient" in report.failures[0]["workarounds"][0]["cost"]
    found = [net.scale, net.scale.grad, net.total, report.namespace["x"]]
    assert [tensor.tolist() for tensor in found] == [[1] * 3, [7] * 3, [0] * 3, [1] * 3]
    assert (kernels_state(), random.getstate()) == before


@cases.needs_bug("internal_bool_prod")
def test_a_call_that_cannot_be_carried_falls_back_to_its_graph(report_of):
    source = cases.load("internal_bool_prod").source.replace("    valid =", "    next(steps)\n    valid =")
    report = report_of(f"steps = (step for step in range(9))\n{source}")
    report.fix(budget=300)
    (failure,) = report.failures
    assert {workaround["proof"] for workaround in failure["workarounds"]} == {"part"}
    assert re.search("whole call was not tried, since .*generator", failure["fix_note"])


@pytest.mark.slow
@cases.needs_bug("internal_bool_prod")
def test_one_block_of_a_model_is_cured_on_its_part_first_and_named_by_its_script(report_of):
    pytest.importorskip("transformers")
    report = report_of(large_calls.FAULTY_GPT2.format(layers=2) + large_calls.TRAINING_STEP)
    proofs = []
    report._on_change = lambda record: proofs.append(
        [one["proof"] for one in record["failures"][0]["workarounds"]]
    )
    report.fix(budget=900)
    assert (proofs[0], proofs[-1][0]) == (["part"], "call")
    assert report.failures[0]["workarounds"][0]["title"] == "Let ATen run aten.prod.dim_int"
    report.minimize()
    assert re.search(r"submodule `transformer\.h\.1\.mlp\.act`\. Verified", report.failures[0]["repro_note"])


@pytest.mark.slow
@cases.needs_bug("internal_bool_prod")
def test_inputs_over_a_gigabyte_are_fixed_and_minimized_without_their_size(report_of):
    report = report_of(large_calls.LARGE_INPUT.format(rows=80_000) + large_calls.LARGE_CALL)
    report.fix()
    report.minimize()
    (failure,) = report.failures
    assert failure["workarounds"][0]["proof"] == "call"
    assert "Verified" in failure["repro_note"]
    assert "4000" not in failure["repro"]


@pytest.mark.slow
@cases.needs_bug("crash_sigsegv_zero_grad")
def test_a_crash_that_takes_two_fallbacks(report_of, run_fresh):
    source = cases.load("crash_sigsegv_zero_grad").source
    report = report_of(source)
    report.fix(budget=300)
    workaround = report.failures[0]["workarounds"][0]
    assert workaround["title"] == "Let ATen run aten.mul.Tensor and aten.sub.Tensor"
    assert run_fresh(f"{workaround['code']}\n{source}").returncode == 0


@pytest.mark.slow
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
    report_of(cases.load("dynamo_branch_on_value").source)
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
    assert report.to_dict()["failures"][0]["attempts"][0] == {
        "title": "Let ATen run aten.asin",
        "outcome": "compiles and matches eager",
    }
