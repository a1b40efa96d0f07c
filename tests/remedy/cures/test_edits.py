"""An edit keeps the user's comments and layout, and the meaning of both sides of a branch."""

import textwrap

import pytest
import torch
from support import cases
from support.edits import edited

from ipy_inductor.diagnose.locations import Sources
from ipy_inductor.options import Options
from ipy_inductor.remedy import cures
from ipy_inductor.remedy.cures import breaks
from ipy_inductor.remedy.cures.fault import Fault
from ipy_inductor.remedy.failing_part import Bench
from ipy_inductor.remedy.whole_call import WholeCall
from ipy_inductor.remedy.workarounds import Plan

BRANCH = "Data-dependent branching: attempted to jump with TensorVariable()"


def function(body):
    return f"import torch\ndef f(x):\n{textwrap.indent(body, '    ')}\n"


def fault_in(source, text, **fields):
    """At the marked line. Also gives the source without the mark."""
    case = cases.parse(source)
    path = cases.execute(case.source)["f"].__code__.co_filename
    return Fault(text, ((path, case.marked[0], "f"),), None, **fields), case.source


def rewritten(source, cure):
    return edited(source, Plan((cure,)).as_workaround("call", "", Sources()))


def outcome(source, values):
    x = torch.tensor(values, requires_grad=True)
    try:
        result = cases.execute(source)["f"](x)
    except (ValueError, AssertionError, RuntimeError):
        return None
    return result.detach(), *torch.autograd.grad(result.sum(), x)


@pytest.mark.parametrize(
    ("body", "first"),
    [
        ("if x.sum() > 0:  # <- culprit\n    x = x * 2\nreturn x", "where"),
        ("n = x.sum()\nif n != 0:  # <- culprit\n    x = x / n\nreturn x", "where"),
        ("if x.min().item() > 0: return x.log()  # <- culprit\nreturn -x", "where"),
        (
            "if not x.any():  # <- culprit\n    return x + 1\nsize = x.abs().sum().sqrt()\nreturn x / size",
            "where",
        ),
        ("y = x + 1\nif x.sum():  # <- culprit\n    x = x - 1\n    y = y * x\nreturn x + y", "where"),
        ("return x.sin() if x.mean() > 0 else x  # <- culprit", "where"),
        ("if x.sum() > 0:  # <- culprit\n    x = x.cumsum(0)\nreturn x", "cond"),
        (
            "if x.sum() > 0:  # <- culprit\n    y = x.cumsum(0)\n    x = x * y\nelse:\n    y = x\nreturn x + y",
            "cond",
        ),
        ("if x.isnan().any():  # <- culprit\n    x = x * 0\nreturn x", "cond"),
        ("if x.sum() <= 0:  # <- culprit\n    raise ValueError(f'bad {x}')\nreturn x * 2", "_assert_async"),
        ("assert x.sum() > 0, x  # <- culprit\nreturn x * 2", "_assert_async"),
        (
            "if x.dim() == 3:\n    x = x + 1\nelif x.sum() > 0:  # <- culprit\n    x = -x\nreturn x * 2",
            "where",
        ),
    ],
)
def test_every_form_of_a_branch_gives_the_same_values_and_gradients_on_both_sides(body, first, monkeypatch):
    monkeypatch.setattr(torch, "cond", lambda test, one, other, args=(): (one if test else other)(*args))
    fault, source = fault_in(function(body), BRANCH)
    texts = [rewritten(source, cure) for cure in cures.proposed_for(fault)]
    assert f"torch.{first}(" in texts[0]
    for text in texts:
        for values in ([1.0, 2.0], [0.0, 0.0], [-1.0, -3.0]):
            torch.testing.assert_close(outcome(text, values), outcome(source, values))


@pytest.mark.parametrize(
    "body",
    [
        "for _ in range(3):\n    if x.sum() > 9:  # <- culprit\n        break\n    x = x * 2\nreturn x",
        "try:\n    if x.sum() > 0:  # <- culprit\n        raise KeyError\nexcept KeyError:\n    x = -x\nreturn x",
        "if x.sum() > 0:  # <- culprit\n    print('large')\nreturn x",
        "while x.sum() > 1:  # <- culprit\n    x = x / 2\nreturn x",
    ],
)
def test_a_branch_that_is_more_than_a_choice_of_values_gets_no_edit(body):
    assert cures.proposed_for(fault_in(function(body), BRANCH)[0]) == []


@pytest.mark.parametrize(
    ("statement", "difference"),
    [
        ("x += 1", "argument 0, after the call"),
        ("x = x.sum()", "has shape"),
        ("x = x * torch.tensor(2.0, dtype=torch.float64).expand(2).sum(0, keepdim=True)", None),
    ],
)
def test_what_only_the_other_side_shows_is_found_by_forcing_it(statement, difference, report_of):
    source = function(f"if x.sum() < 0:\n    {statement}\nreturn x")
    report = report_of(f"{source}torch.compile(f, fullgraph=True)(torch.ones(2))")
    call = WholeCall(
        list(report._calls), Bench.of("fix", "exception", 0, Options(), 300, lambda progress: None)
    )
    cure = cures.proposed_for(call.fault_in(call.trace(Plan()), Plan()))[0]
    found = call.changes_meaning(Plan((cure,)))
    assert (
        found is None
        if difference is None
        else found.startswith("where the condition is true") and difference in found
    )


def test_comments_tabs_and_other_lines_survive_and_torch_is_imported_if_it_must_be():
    source = '"""Doc."""\nfrom math import pi\ndef f(x):\n\t# before\n\tif x.sum() > 0:  # <- culprit\n\t\t# why\n\t\tx = x  *  pi  # how\n\treturn x   # after\n'  # noqa: E501
    fault, source = fault_in(source, BRANCH)
    assert rewritten(source, cures.proposed_for(fault)[0]).split("\n") == [
        '"""Doc."""',
        "import torch",
        "from math import pi",
        "def f(x):",
        "\t# before",
        "\t# why",
        "\t# how",
        "\tx = torch.where(x.sum() > 0, x  *  pi, x)",
        "\treturn x   # after",
        "",
    ]


def test_variables_inside_variables_and_their_options():
    body = "return Variable(Variable(x + 1, volatile=True), requires_grad=x.is_leaf)  # <- culprit"
    fault, source = fault_in(function(body), "_LegacyVariableBase")
    (cure,) = cures.proposed_for(fault)
    assert "return (x + 1).detach().detach().requires_grad_(x.is_leaf)\n" in rewritten(source, cure)


def test_a_size_is_stated_only_for_an_operator_and_never_to_settle_a_branch():
    text, symbols = "data-dependent expression Eq(u0, 0) (unhinted", {"u0": "x.shape[0]"}
    fault, source = fault_in(function("return x.max()  # <- culprit"), text, symbols=symbols)
    (cure,) = cures.proposed_for(fault)
    assert "    torch._check(x.shape[0] != 0)\n    return x.max()" in rewritten(source, cure)
    fault, source = fault_in(
        function("if len(x) == 0:  # <- culprit\n    x = -x\nreturn x"), text, symbols=symbols
    )
    assert not [cure for cure in cures.proposed_for(fault) if "_check" in rewritten(source, cure)]


def test_only_the_called_function_loses_fullgraph():
    lines = "a = torch.compile(f, fullgraph=True)\nb = torch.compile(f, fullgraph=True, dynamic=False)\nlambda: b(1)"
    fault, source = fault_in(function("return x  # <- culprit") + lines, "", fullgraph=True)
    fault.site = ((fault.stack[0][0], 6, "<module>"),)
    (cure,) = breaks.narrowest(fault, dynamo_can_break=True)
    assert rewritten(source, cure) == source.replace("fullgraph=True, ", "")
