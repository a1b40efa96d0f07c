"""Whatever a record holds, every view draws it, as text, within its size."""

import gzip
import json
import random

import pytest
from bs4 import BeautifulSoup
from hypothesis import given
from hypothesis import strategies as st
from render import samples

from ipy_inductor.plain import clean
from ipy_inductor.render import payload
from ipy_inductor.render.export import FORMATS
from ipy_inductor.render.highlight import highlight
from ipy_inductor.render.live.view import mime_bundle
from ipy_inductor.render.static import render_html
from ipy_inductor.render.text import render_text
from ipy_inductor.report.schema import validate
from ipy_inductor.report.strings import map_strings


def test_any_record_that_passes_validation_can_be_shown_and_saved():
    for seed in range(100):
        record = samples.arbitrary(seed)
        record["trace"].append("an entry")
        validate(record)
        for render in (render_text, render_html, *FORMATS.values()):
            assert "\udcff" not in render(record), (seed, render)
        assert unpack(payload.preview(record))["complete"]


def test_static_html_shows_markup_as_text_and_drops_terminal_codes():
    page = BeautifulSoup(render_html(samples.hostile()), "html.parser")
    assert not page.select("script, img, style")
    assert "<script>window.pwned=1</script><img src=x onerror=window.pwned=1>red" in page.strong.text
    assert "[31m" not in page.text


def noise(record):
    """Long texts that do not compress and that JSON spells with six bytes a character."""
    chance = random.Random(0)
    text = "".join(chr(chance.randrange(0x4E00, 0x9FFF)) for _ in range(200_000))
    record["failures"][0]["hints"] *= 10
    record["failures"][0]["workarounds"] *= 10
    record["failures"] *= 30
    record["notices"] = ["a notice"] * 30

    def lengthen(old):
        start = chance.randrange(190_000)
        return text[start : start + 10_000] if " " in old else old

    return map_strings(record, lengthen)


@pytest.mark.parametrize("make", [samples.huge, lambda: noise(samples.edited())], ids=["huge", "noise"])
def test_a_failure_adds_at_most_300_kb_to_a_notebook_that_saves_widget_state(make):
    record = make()
    outputs = {mime: text.splitlines(keepends=True) for mime, text in mime_bundle(record).items()}
    stored = json.dumps([outputs, payload.bundle()], indent=7, ensure_ascii=False).encode()
    assert len(stored) + len(payload.preview(record)) * 4 / 3 < 295_000


def test_a_cut_report_keeps_the_error_on_its_line_and_says_that_it_is_cut():
    record = samples.huge()
    preview = unpack(payload.preview(record))
    assert not preview["complete"]
    assert preview["counts"]["logs"] == 20_000
    lines = preview["record"]["graphs"][0]["artifacts"][0]["text"].split("\n")
    assert lines[15_000 - 1] == "the_line_that_fails();"
    assert lines[-1] == "[… cut …]"
    static = BeautifulSoup(render_html(record), "html.parser").text
    for expected in ("the_line_that_fails", "record 19999", "characters cut"):
        assert expected in static


@pytest.mark.parametrize("render", [render_text, render_html])
def test_hints_and_workarounds_that_are_left_out_are_counted(render):
    record = samples.fixed()
    record["failures"][0]["hints"] *= 900
    record["failures"][0]["workarounds"] *= 9
    assert "more hints" in render(record)
    assert "6 more workarounds" in render(record)


@pytest.mark.parametrize("mime", ["text/plain", "text/html"])
def test_a_long_headline_and_all_that_torch_may_say_are_shown_whole(mime):
    record = samples.build_failure()
    failure = record["failures"][0]
    failure["headline"] = "word " * 80 + "end"
    failure["hints"] = [f"Hint {number}." for number in range(12)] + ["Fixes:" + "\n  check(u0)" * 150]
    shown = mime_bundle(record)[mime]
    assert failure["headline"] in shown
    assert "Hint 11." in shown
    assert shown.count("check(u0)") == 150


def test_static_notes_mark_up_code_and_our_traceback_is_folded():
    page = BeautifulSoup(render_html(samples.edited()), "html.parser")
    assert "`" not in page.text
    assert {"max_trial_bytes", "frexp"} <= {code.text for code in page.select("code")}
    assert any(samples.FAULT.strip() in folded.text for folded in page.select("details:not([open])"))


@given(
    st.text(alphabet="ab1 \t\n\"'\\#/*{(\ufeff\U0001f600"), st.sampled_from(["python", "cpp", "mlir", "ptx"])
)
def test_highlighting_never_changes_the_text(text, language):
    assert ["".join(piece for _, piece in line) for line in highlight(text, language)] == text.split("\n")


def test_terminal_codes_go_and_lines_stay():
    gcc = "\x1b[01m\x1b[Kx.cpp:\x1b[m\x1b[K \x1b]8;;https://gcc\x07-Wall\x1b]8;;\x07\r\n\tnext\x00"
    assert clean(gcc) == "x.cpp: -Wall\n\tnext"


def unpack(packed):
    return json.loads(gzip.decompress(packed))
