import contextlib
import re

import pytest
import torch
from support import cases

from ipy_inductor.bridge.replay.repro.printing import Printer, Unprintable
from ipy_inductor.bridge.replay.repro.recipes import recipe_for
from ipy_inductor.remedy.minimize import verify_repro
from ipy_inductor.remedy.search import OutOfTime, shrink


def minimized(report, **options):
    report.minimize(budget=300, **options)
    failure = report.to_dict()["failures"][0]
    assert "Verified" in failure["repro_note"]
    assert len(failure["repro"].splitlines()) <= 40
    assert not re.search(r"ipy_inductor|environ|/\w+/", failure["repro"])
    return failure["repro"]


@pytest.mark.parametrize(
    ("name", "error", "dropped"),
    [
        pytest.param(
            *row, marks=[cases.needs_bug(row[0]), *[pytest.mark.slow] * ("internal" not in row[0])], id=row[0]
        )
        for row in [
            # The second is torch 2.11's error.
            ("lower_pool_after_mask", "GuardOnDataDependentSymNode|Cannot convert symbols to int", "* 10"),
            ("cpp_frexp_double", "CppCompileError", "abs"),
            ("internal_float8_where", "Promotion for Float8", "~"),
        ]
    ],
)
def test_the_script_is_smaller_and_fails_in_the_same_way(name, error, dropped, report_of, run_fresh):
    script = minimized(report_of(cases.load(name).source))
    assert dropped not in script
    assert "torch.tensor(" not in script
    assert re.search(error, run_fresh(script).stderr)


@pytest.mark.parametrize(
    ("name", "error", "dropped"),
    [
        ("trace_lstm", "RNN, GRU, or LSTM", "tanh"),
        *(
            pytest.param(*row, marks=pytest.mark.slow)
            for row in [
                ("trace_legacy_variable", "LegacyVariable", "0.9"),
                ("dynamo_checkpoint_side_effect", "(?i)side effect|mutating", "eager ok"),
                ("dynamo_marked_dim_specialized", "Constraints violated", "eager ok"),
                ("dynamo_recompile_limit", "(?i)recompile", "eager ok"),
                ("cpp_in_checkpointed_backward", "CppCompileError", "checkpoint"),
                ("trace_library_experts", "data-dependent", "transformers"),
            ]
        ),
    ],
)
def test_a_failure_outside_one_plain_graph_gives_a_script_too(name, error, dropped, report_of, run_fresh):
    script = minimized(report_of(cases.load(name).source))
    assert dropped not in script
    assert re.search(error, run_fresh(script).stderr)


@pytest.mark.parametrize("ending", [KeyboardInterrupt, OutOfTime])
def test_an_unfinished_script_says_that_it_holds_the_users_values(ending, report_of, monkeypatch):
    def end(*args):
        raise ending

    monkeypatch.setattr(verify_repro, "fails_with", end)
    report = report_of(cases.load("dynamo_branch_on_value").source)
    with contextlib.suppress(KeyboardInterrupt):
        report.minimize(with_data=True)
    (failure,) = report.failures
    assert "torch.tensor(" in failure["repro"]
    assert re.search("not verified.* It holds values of your tensors", failure["repro_note"])


@pytest.mark.slow
@cases.needs_bug("backward_avg_pool_short_kernel")
def test_a_fault_in_the_backward_of_a_model_with_dynamic_shapes(report_of):
    script = minimized(
        report_of("""\
import torch
from torch import nn

model = nn.Sequential(nn.Conv2d(2, 2, 1), nn.Tanh(), nn.AvgPool2d([2]), nn.Flatten(), nn.Linear(8, 1))
x = torch.randn(3, 2, 4, 4)
torch._dynamo.mark_dynamic(x, 0)
torch.compile(model)(x).sum().backward()
""")
    )
    assert "avg_pool2d" in script and "backward" in script
    assert not re.search("conv2d|linear|dynamic", script)


@pytest.mark.slow
def test_values_are_written_only_when_asked_for_and_that_script_stays(report_of):
    report = report_of("""\
import torch
torch.set_num_threads(2)
table, tokens = torch.randn(100, 256), torch.arange(4096) % 101
torch.compile(lambda table, tokens: table[tokens])(table, tokens)
""")
    report.minimize()
    assert (report.failures[0]["repro"], report.failures[0]["repro_data"]) == (None, "needed")
    assert "98, 99, 100, 0" in minimized(report, with_data=True)
    report.minimize()
    failure = report.to_dict()["failures"][0]
    assert "98, 99, 100, 0" in failure["repro"]
    assert (failure["repro_verified"], failure["repro_data"]) == (True, "held")
    assert "--with-data" in failure["repro_retry"]


@pytest.mark.parametrize("needed", [{0}, {19}, {3, 4}, {0, 9, 19}, set(range(20))])
def test_shrinking_keeps_just_what_is_needed(needed):
    assert shrink(range(20), needed.issubset) == sorted(needed)


def test_printed_lines_compute_what_the_graph_does():
    def f(x):
        y = (-2) ** x[..., 1:, ::2].floor() + torch.nn.functional.gelu(x)[None, 0, :2]
        z = torch.linalg.vector_norm(y.T.to(torch.float64), float("inf"), dim=(0,))
        return ~(z.masked_fill(z > 9, float("-inf")) < 1), torch.cat([z, z]) * 1j

    graph, x = torch.fx.symbolic_trace(f).graph, torch.randn(3, 4)
    printer = Printer({node: node.name for node in graph.nodes})
    *nodes, output = list(graph.nodes)[1:]
    namespace = {"torch": torch, "x": x}
    exec("\n".join(map(printer.statement, nodes)), namespace)
    torch.testing.assert_close(eval(printer.value(output.args[0]), namespace), f(x), rtol=0, atol=0)
    with pytest.raises(Unprintable):
        printer.value(lambda: None)


@pytest.mark.parametrize(
    "tensor",
    [
        torch.tensor([[1.5, torch.nan], [-torch.inf, 4]]).T,
        torch.arange(12, dtype=torch.int16)[2::3],
        torch.tensor([255], dtype=torch.uint8).expand(3),
        torch.tensor(True),
        torch.ones(2, 0, dtype=torch.complex64),
        torch.tensor([1 + 2j]),
        torch.ones(3).to(torch.float8_e4m3fn),
    ],
    ids=lambda tensor: str(tensor.dtype),
)
def test_recipes_keep_the_layout_and_on_request_the_values(tensor):
    random, real = (eval(recipe_for(tensor, None, data).code, {"torch": torch}) for data in (False, True))
    for made in (random, real):
        assert (made.shape, made.stride(), made.dtype) == (tensor.shape, tensor.stride(), tensor.dtype)
    torch.testing.assert_close(real, tensor, rtol=0, atol=0, equal_nan=True)
