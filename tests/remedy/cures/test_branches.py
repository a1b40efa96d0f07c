"""An edit of a branch keeps its meaning on inputs that it was not made from, or says how it does not."""

import itertools
import subprocess
import sys
import textwrap

import pytest
import torch
from support import cases, random_branches
from support.branches import drafts_for
from support.marks import slow_except
from support.situations import situation_in

from ipy_inductor.bridge.replay.branches import Difference
from ipy_inductor.remedy.cures.branches import without_branch


def function(body, parameters="x"):
    return f"import torch\ndef f({parameters}):\n{textwrap.indent(body, '    ')}\n"


def drafts(source, *arguments):
    """For its first branch."""
    line = next(
        number for number, one in enumerate(source.split("\n"), 1) if {"if", "assert"} & set(one.split())
    )
    return drafts_for(source, line, lambda names: names["f"](*arguments))


def outcome(call, values):
    x = torch.tensor(values, requires_grad=True)
    result = call(x)
    return result.detach(), *torch.autograd.grad(result.sum(), x)


@pytest.mark.parametrize("first", slow_except(range(0, 1000, 20), 0))
def test_random_edits_agree_with_their_originals(first):
    drawn = map(random_branches.exact_edits, range(first, first + 20))
    edited = list(itertools.islice((one for one in drawn if one[1]), 2))
    assert edited
    for source, edits, has_gradients in edited:
        for edit in edits:
            assert random_branches.first_difference(source, edit.code, has_gradients) is None, edit.code


@pytest.mark.slow
def test_random_edits_agree_when_they_are_compiled():
    found = list(map(random_branches.exact_edits, range(175, 195)))
    assert any(edits for _, edits, _ in found)
    for source, edits, has_gradients in found:
        for edit in edits[:1]:
            assert random_branches.first_difference(source, edit.code, has_gradients, "aot_eager") is None


ORDINARY = {
    "clip": "n = x.square().sum().sqrt()\nif n > 1:\n    x = x / n\nreturn x * 2",
    "item": "n = x.abs().sum().item()\nif n > 0:\n    x = x / n\nreturn x * 2",
    "early return": "if x.min().item() > 0: return x.log()\nreturn -x",
    "two returns": "n = x.norm()\nif n > 3:\n    return x * 3 / n\nif n == 0:\n    return x + 1\nreturn x / n",
    "elif": "if x.sum() > 0:\n    y = x.sqrt()\nelif x.sum() < 0:\n    y = (-x).log()\nelse:\n    y = x\nreturn y * 2",
    "and": "if x is not None and x.any() and 0 < x.sum() < 9:\n    x = x / x.sum()\nreturn x * 2",
    "guard": "if x.isnan().any() or x.isinf().any():\n    x = x.nan_to_num(0, 1, -1)\nreturn x * 2",
    "expression": "return x * (1.0 if x.mean() > 0 else -1.0)",
    "inner expression": "return x if x.dim() > 1 else -x if x.sum() > 0 else x * 2",
    "two results": "y = x + 1\nif x.sum():\n    x = x - 1\n    y = y * x\nreturn x + y",
    "own write": "y = x * 2\nif y.sum() > 0:\n    y += 1\nreturn y",
    "index": "if x.min() > 0:\n    x = x * x[(x > 1).sum(0, keepdim=True) - 1]\nreturn x * 2",
    "continue": "for _ in range(2):\n    if x.sum() > 4:\n        continue\n    x = x * 2\nreturn x * 2",
}


@pytest.mark.parametrize("name", slow_except(ORDINARY, "clip"))
def test_each_form_of_an_ordinary_branch_is_one_graph_with_the_same_values_and_gradients(name):
    source = function(ORDINARY[name])
    found = drafts(source, torch.tensor([1.0, 2.0], requires_grad=True))
    assert found and not any(draft.differences for draft in found)
    for draft in found:
        compiled = torch.compile(cases.execute(draft.code)["f"], fullgraph=True, backend="aot_eager")
        for values in ([1.0, 2.0], [4.0, 5.0], [0.0, 0.0], [-1.0, -3.0], [torch.nan, 1.0], [torch.inf, 1.0]):
            want = outcome(cases.execute(source)["f"], values)
            torch.testing.assert_close(outcome(compiled, values), want, equal_nan=True)


LINEAR = torch.nn.Linear(2, 2)
KNOWN = {
    Difference.PARAMETERS: "if x.sum() > 0:\n    x = layer(x)\nreturn x",
    Difference.INPUTS: "if x.sum() > 0:\n    x = torch.zeros_like(x)\nreturn x",
    Difference.RANDOM: "if x.sum() > 0:\n    x = x + torch.randn(x.shape)\nreturn x",
    Difference.DTYPE: "if x.sum() > 0:\n    x = x.double()\nreturn x",
    Difference.NUMBER: "return 1 if x.sum() > 0 else 2",
    Difference.SKIPPED: "if x.sum() < 0:\n    print(x)\n    raise ValueError\nreturn x",
    Difference.WRITES: "assert x.sum() > 0\nlayer.bias.data.zero_()\nreturn x",
}


@pytest.mark.parametrize("difference", slow_except(KNOWN, Difference.SKIPPED))
def test_a_known_difference_is_named(difference):
    found = drafts(function(KNOWN[difference], "x, layer"), torch.ones(2, requires_grad=True), LINEAR)
    assert {draft.differences for draft in found} == {frozenset([difference])}


def test_an_edit_that_would_train_another_model_is_offered_only_against_an_error():
    body = KNOWN[Difference.PARAMETERS].replace(":\n", f":{cases.MARK}\n", 1)
    source = f"{function(body, 'x, layer')}f(torch.ones(2), torch.nn.Linear(2, 2))"
    assert list(without_branch(situation_in(source, is_fatal=False)[0])) == []
    (cure,) = without_branch(situation_in(source)[0])
    assert cure.differs == (Difference.PARAMETERS.value,)


@pytest.mark.slow
def test_a_branch_whose_gradients_differ_is_edited_only_for_calls_without_any():
    with torch.no_grad():
        (draft,) = drafts(function(KNOWN[Difference.PARAMETERS], "x, layer"), torch.ones(2), LINEAR)[:1]
    assert not draft.differences
    edited, layer = cases.execute(draft.code)["f"], torch.nn.Linear(2, 2)
    edited(-torch.ones(2, requires_grad=True), layer).sum().backward()
    assert layer.weight.grad is None


@pytest.mark.parametrize("stance", slow_except(["default", "force_eager"], "force_eager"))
def test_no_side_is_run(stance, tmp_path):
    path, seen, count = tmp_path / "saved", [], torch.zeros(())
    for effect in ("torch.save(x, path)", "seen.append(x)", "count.add_(1)"):
        source = function(f"if x.sum() > 0:\n    {effect}\n    x = -x\nreturn x", "x, path, seen, count")
        with torch.compiler.set_stance(stance):
            found = drafts(source, torch.ones(2), str(path), seen, count)
        assert bool(found) == effect.startswith("count")
    assert not (path.exists() or seen or count)


@pytest.mark.parametrize(
    "body",
    [
        "for _ in range(3):\n    if x.sum() > 9:\n        break\n    x = x * 2\nreturn x",
        "try:\n    if x.sum() > 0:\n        raise KeyError\nexcept KeyError:\n    x = -x\nreturn x",
        "if x.sum() > 0:\n    print('large')\nreturn x",
    ],
)
def test_a_branch_that_is_more_than_a_choice_of_values_gets_no_edit(body):
    assert drafts(function(body), torch.ones(2)) == []


def test_an_exception_that_is_waited_for_stays():
    source = function("if x.sum() < 0:\n    raise KeyError\nreturn x")
    source += "def g(x):\n    try:\n        return f(x)\n    except KeyError:\n        return -x\n"
    assert drafts_for(source, 3, lambda names: names["f"](torch.ones(2)))
    assert drafts_for(source, 3, lambda names: names["g"](torch.ones(2))) == []


def test_comments_tabs_and_other_lines_survive():
    source = "def f(x):\n\t# one\n\tif x.dim() > 1:\n\t\tpass\n\telif x.sum() > 0:  # when\n\t\t# why\n\t\tx = x * 2\n"
    found = drafts_for(f"{source}\treturn x   # after\n", 5, lambda names: names["f"](torch.ones(2)))
    assert found[0].code.split("\n")[4:] == [
        "\telse:",
        "\t\t# when",
        "\t\t# why",
        "\t\tx = torch.where(x.sum() > 0, x * 2, x)",
        "\treturn x   # after",
        "",
    ]


@pytest.mark.slow
def test_a_failed_check_raises_when_inductor_runs_it_on_several_threads(tmp_path):
    source = function(
        "sums = x.sum(-1)\nif sums.min() < 0:\n    raise ValueError('bad \"batch\"')\nreturn x / sums.max()"
    )
    (draft,) = drafts(source, torch.rand(64, 4096))
    script = tmp_path / "check.py"
    script.write_text(
        f"{draft.code}torch.set_num_threads(2)\ntorch.compile(f, fullgraph=True)(-torch.rand(64, 4096))"
    )
    done = subprocess.run([sys.executable, script], capture_output=True, text=True)
    assert done.returncode == 1 and done.stderr.rstrip().endswith("RuntimeError: bad 'batch'")
