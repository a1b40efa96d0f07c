"""`--try FILE`."""

import difflib
import random

import pytest
from support.commands import COMMAND, python

from ipy_inductor import Report
from ipy_inductor.cli import unified_diff
from ipy_inductor.cli.own_fix import OwnFix

SCRIPT = """import torch

def f(x):
    return x + 1 if x.sum() > 0 else x - 1

torch.compile(f, fullgraph=True, backend="eager")(torch.ones(2))
"""
BRANCH, RIGHT = "x + 1 if x.sum() > 0 else x - 1", "torch.where(x.sum() > 0, x + 1, x - 1)"


def diff_to(expression):
    lines = (text.splitlines(keepends=True) for text in (SCRIPT, SCRIPT.replace(BRANCH, expression)))
    return "".join(difflib.unified_diff(*lines, "a/train.py", "b/train.py"))


@pytest.fixture
def read(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def read(content, script=None):
        (tmp_path / "train.py").write_bytes(script or SCRIPT.encode())
        (tmp_path / "fix").write_bytes(content if isinstance(content, bytes) else content.encode())
        return OwnFix.read("fix")

    return read


def windows(text, encoding):
    return text.replace("\n", "\r\n").encode(encoding)


@pytest.mark.parametrize(
    ("content", "script"),
    [
        (diff_to(RIGHT), None),
        (windows(diff_to(RIGHT), "utf-8-sig"), None),
        (windows(diff_to(RIGHT), "utf-16"), None),
        (diff_to(RIGHT), windows(SCRIPT, "utf-8-sig")),
        (diff_to(RIGHT).replace(" import", " \ufeffimport"), SCRIPT.encode("utf-8-sig")),
        (diff_to(RIGHT).replace("@@ -1,6 +1,6 @@", "@@ -40,2 +40,9 @@"), None),
        (diff_to(RIGHT).replace("@@ -1,6 +1,6 @@", "@@ ... @@").replace("\n \n", "\n\n"), None),
        (diff_to(RIGHT).replace("a/", "").replace("b/", ""), None),
        (f"Subject: a fix\n---\n{diff_to(RIGHT)}-- \n2.43.0\n", None),
        (diff_to(RIGHT) + "\\ No newline at end of file\n", SCRIPT.rstrip().encode()),
    ],
)
def test_a_diff_is_taken_as_it_comes(read, content, script):
    assert list(read(content, script).texts.values()) == [SCRIPT.replace(BRANCH, RIGHT)]


@pytest.mark.parametrize(
    ("content", "says"),
    [
        ("", "empty"),
        ("def f(:", "neither a unified diff nor Python .line 1"),
        (diff_to(RIGHT).replace("def f", "def g"), "hunk at line 3 does not apply.*no line 'def g"),
        (diff_to(RIGHT).replace(" def f", "def f"), "line 6 is inside a hunk"),
        (diff_to("("), "no longer Python"),
        (diff_to(RIGHT).replace("train.py", "other.py"), "other.py, which is not in"),
        (diff_to(RIGHT).replace("a/train.py", "/dev/null"), "adds or removes a file"),
        ("--- train.py\n+++ train.py\n@@\n \n+x = 1\n", "fits in 2 places"),
    ],
)
def test_a_file_that_cannot_be_used_says_why(read, content, says):
    with pytest.raises(ValueError, match=says):
        read(content)


def test_any_diff_of_two_texts_turns_one_into_the_other():
    chance = random.Random(0)
    for _ in range(300):
        old, new = (chance.choices(["", "a", "b", "-- c", "+", "- "], k=chance.randrange(12)) for _ in "ab")
        lines = list(difflib.unified_diff(old, [*new, "end"], "f", "f", n=chance.randrange(4), lineterm=""))
        (file,) = unified_diff.parse(lines)
        assert unified_diff.apply(file.hunks, old) == [*new, "end"], lines


@pytest.mark.parametrize(
    ("script", "fix", "status", "says"),
    [
        pytest.param(SCRIPT, diff_to(RIGHT), 0, "Proven by running the script", marks=pytest.mark.slow),
        pytest.param(SCRIPT, diff_to("x + 2"), 3, "wrong result", marks=pytest.mark.slow),
        pytest.param(
            SCRIPT.replace(BRANCH, "print('hello') or x + 1"),
            "import torch\ntorch._dynamo.config.reorderable_logging_functions.add(print)",
            0,
            "Proven by running the script",
            marks=pytest.mark.slow,
        ),
        ("raise KeyError('own')", "x = 1", 4, "KeyError: 'own'"),
        (SCRIPT, diff_to("("), 2, "--try cannot use fix.txt"),
    ],
    ids=["right", "wrong", "python", "nothing to fix", "bad file"],
)
def test_the_exit_status_is_the_verdict(tmp_path, script, fix, status, says):
    (tmp_path / "train.py").write_text(script)
    (tmp_path / "fix.txt").write_text(fix)
    flags = ("--isolation", "off", "--budget", "400", "--try", "fix.txt", "--save", "result.json")
    ran = python(*COMMAND, *flags, "train.py", cwd=tmp_path)
    assert (ran.returncode, says in " ".join(ran.stderr.split())) == (status, True), ran.stderr
    assert (tmp_path / "train.py").read_text() == script
    if status in (0, 3):
        assert bool(Report.load(tmp_path / "result.json").failures[0]["workarounds"]) == (status == 0)
