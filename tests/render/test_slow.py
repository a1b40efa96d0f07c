"""Findings and the profile, in the views that need no browser."""

import gzip
import json

import pytest
from bs4 import BeautifulSoup
from render import samples

from ipy_inductor.render import payload, profile
from ipy_inductor.render.markdown import render_markdown
from ipy_inductor.render.static import MAX_BYTES, render_html
from ipy_inductor.render.text import render_text
from ipy_inductor.report import schema


def first_screen(record):
    page = BeautifulSoup(render_html(record), "html.parser")
    for details in page.select("details"):
        details.replace_with(details.summary)
    return page.get_text(" ")


@pytest.mark.parametrize("render", [render_text, first_screen, render_markdown])
def test_every_format_has_the_worst_finding_its_cure_and_the_profile(render):
    text = render(samples.slow())
    for words in (
        "hit the recompile limit",
        "In[3], line 4, in bits · 8 recompiles",
        "Pass it as a tensor.",
        "let_it_vary",
        "Graph break: cause 3",
        "3 more findings",
        "2.00× faster than eager (1.90× to 2.10×)",
        "pays for itself after 130 calls",
        "aten.sort",
        "6.00 ms",
        "outside kernels",
    ):
        assert words in text
    assert "cause 4" not in text and "Take out the print" not in text


def test_only_a_serious_finding_costs_the_tick_and_a_clean_cell_is_one_line():
    record = samples.slow()
    assert render_text(record).startswith(
        "! Compiled 1 graph in 1.4 s · in a worker · 7 graph breaks · 8 recompiles"
    )
    del record["findings"][0]
    assert render_text(record).startswith("✓")
    assert "\n" not in render_text(samples.success())


def test_a_difference_within_the_noise_is_not_claimed():
    record = samples.slow()
    record["profile"].update(verdict="unclear", speedup_range=[0.9, 2.1], break_even_calls=None)
    text = render_text(record)
    assert "No clear difference" in text and "faster" not in text and "pays" not in text


def test_a_check_and_the_reason_for_no_profile_are_not_folded_away():
    record = samples.success()
    record["graphs"][0]["check"], record["notices"] = "Matches eager.", ["Not profiled: no time.", "Other."]
    record["not_profiled"] = record["notices"][0]
    text = first_screen(record)
    assert "Matches eager." in text and "no time" in text and "Other." not in text


def test_lines_that_share_a_kernel_share_its_time():
    times = profile.brief(samples.slow()["profile"], 10)["line_times"]
    assert [(one["line"], one["time"]) for one in times] == [(5, "6.00 ms"), (4, "≈1.50 ms"), (3, "≈1.50 ms")]


def test_a_file_with_only_the_keys_of_the_contract_opens():
    record = samples.success()
    kernel = {"name": "mm", "seconds": 0.5, "locations": []}
    record["profile"] = {"eager_seconds": 2, "compiled_seconds": 1, "kernels": [kernel]}
    record["findings"] = [
        {
            "kind": "recompile",
            "headline": "Again",
            "count": 1,
            "locations": [],
            "hints": [],
            "workarounds": [],
        }
    ]
    schema.validate(record)
    assert all(words in render_text(record) for words in ("Again", "eager 2.00 s", "50%"))


def test_hundreds_of_findings_and_kernels_fit_into_a_notebook():
    record = samples.slow()
    record["findings"] = [{**record["findings"][0], "detail": str(hash((n, 1))) * 900} for n in range(400)]
    record["profile"]["kernels"] = [samples.timed(f"kernel_{hash((n, 2))}", 1e-5, 4) for n in range(500)]
    preview = payload.preview(record)
    assert len(preview) <= payload.MAX_PREVIEW_BYTES and len(json.dumps(render_html(record))) <= MAX_BYTES
    assert json.loads(gzip.decompress(preview))["counts"]["findings"] == 400


@pytest.mark.parametrize("render", [render_text, first_screen, render_markdown])
def test_every_format_leads_with_the_step_and_has_the_tuning(render):
    schema.validate(record := samples.tuned())
    text = render(record)
    for words in ("1.50× faster than eager", "bits(f32[4]) with its backward", "outside compiled functions"):
        assert words in text
    for words in ("The machine was busy.", "Your version", "3.00×", "Autotune (it failed)", "freeze_them"):
        assert words in text
