"""The examples of the README and the manual run in a real kernel, and give the output that stands under them."""

import re
import sys
from pathlib import Path

import pytest
from support import cases
from support.marks import slow_except
from support.notebooks import fresh_kernel

ROOT = Path(__file__).parents[1]
PAGES = {
    path.relative_to(ROOT).as_posix(): path.read_text(encoding="utf-8")
    for path in [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
}
EXAMPLE = re.compile(r"^```(python|sh)\n(.*?)^```\n(?:\n?```text\n(.*?)^```\n)?", re.MULTILINE | re.DOTALL)
WITH_OUTPUT = [name for name, text in PAGES.items() if any(output for *_, output in EXAMPLE.findall(text))]


def examples(text):
    """Each as a cell, with its output. Code that starts with `# NAME.py` is that file."""
    for language, source, output in EXAMPLE.findall(text):
        if language == "python":
            file = re.match(r"# (\w+\.py)\n", source)
            yield f"%%writefile {file[1]}\n{source}" if file else source, output
        elif output:
            yield f'!"{sys.executable}" {source.removeprefix("python ")}', output


def plain(text):
    """Without what depends on the width of a line, or on the cells that ran before."""
    return " ".join(re.sub(r"In\[\d+\]", "In[]", text).split())


def first_missing(output, actual):
    """The lines of the output must come in order, and `...` stands for any text."""
    rest = plain(actual)
    for piece in filter(None, map(plain, re.split(r"\n|\.\.\.", output))):
        _, found, rest = rest.partition(piece)
        if not found:
            return piece
    return None


def anchors(text):
    headings = re.findall(r"(?m)^#+ (.*)", text)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


@pytest.mark.timeout(1800)
@pytest.mark.parametrize("name", slow_except(WITH_OUTPUT, "README.md"))
def test_the_examples_give_their_output(name, tmp_path):
    if name != "README.md" and cases.TORCH != (2, 13):
        pytest.skip("the manual shows what torch 2.13 does")
    with fresh_kernel(tmp_path) as kernel:
        for cell, output in examples(PAGES[name]):
            result = kernel.run(cell, timeout=900)
            actual = "\n".join([result.stream("stdout"), *result.shown, *result.values, result.traceback])
            assert first_missing(output, actual) is None, f"{cell}\n{actual}"
            if not result.ok:
                headline = output.partition("\n")[0].removeprefix("✗")
                assert headline and first_missing(headline, result.traceback) is None, f"{cell}\n{actual}"


def test_the_readme_has_an_example_and_output_that_differs_is_noticed():
    assert "README.md" in WITH_OUTPUT
    assert first_missing("In[2] took ... s\n  and passed", "In[7] took 3 s and\npassed") is None
    assert first_missing("passed\nIn[2] took", "In[7] took 3 s and passed") == "In[] took"


@pytest.mark.parametrize("name", PAGES)
def test_links_lead_somewhere(name):
    for target, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", PAGES[name]):
        path = (ROOT / name).parent / target if target else ROOT / name
        assert path.exists(), target
        assert not anchor or anchor in anchors(path.read_text(encoding="utf-8")), f"{target}#{anchor}"
