"""Findings from real Dynamo. The eager backend meets the same breaks and guards, and builds nothing."""

import logging

import pytest
import torch
from support import cases

import ipy_inductor

PRELUDE = (
    "import torch; ones = torch.ones; fast = lambda f, **more: torch.compile(f, backend='eager', **more)\n"
)


def found(source, namespace=None, **options):
    case = cases.parse(PRELUDE + source)
    record, error = cases.captured(case.source, namespace, isolation="off", **options)
    assert error is None
    return record["findings"], case.marked


@pytest.mark.parametrize("name", [name for name, wanted in cases.POOR.items() if "options" not in wanted])
def test_the_worst_finding_of_a_poor_cell_is_its_cause(name):
    wanted, case = cases.POOR[name], cases.load(name)
    source = case.source.replace("torch.compile(", "(lambda f: torch.compile(f, backend='eager'))(")
    record, _ = cases.captured(source, isolation="off")
    (finding,) = record["findings"]
    assert (record["status"], finding["kind"]) == ("ok", wanted["finding"])
    assert finding["locations"][0]["line"] in case.marked
    assert finding["hints"] and finding["detail"]


@pytest.mark.slow
@pytest.mark.parametrize("name", [name for name, wanted in cases.POOR.items() if "options" not in wanted])
def test_a_poor_cell_shows_its_cause_in_a_real_kernel(kernel, name):
    wanted, case = cases.POOR[name], cases.load(name)
    (shown,) = kernel.run(f"%%inductor_compile\n{case.source}").check().shown
    (finding,) = kernel.report()["findings"]
    assert finding["kind"] == wanted["finding"] and finding["locations"][0]["line"] - 1 in case.marked
    assert finding["headline"] in " ".join(shown.split())
    assert shown.startswith("✓") == (wanted["finding"] == "graph_break")


@pytest.mark.parametrize(
    ("dynamic", "sizes", "would_help"),
    [(None, (4, 8), True), (True, (4, 1), False), (True, (1, 4), False), (True, (4, 64), False)],
)
def test_dynamic_shapes_are_advised_only_where_they_would_save_the_compile(dynamic, sizes, would_help):
    source = f"g = fast(lambda x: x + 1 if len(x) < 32 else x * 2, dynamic={dynamic})\nfor n in {sizes}: g(ones(n))"
    (finding,), _ = found(source)
    assert ("`dynamic=True`" in finding["hints"][0]) == would_help and "Padding" in finding["hints"][0]


FUNCTION = """
MODE = 'a'
def f(x, n=1, items=(), mask=None, act=torch.sin, settings={'rate': 1}):
    y = x + 1 if MODE == 'a' else x
    for _ in items:
        y = y + 1
    if mask is not None:
        y = y + 2
    return act(y) * n * settings['rate']
g = fast(f)
g(ones(2))
"""


@pytest.mark.parametrize(
    ("call", "says", "line"),
    [
        ("g(ones(3))", "size of `x` in dimension 0 changed from 2 to 3", "g(ones(3))"),
        ("g(ones(2).double())", "dtype of `x` changed from float32 to float64", "g(ones(2).double())"),
        ("g(ones(2, 2))", "number of dimensions of `x` changed from 1 to 2", "g(ones(2, 2))"),
        ("g(ones(2).requires_grad_())", "`requires_grad` of `x` changed from False to True", "g(ones(2)."),
        ("g(ones(2), 5)", "`n` changed from 1 to 5", "return"),
        ("g(ones(2), ones(2))", "`n` changed from 1 to a Tensor", "return"),
        ("g(ones(2), items=(1, 2))", "length of `items` changed from 0 to 2", "for _"),
        ("g(ones(2), mask=ones(2))", "`mask` changed from None to a Tensor", "if mask"),
        ("g(ones(2), act=torch.cos)", "`act` is another ", "return"),
        ("g(ones(2), settings={'rate': 4})", "`settings['rate']` changed from 1 to 4", "return"),
        ("MODE = 'b'; g(ones(2))", "`MODE` changed from 'a' to 'b'", "y = x + 1"),
        ("with torch.no_grad(): g(ones(2))", "gradients were turned on or off", "with torch"),
    ],
)
def test_a_recompile_says_what_changed_and_where(call, says, line):
    (finding,), _ = found(FUNCTION + call)
    assert (finding["kind"], finding["count"]) == ("recompile", 1)
    assert says in finding["headline"]
    assert finding["locations"][0]["source"].startswith(line)


def test_an_older_version_for_the_same_modes_tells_what_changed():
    calls = "with torch.autocast('cpu'): g(ones(2))\ng(ones(2).double())"
    headlines = [finding["headline"] for finding in found(FUNCTION + calls)[0]]
    assert "autocast was turned on or off" in headlines[0] and "the dtype of `x`" in headlines[1]


def test_a_loop_over_layers_is_named_though_torch_leaves_it_out_of_its_stack():
    source = """
class Layer(torch.nn.Module):
    def forward(self, x):
        print(x + 1)  # <- culprit
        return x + 1
class Model(torch.nn.Sequential):
    def forward(self, x):
        for layer in self:
            x = layer(x)  # <- culprit
        return x
fast(Model(Layer(), Layer()))(ones(2))
"""
    (finding,), marked = found(source)
    assert finding["headline"].startswith(
        "`Model.forward` runs in eager, because of a graph break inside a loop"
    )
    assert [place["line"] for place in finding["locations"][:2]] == marked


def test_reading_the_new_value_runs_no_code_of_the_users():
    source = """
class Settings(dict):
    def __repr__(self):
        raise SystemExit
def f(x, settings):
    return x if settings is None else x + 1
fast(f)(ones(2) + 1, None), fast(lambda x: x + 1)(ones(2))
g = fast(lambda x, settings: f(x, settings) * 2)
g(ones(2), None), g(ones(2), Settings())
"""
    (finding,), _ = found(source)
    assert "from None to a Settings" in finding["headline"]


def test_a_new_size_is_one_finding_however_many_parts_the_call_has():
    source = """
def helper(x):
    torch._dynamo.graph_break()
    return x + 1
g = fast(lambda x: helper(x + 1) * 2)
g(ones(2))
g(ones(3))  # <- culprit
"""
    (_, recompile), marked = found(source)
    assert (recompile["kind"], recompile["count"]) == ("recompile", 1)
    assert [recompile["locations"][0]["line"]] == marked


def test_the_limit_blames_what_used_it_up_and_not_the_last_change():
    source = """
def f(x, name):
    return x + len(name)  # <- culprit
g = fast(f)
with torch._dynamo.config.patch(recompile_limit=4):
    for name in ('a', 'bb', 'ccc', 'dddd'):
        g(ones(2), name)
    g(ones(2).double(), 'dddd')
"""
    (limit, last), marked = found(source)
    assert (limit["kind"], limit["count"], last["kind"]) == ("recompile_limit", 3, "recompile")
    assert "`name` changed from 'ccc' to 'dddd'" in limit["headline"]
    assert [limit["locations"][0]["line"]] == marked


@pytest.mark.slow
def test_a_later_cell_that_only_hits_the_limit_is_not_passed_over(kernel):
    kernel.run(f"{PRELUDE}g = torch.compile(lambda x, name: x.view(len(name)))\ng(ones(1), 'a')").check()
    limited = "with torch._dynamo.config.patch(recompile_limit=1): g(ones(1), 'b')"
    kernel.run("%inductor_compile on").check()
    (shown,) = kernel.run(limited).check().shown
    assert shown.startswith("! Nothing was compiled: the code ran in eager") and "from 'a' to 'b'" in shown


def test_another_of_torchs_own_modules_is_no_recompile_but_its_own_new_input_is():
    namespace = {}
    source = "fast(torch.nn.Linear(2, 2))(ones(2)); model = fast(torch.nn.Tanh()); model(ones(3))"
    assert found(source, namespace)[0] == []
    (finding,), _ = found("model(ones(3).double())", namespace)
    assert finding["headline"].startswith("`Tanh.forward` was compiled again")


def test_what_fresh_compiles_again_is_no_finding_and_hides_none():
    namespace = {}
    found(FUNCTION, namespace)
    (finding,), _ = found("g(ones(2)); g(ones(2), 5)", namespace, fresh=True)
    assert "`n` changed from 1 to 5" in finding["headline"]


def test_a_break_counts_the_calls_that_reach_it():
    source = """
def peek(x):
    print(x.shape)  # <- culprit
    return x + 1
def f(x):
    x = peek(x + 1)
    return peek(x * 2) + 1
fast(f)(ones(2))
"""
    (finding,), marked = found(source)
    assert (finding["kind"], finding["count"]) == ("graph_break", 2)
    assert [finding["locations"][0]["line"]] == marked


def test_one_cause_at_many_places_is_one_finding():
    body = "    x = x + 1; print()\n" * 12
    findings, _ = found(f"def f(x):\n{body}    return x + 1 if x.sum() > 0 else x\nfast(f)(ones(2))")
    assert [(one["count"], "12 places" in one["headline"]) for one in findings] == [(12, True), (1, False)]
    assert len(findings[0]["locations"]) == 12


@pytest.mark.parametrize(
    ("block", "end", "says"),
    [("for _ in range(2):", "", "inside a loop"), ("try:", "finally: pass", "inside a `try` block")],
)
def test_a_skipped_function_names_the_block_that_dynamo_cannot_resume_in(block, end, says):
    source = f"def f(x):\n    {block}\n        print(x + 1)  # <- culprit\n    {end}\n    return x + 1\n"
    (finding,), marked = found(source + "fast(f)(ones(2))")
    assert finding["kind"] == "skipped_function"
    assert finding["headline"].startswith("`f` runs in eager") and says in finding["headline"]
    assert [finding["locations"][0]["line"]] == marked


def test_a_break_that_fullgraph_makes_a_failure_is_not_also_a_finding():
    source = PRELUDE + "fast(lambda x: print(x + 1), fullgraph=True)(ones(2))"
    record, error = cases.captured(source, isolation="off")
    assert error and record["failures"] and record["findings"] == []


def test_cuda_graphs_that_were_asked_for_on_the_cpu_are_a_finding():
    source = "torch.compile(torch.t, mode='reduce-overhead')(ones(2, 2))  # <- culprit"
    (finding,), marked = found(source)
    assert (finding["kind"], [finding["locations"][0]["line"]]) == ("cudagraphs_skipped", marked)


def test_skipped_cuda_graphs_are_told_once_with_their_reason_and_line():
    from torch._inductor import cudagraph_utils

    reason = f'mutated inputs (1 instances). Found from : \n   File "{__file__}", line 1, in forward\n'
    with ipy_inductor.capture(isolation="off") as report:
        logging.getLogger("torch._inductor").warning("something else")
        for _ in range(2):
            cudagraph_utils.log_cudagraph_skip_and_bump_counter(
                cudagraph_utils.format_default_skip_message(reason)
            )
    (finding,) = report.findings
    assert finding["headline"] == "CUDA graphs were skipped: mutated inputs (1 instances)"
    assert (finding["count"], finding["locations"][0]["line"], len(finding["hints"])) == (2, 1, 1)


def test_only_the_users_break_under_ddp_is_a_finding():
    torch.distributed.init_process_group("gloo", store=torch.distributed.HashStore(), rank=0, world_size=1)
    try:
        findings, marked = found("""
class Net(torch.nn.Linear):
    def forward(self, x):
        print("called")  # <- culprit
        return super().forward(x)
model = fast(torch.nn.parallel.DistributedDataParallel(Net(4, 4)))
for _ in range(2):
    model(ones(2, 4)).sum().backward()
""")
    finally:
        torch.distributed.destroy_process_group()
    assert {finding["locations"][0]["line"] for finding in findings} == set(marked)


DECORATED = """
import functools
def logged(function):
    @functools.wraps(function)
    def wrapped_func(*args, **kwargs):
        return function(*args, **kwargs)
    return wrapped_func
class Net(torch.nn.Module):
    scale = 1
    @logged
    def forward(self, tokens, mask=None, cache=None):
        return tokens * self.scale
net = Net()
g = fast(net)
g(ones(2), cache=None)
"""


@pytest.mark.parametrize(
    ("call", "says"),
    [
        ("g(ones(2), cache=None, mask=ones(2))", "`mask` is passed now and was not before"),
        ("g(ones(2))", "`cache` is no longer passed"),
        ("g(ones(2).double(), cache=None)", "the dtype of `tokens` changed"),
        ("net.scale = 2; g(ones(2), cache=None)", "`self.scale` changed"),
    ],
)
def test_a_recompile_under_a_decorator_has_the_users_names(call, says):
    (finding,), _ = found(DECORATED + call)
    assert finding["headline"].startswith("`Net.forward` was compiled again") and says in finding["headline"]


def test_a_long_name_is_left_out_whole():
    name = "very_long_" * 20
    (finding,), _ = found(f"g = fast(lambda x, {name}: x * {name})\ng(ones(2), 1), g(ones(2), 2)")
    assert "very_long" not in finding["headline"] and "…" not in finding["headline"]


def test_a_compiled_optimizer_is_told_only_of_its_changing_learning_rate():
    (finding,), marked = found("""
weight = torch.nn.Parameter(ones(2))
weight.grad = ones(2)
optimizer = torch.optim.SGD([weight], lr=0.1)  # <- culprit
schedule = torch.optim.lr_scheduler.ExponentialLR(optimizer, 0.5)
step = fast(lambda: optimizer.step())
for _ in range(2):
    step(), schedule.step()
""")
    assert "lr=torch.tensor" in finding["hints"][0] and [finding["locations"][0]["line"]] == marked


def test_a_break_in_a_layer_of_torchs_points_at_the_argument_that_led_there():
    (finding, *_), marked = found("""
norm = torch.nn.BatchNorm1d(2, momentum=None)  # <- culprit
fast(lambda x: norm(x + 1) * 2)(ones(3, 2))
""")
    assert "`momentum=None`" in finding["headline"] and [finding["locations"][0]["line"]] == marked
