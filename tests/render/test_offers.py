import pytest
from bs4 import BeautifulSoup
from render import samples

from ipy_inductor.cli import command, pytest_hooks
from ipy_inductor.render import summary
from ipy_inductor.render.brief import brief
from ipy_inductor.render.live.view import mime_bundle
from ipy_inductor.render.markdown import render_markdown
from ipy_inductor.render.offers import of_failure
from ipy_inductor.render.static import render_html
from ipy_inductor.render.text import render_text


def static_text(record):
    return BeautifulSoup(render_html(record), "html.parser").text


def only_offer(code, *edits, limit=None):
    record = samples.edited()
    record["failures"][0]["workarounds"] = [samples.workaround("A change", code, *edits)]
    (offer,) = of_failure(record, record["failures"][0], limit)["offers"]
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


def brief_text(record):
    return "\n".join(brief(record, command.TERMS, 100))


@pytest.mark.parametrize("render", [render_text, static_text, render_markdown, brief_text])
def test_a_difference_stands_between_the_title_and_the_change(render):
    text = render(samples.with_cells())
    assert text.index("Take the logarithm") < text.index("Differs: Zero gives") < text.index("Costs nothing")


@pytest.mark.parametrize("render", [render_text, static_text, render_markdown])
def test_the_cells_follow_the_diff(render):
    text = render(samples.with_cells())
    assert "Proven by running these cells." in text
    assert text.index("+    exponent") < text.index("bits.__code__") < text.index("(x.float())")


def test_cells_that_the_reader_has_seen_are_not_repeated():
    record = samples.with_cells(last=samples.CELL)
    assert "run 1 new cell and then In[3] again" in render_text(record) and "In place of" not in render_text(
        record
    )
    record["failures"][0]["workarounds"][0]["code"] = samples.PATCH + "\n"
    assert render_text(record).count("bits.__code__") == 1


@pytest.mark.parametrize(
    ("replayed", "says"),
    [
        ("script", "Proven by running the test with it."),
        ("call", "Proven on the whole call, without the code around it."),
        ("graph", "Proven on only the graph that failed."),
        ("part", "Proven on only the failing part."),
        (None, "Proven on the whole call."),
    ],
)
def test_the_proof_says_what_ran(replayed, says):
    record = samples.fixed()
    record["failures"][0]["workarounds"] = [samples.workaround("A change", "change()", replayed=replayed)]
    assert says in render_text(record, pytest_hooks.TERMS)


def test_without_cells_of_its_own_only_a_workaround_of_code_alone_goes_into_a_cell():
    assert only_offer("setting = 1\n")["cells"] == ["setting = 1"]
    for code in ("", "setting = 1"):
        for file in ("In[2]", "In[3]", "/project/layers.py"):
            assert only_offer(code, samples.edit(file, 1, 1, "x = 2"))["cells"] == []


def test_several_edits_count_lines_as_they_were():
    offer = only_offer("", samples.edit("In[2]", 1, 1, "a = 1\nb = 2"), samples.edit("In[2]", 2, 2, "c = 3"))
    assert offer["diffs"][0]["cell"] == "a = 1\nb = 2\nc = 3"


def two_answers():
    """The last finding, which a first screen has no room for, has the first one's workaround."""
    record = samples.slow()
    record["findings"][-1].update(workarounds=record["findings"][0]["workarounds"], fix_note="Cured too.")
    return record


@pytest.mark.parametrize("render", [render_text, static_text, render_markdown])
def test_one_workaround_for_two_findings_shows_once(render):
    assert render(two_answers()).count("let_it_vary") == 1


@pytest.mark.parametrize("only", [None, "fix"])
@pytest.mark.parametrize("mime", ["text/plain", "text/html"])
def test_each_note_stands_under_the_finding_that_it_answers(mime, only):
    text = mime_bundle(two_answers(), only=only)[mime]
    order = [
        "hit the recompile limit",
        "No recompile in 12",
        "cause 6",
        "same workaround as above",
        "Cured too",
    ]
    assert sorted(order, key=text.index) == order
    assert ("cause 1" in text) == (only is None)


@pytest.mark.parametrize("mime", ["text/plain", "text/html"])
def test_a_search_shows_only_what_it_adds(mime):
    for search, has, lacks in [
        ("fix", "Narrower", "smallest_case"),
        ("minimize", "smallest_case", "Narrower"),
    ]:
        text = mime_bundle(samples.fixed(), only=search)[mime]
        assert has in text and "C++ compile failed" in text
        assert lacks not in text and "frexp" not in text.replace(
            samples.fixed()["failures"][0]["headline"], ""
        )
    text = mime_bundle(samples.slow(), only="profile")[mime]
    assert "aten.sort" in text and "recompile limit" not in text


@pytest.mark.parametrize("render", [render_text, static_text, render_markdown])
def test_what_is_cut_is_not_called_verified(render):
    record = samples.fixed()
    record["failures"][0].update(repro="step()\n" * 20_000, repro_note="Verified: it fails.")
    record["failures"][0]["workarounds"][0]["code"] = "change()\n" * 20_000
    text = " ".join(render(record).split())
    assert "Verified" not in text and "will not run" in text and "It is too long to show whole" in text


def test_an_older_report_asks_for_fresh_where_a_rerun_would_compile_nothing():
    failed, clean = samples.build_failure(), samples.slow()
    failed["options"], clean["options"], clean["cell"] = {}, {}, "In[3]"
    assert summary.how_to_renew(failed) == "Run In[3] again to use them."
    failed["failures"][0]["stage"] = "run"
    assert "--fresh" in summary.how_to_renew(failed) and "--fresh" in summary.how_to_renew(clean)
    clean["options"]["fresh"] = True
    assert "--fresh" not in summary.how_to_renew(clean)


@pytest.mark.parametrize("edit", [samples.edit("In[9]", 1, 1, "new"), samples.edit("In[2]", 7, 8, "new")])
def test_an_edit_to_lines_that_the_report_lacks_is_shown_but_makes_no_cell(edit):
    offer = only_offer("", edit)
    assert offer["diffs"][0]["text"].endswith("which the report lacks @@\n+new")
    assert offer["cells"] == []


def test_an_offer_says_whether_it_was_cut():
    assert [only_offer("line\n" * 100, limit=limit)["cut"] for limit in (100, 1000)] == [True, False]
