"""An edit keeps the user's comments and layout, and the meaning of both sides of a branch."""

import textwrap

import pytest
import torch
from support import cases
from support.situations import rewritten, situation_in

from ipy_inductor.remedy.cures import branches

BRANCH = "Data-dependent branching: attempted to jump with TensorVariable()"


def function(body):
    return f"import torch\ndef f(x):\n{textwrap.indent(body, '    ')}\n"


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
    situation, source = situation_in(function(body), text=BRANCH)
    texts = [rewritten(source, cure) for cure in list(branches.without_branch(situation))]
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
    assert list(branches.without_branch(situation_in(function(body), text=BRANCH)[0])) == []


def test_comments_tabs_and_other_lines_survive_and_torch_is_imported_if_it_must_be():
    source = '"""Doc."""\nfrom math import pi\ndef f(x):\n\t# before\n\tif x.sum() > 0:  # <- culprit\n\t\t# why\n\t\tx = x  *  pi  # how\n\treturn x   # after\n'  # noqa: E501
    situation, source = situation_in(source, text=BRANCH)
    assert rewritten(source, next(branches.without_branch(situation))).split("\n") == [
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
