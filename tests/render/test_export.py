import base64
import gzip
import json
import re
import subprocess
import sysconfig
from pathlib import Path

import mistune
import pytest
from bs4 import BeautifulSoup
from render import samples

from ipy_inductor.render.export import save
from ipy_inductor.render.markdown import MAX_CHARACTERS, render_markdown
from ipy_inductor.report.files import load


@pytest.mark.parametrize("extension", [".json", ".html", ".md", ".log", ".MD"])
def test_no_format_gives_away_a_home_folder(tmp_path, extension):
    record = samples.hostile()
    record["failures"][0]["traceback"] = 'File "/home/grace/model.py"'
    record["trace"] = ['V0101 00:00:00.000000 1 x.py:1] {"str": ["/home/grace/model.py", 0]} \udcff']
    text = saved_text(record, tmp_path / f"report{extension}")
    assert "~/model.py" in text
    assert "grace" not in text


def saved_text(record, path):
    text = save(record, path).read_text(encoding="utf-8")
    for packed in re.findall(r'"(H4sI[^"]+)"', text):
        text += gzip.decompress(base64.b64decode(packed)).decode()
    return text


@pytest.mark.parametrize("extension", [".json", ".html", ".md", ".log"])
def test_no_format_gives_away_a_secret_that_torch_copied_from_the_environment(tmp_path, extension):
    """The variables are no longer set, as when the report is from another kernel."""
    record = load(samples.VERSION_1)
    url = "redis://ada:sesame@42@cache.example:6379/0"
    script = f"os.environ['TORCHINDUCTOR_REDIS_URL'] = '{url}'\nos.environ['TRITON_API_TOKEN'] = 'swordfish'"
    record["environment"]["variables"]["TORCHINDUCTOR_REDIS_URL"] = url
    record["graphs"][0]["artifacts"][0]["text"] += script
    record["logs"].append(samples.log("cache.example refused sesame@42 and swordfish"))
    record["trace"] += [f"head {{}}\n\t{script}", f"head {json.dumps({'config': script})}"]
    text = saved_text(record, tmp_path / f"report{extension}")
    assert "redis://***@cache.example:6379/0" in text
    assert not re.search("sesame|swordfish", text)


def test_a_report_without_a_trace_is_not_saved_as_an_empty_log(tmp_path):
    with pytest.raises(ValueError, match="no trace"):
        save({**samples.success(), "trace": []}, tmp_path / "t.log")
    assert not list(tmp_path.iterdir())


def test_json_opens_again(tmp_path):
    record = samples.fixed()
    assert load(save(record, tmp_path / "report.json")) == record


def test_another_extension_is_refused_before_anything_is_written(tmp_path):
    with pytest.raises(ValueError, match=r"\.json, \.html, \.md, \.log"):
        save(samples.success(), tmp_path / "report.txt")
    assert not list(tmp_path.iterdir())


def test_the_bug_report_has_the_repro_the_error_and_the_versions():
    text = render_markdown(samples.fixed())
    for expected in ("smallest_case()", "CppCompileError", "tmp2 = frexp(tmp1);", "torch: 2.13.0", "simdlen"):
        assert expected in text


def test_without_a_repro_the_bug_report_has_the_cell_as_plain_python():
    text = render_markdown(samples.build_failure())
    assert "```python\ndef bits(values):" in text


def test_the_bug_report_marks_the_cells_and_files_that_it_adds_and_folds_our_faults():
    record = samples.edited()
    record["needed_sources"]["In[2]"] = "%load_ext ipy_inductor\nx = 1"
    text = render_markdown(record)
    expected = ["smallest_case()", "1 earlier cell and 1 file", "# File: /project/layers.py\ndef wrap"]
    expected += ["# Earlier cell: In[2]\nx = 1", "```python\ndef bits", "```diff\n--- In[3]"]
    assert sorted(expected, key=text.index) == expected
    page = BeautifulSoup(mistune.html(text), "html.parser")
    assert samples.FAULT in page.select("details")[-1].text


def test_a_long_file_is_cut_before_a_short_cell_is():
    record = samples.edited()
    record["needed_sources"] = {"/big.py": "pass\n" * 50_000, "In[1]": "x = 1\n" * 2500}
    text = render_markdown(record)
    assert (text.count("x = 1\n"), text.count("characters cut")) == (2500, 1)


def test_the_bug_report_keeps_text_inside_code_blocks():
    page = BeautifulSoup(mistune.html(render_markdown(samples.hostile())), "html.parser")
    assert "<script>" in page.pre.text
    assert not page.select("script, img")
    for block in page.select("pre"):
        block.decompose()
    assert "pwned" not in page.text


@pytest.mark.parametrize("filler", ["a line\n", "`", "\U0001f600"])
def test_the_bug_report_fits_github_and_announces_its_cuts(filler):
    record = samples.fixed()
    record["failures"][0].update(repro=filler * 100_000, traceback=filler * 100_000 + "\nTheError")
    record["logs"] = [samples.log(filler * 1000)] * 100
    text = render_markdown(record)
    assert len(text.encode("utf-16-le")) // 2 <= MAX_CHARACTERS
    assert "characters cut" in text
    assert "TheError" in text
    assert "torch: 2.13.0" in text


def test_a_trace_has_one_terminated_entry_after_another(tmp_path):
    record = samples.success()
    record["trace"] = ["first " + json.dumps({}), "second {}\n\tpayload"]
    assert save(record, tmp_path / "t.log").read_bytes() == b"first {}\nsecond {}\n\tpayload\n"


def test_tlparse_accepts_a_redacted_trace(tmp_path):
    record = load(samples.VERSION_1)
    record["trace"] = [entry.replace("/tmp/", "/home/grace/") for entry in record["trace"]]
    tlparse = Path(sysconfig.get_path("scripts")) / "tlparse"
    # With --strict, a payload that does not match its checksum is an error.
    command = [tlparse, save(record, tmp_path / "t.log"), "--strict", "--no-browser", "-o", tmp_path / "out"]
    subprocess.run(command, check=True)
    (graph,) = (tmp_path / "out").rglob("dynamo_output_graph*")
    assert "# File: ~/" in graph.read_text()
