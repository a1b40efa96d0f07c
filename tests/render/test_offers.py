import subprocess

import pytest
from bs4 import BeautifulSoup
from render import samples

from ipy_inductor.render.markdown import render_markdown
from ipy_inductor.render.offers import offers
from ipy_inductor.render.static import render_html
from ipy_inductor.render.text import render_text


def static_text(record):
    return BeautifulSoup(render_html(record), "html.parser").text


def only_offer(code, *edits, limit=None):
    record = samples.edited()
    record["failures"][0]["workarounds"] = [samples.workaround("A change", code, *edits)]
    (offer,) = offers(record, record["failures"][0], limit)
    return offer


@pytest.mark.parametrize("render", [render_text, static_text, render_markdown])
def test_three_workarounds_show_with_cost_proof_code_and_diffs(render):
    record = samples.edited()
    record["failures"][0]["workarounds"].append(samples.workaround("A fourth", "fourth()"))
    text = render(record)
    for expected in (
        "Take the logarithm",
        "Costs nothing.",
        "the whole call",
        "only the failing part",
        "torch._dynamo.config.capture_scalar_outputs = True",
        "-    _, exponent = torch.frexp(values)",
        "+    exponent = values.log2().floor() + 1",
        "/project/layers.py",
        "+    return x.detach()",
        "Narrower vectors",
    ):
        assert expected in text
    assert "fourth()" not in text


def test_code_goes_below_the_magic_of_the_cell_that_failed_and_earlier_cells_come_first():
    offer = only_offer(
        "setting = 1\n", samples.edit("In[3]", 3, 5, "    return 0"), samples.edit("In[2]", 1, 1, "x = 2")
    )
    assert offer["cells"] == [
        "x = 2\nscale = 3",
        "%%inductor_compile --isolation require --fresh\nsetting = 1\n\n"
        "def bits(values):\n    return 0\n\ntorch.compile(bits)(x)",
    ]


def test_code_follows_an_edited_earlier_cell_whose_names_it_may_use():
    assert only_offer("use(x)", samples.edit("In[2]", 1, 1, "x = 2"))["cells"] == [
        "x = 2\nscale = 3\n\nuse(x)"
    ]


def test_several_edits_count_lines_as_they_were():
    offer = only_offer("", samples.edit("In[2]", 1, 1, "a = 1\nb = 2"), samples.edit("In[2]", 2, 2, "c = 3"))
    assert offer["cells"] == ["a = 1\nb = 2\nc = 3"]


def test_a_file_gets_a_diff_that_git_applies_and_no_cell(tmp_path):
    record = samples.edited()
    record["sources"]["layers.py"] = samples.FILE
    failure = record["failures"][0]
    failure["workarounds"] = [samples.workaround("", "", samples.edit("layers.py", 2, 2, "    return x"))]
    (offer,) = offers(record, failure)
    assert offer["cells"] == []
    (tmp_path / "layers.py").write_text(samples.FILE + "\n")
    patch = offer["diffs"][0]["text"] + "\n"
    subprocess.run(["git", "apply", "-p0"], input=patch, text=True, cwd=tmp_path, check=True)
    assert (tmp_path / "layers.py").read_text() == "def wrap(x):\n    return x\n"


@pytest.mark.parametrize("edit", [samples.edit("In[9]", 1, 1, "new"), samples.edit("In[2]", 7, 8, "new")])
def test_an_edit_to_lines_that_the_report_lacks_is_shown_but_makes_no_cell(edit):
    offer = only_offer("", edit)
    assert offer["diffs"][0]["text"].endswith("which the report lacks @@\n+new")
    assert offer["cells"] == []


def test_an_offer_says_whether_it_was_cut():
    assert [only_offer("line\n" * 100, limit=limit)["cut"] for limit in (100, 1000)] == [True, False]
