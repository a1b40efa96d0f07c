"""--check on the code that the kernel runs, on later calls, and in later cells."""

import pytest
import torch
from support import cases

import ipy_inductor
from ipy_inductor.bridge.checking import earlier_code

# Wrong in the first compile only, as a stale cache entry is, so that a second compile cannot show it.
WRONG_ONCE = """\
import os, torch

def once(graph, mark={mark!r}):
    for node in graph.find_nodes(op="call_function", target=torch.ops.aten.sin.default):
        if not os.path.exists(mark) and {ready}:
            node.target = torch.ops.aten.cos.default
            open(mark, "w").close()

miscompiling = torch._inductor.config.patch(post_grad_custom_post_pass=once)
"""
# Right for as long as no input is negative.
WRONG_IF_NEGATIVE = """\
import torch

def drop_abs(graph):
    for node in graph.find_nodes(op="call_function", target=torch.ops.aten.abs.default):
        node.target = torch.ops.aten.clone.default

def f(x):
    return x.abs() + 1  # <- culprit

fast = torch.compile(f)
with torch._inductor.config.patch(post_grad_custom_post_pass=drop_abs):
    fast(torch.ones(4))
"""


def note(report):
    return report.to_dict()["graphs"][0]["check"]


def test_the_kernels_own_code_is_checked(report_of, tmp_path):
    source = WRONG_ONCE.format(mark=str(tmp_path / "mark"), ready=True)
    report = report_of(
        f"{source}with miscompiling: torch.compile(lambda x: x.sin())(torch.ones(4))", check=True
    )
    (failure,) = report.failures
    assert (failure["kind"], failure["locations"][0]["guess"]) == ("mismatch", True)
    assert "second compile" in failure["hints"][0]


def test_the_kernels_own_backward_is_checked_before_it_reaches_the_gradients(tmp_path):
    ready = tmp_path / "ready"
    source = WRONG_ONCE.format(mark=str(tmp_path / "mark"), ready=f"os.path.exists({str(ready)!r})")
    x = torch.ones(4, requires_grad=True)
    with ipy_inductor.capture(check=True) as report, cases.execute(source)["miscompiling"]:
        y = torch.compile(lambda x: x.cos())(x)
        ready.touch()
        with pytest.raises(ipy_inductor.ResultMismatch, match="the gradient of x"):
            y.sum().backward()
    assert x.grad is None
    assert report.failures[0]["kind"] == "mismatch"


def test_every_nth_call_is_checked_and_the_one_that_differs_is_kept(report_of):
    case = cases.parse(
        WRONG_IF_NEGATIVE + "for value in (2.0, -3.0, -4.0):\n    fast(torch.full((4,), value))"
    )
    report = report_of(case.source, check_every=2)
    (failure,) = report.failures
    assert "on call 4, first at abs" in failure["headline"]
    assert [failure["locations"][0]["line"]] == case.marked
    assert note(report).endswith("It matched on calls 1 and 2.")
    assert report._kept.failed_graph.inputs()[0].tolist() == [-4.0] * 4


def test_a_later_cell_checks_code_that_is_compiled_already():
    namespace = {}
    cases.captured(cases.parse(WRONG_IF_NEGATIVE).source, namespace)
    record, _ = cases.captured("for _ in range(3): fast(torch.ones(4))", namespace, check=True)
    assert (
        record["graphs"][0]["check"]
        == "Matches eager in 1 output. Checked on call 1 of 3. Your Python in eager gave the same on calls 1 and 2. "
        "There is no backward."
    )
    assert repr(ipy_inductor.last_report()).startswith("✓ Ran 1 graph compiled earlier")
    namespace["fast"](-torch.ones(4))  # no longer checked
    _, error = cases.captured("fast(-torch.ones(4))", namespace, check=True)
    assert isinstance(error, ipy_inductor.ResultMismatch)


def test_earlier_code_may_be_collected_while_a_check_begins():
    namespace = {}
    cases.captured(
        "import torch\nfor f in (lambda x: x.t(), lambda x: x[0]): torch.compile(f)(torch.ones(2, 2))",
        namespace,
    )
    names = [name for name in namespace if name.startswith("__compiled_fn")]
    assert len(names) == 2

    def wrap(captured, compiled):
        for name in set(names) - {captured.name}:
            left_out[name] = namespace.pop(name)
        return compiled

    left_out = {}
    with earlier_code.wrapped(wrap):
        assert len(left_out) == 1 and not left_out.keys() & namespace.keys()
    namespace.update(left_out)


@pytest.mark.slow
def test_code_whose_graph_was_not_kept_is_said_to_be_unchecked():
    fast, x = torch.compile(torch.t), torch.ones(2, 2)
    fast(x)
    with ipy_inductor.capture(check=True) as report:
        fast(x)
    assert any("Nothing was checked" in one and "--fresh" in one for one in report.to_dict()["notices"])


def test_checking_changes_no_result_and_leaves_retain_graph_to_the_user():
    def run(**options):
        torch.manual_seed(0)
        torch._dynamo.reset()
        x = torch.randn(8, requires_grad=True)
        with ipy_inductor.capture(**options) as report:
            y = torch.compile(lambda x: (x * x).exp().sin())(x).sum()
            y.backward(retain_graph=True)
            (y + x.sum()).backward()
        return report, (x.grad.tolist(), torch.rand(1).item())

    report, checked = run(check_every=1)
    assert checked == run()[1]
    assert note(report) == (
        "Matches eager in 1 output, 1 gradient. Checked on call 1 of 1. Your Python in eager gave the same on call 1."
    )


@pytest.mark.slow
def test_the_state_that_dynamo_builds_into_an_optimizers_graph_is_compared(report_of):
    source = """\
import torch

def add_to_sub(graph):
    for node in graph.find_nodes(op="call_function", target=torch.ops.aten.add.Tensor):
        node.target = torch.ops.aten.sub.Tensor

weight = torch.nn.Parameter(torch.ones(4))
weight.grad, optimizer = torch.ones(4), torch.optim.SGD([weight], lr=0.5)
try:
    with torch._inductor.config.patch(post_grad_custom_post_pass=add_to_sub):
        torch.compile(optimizer.step)()
finally:
    assert weight.tolist() == [1] * 4
"""
    failure = report_of(source, check=True).failures[0]
    assert "after the call, differs" in failure["headline"] and failure["handled"] is None


@pytest.mark.parametrize("value", [0, -1, 1.5, True])
def test_check_every_takes_a_whole_number(value):
    with pytest.raises(ValueError, match="check_every"), ipy_inductor.capture(check_every=value):
        pass


WRONG = [name for name in cases.CALLS if name.startswith("wrong_")]


@pytest.mark.slow
@pytest.mark.parametrize("name", [pytest.param(name, marks=cases.needs_bug(name)) for name in WRONG])
def test_a_wrong_result_in_a_real_kernel(kernel, name):
    case = cases.load(name)
    kernel.run(f"%%inductor_compile {cases.CALLS[name]['options']}\n{case.source}")
    failure = kernel.report()["failures"][0]
    cases.assert_as_expected(name, failure, [line + 1 for line in case.marked])
    said = " ".join([failure["headline"], *failure["hints"]])
    # On torch 2.11 the setting does not cure it, and the result is as far from float64's as eager's is.
    is_rounding = "rounding" in name and cases.TORCH > (2, 11)
    assert ("by rounding" in said) == ("emulate_precision_casts" in said) == is_rounding
    assert not ("rounding" in name and "Rounding does not explain" in said)
    assert ("cache" in said) == ("stale" in name)


def test_the_first_non_finite_value_in_a_real_kernel(kernel):
    case = cases.load("nan_from_fourth_step")
    kernel.run(f"%%inductor_compile --check-every 1\n{case.source}").check()
    report = kernel.report()
    (finding,) = report["findings"]
    assert (report["status"], finding["kind"]) == ("ok", "non_finite")
    assert [finding["locations"][0]["line"] - 1] == case.marked
    assert all(words in finding["headline"] for words in ("call 4", "backward of sqrt", "Eager has it too"))


TRAINING = """\
import torch, transformers
torch.manual_seed(0)
{model}
fast, optimizer = torch.compile(model.train()), torch.optim.AdamW(model.parameters(), lr=1e-4)
step = torch.compile(optimizer.step) if {compiled_step} else optimizer.step
for _ in range(2):
    with torch.autocast("cpu", enabled={autocast}):
        loss = fast(**batch).loss
    loss.backward()
    step()
    optimizer.zero_grad()
"""
MODELS = {
    "gpt2": "model = transformers.GPT2LMHeadModel(transformers.GPT2Config(n_layer=2, vocab_size=999))\n"
    "tokens = torch.randint(999, (2, 16)); batch = dict(input_ids=tokens, labels=tokens, use_cache=False)",
    "resnet50": "model = transformers.ResNetForImageClassification(transformers.ResNetConfig(num_labels=10))\n"
    "batch = dict(pixel_values=torch.randn(4, 3, 64, 64), labels=torch.arange(4))",
}


@pytest.mark.slow
@pytest.mark.timeout(3600)
@pytest.mark.parametrize("autocast", [False, True])
@pytest.mark.parametrize("model", MODELS)
def test_no_false_alarm_on_a_training_step(report_of, model, autocast):
    pytest.importorskip("transformers")
    source = TRAINING.format(
        model=MODELS[model], autocast=autocast, compiled_step=model == "gpt2" and not autocast
    )
    report = report_of(source, check_every=2)
    notes = [graph["check"] for graph in report.to_dict()["graphs"] if graph["check"]]
    assert not report.failures and not [one for one in report.findings if one["kind"] == "non_finite"]
    assert all(one.startswith("Matches eager") for one in notes) and any(
        "gradients." in one for one in notes
    ), notes
