"""A file's patch applies, however the file was saved."""

import subprocess
import tokenize

import pytest
from render.samples import edit

from ipy_inductor.render.diffs import patch

BEFORE = "import torch\n\ndef wrap(x):  # é\n\n    y = x\n    return Variable(y)\n"
AFTER = "import os\nimport torch\n\ndef wrap(x):  # é\n\n    y = x\n    return y.detach()  # à\n"
EDITS = [edit("", 1, 1, "import os\nimport torch"), edit("", 6, 6, "    return y.detach()  # à")]
SAVED = {
    "plain": lambda text: text.encode(),
    "crlf": lambda text: text.replace("\n", "\r\n").encode(),
    "cr": lambda text: text.replace("\n", "\r").encode(),
    "mixed": lambda text: text.replace("y = x\n", "y = x\r\n").encode(),
    "no final newline": lambda text: text.rstrip().encode(),
    "windows": lambda text: text.rstrip().replace("\n", "\r\n").encode("utf-8-sig"),
    "blank lines at the end": lambda text: f"{text}\n\n".encode(),
    "form feed": lambda text: text.replace("\n\ndef", "\n\f\ndef").encode(),
}
TOOLS = {"git": ["git", "apply"], "patch": ["patch", "-p1", "--fuzz=0"]}


def patch_for(path, edits=EDITS):
    with tokenize.open(path) as file:
        return patch(str(path), file.read().removesuffix("\n"), edits)


@pytest.mark.parametrize("tool", TOOLS)
@pytest.mark.parametrize("saved", SAVED)
def test_it_applies_in_the_working_folder_and_changes_only_its_lines(tmp_path, monkeypatch, saved, tool):
    path = tmp_path / "notebooks" / "my modèls" / "layers.py"
    path.parent.mkdir(parents=True)
    path.write_bytes(SAVED[saved](BEFORE))
    subprocess.run(["git", "init", "-q"], cwd=tmp_path, check=True)
    monkeypatch.chdir(tmp_path / "notebooks")
    subprocess.run(TOOLS[tool], input=patch_for(path).content, check=True)
    assert path.read_bytes() == SAVED[saved](AFTER)


def test_a_file_elsewhere_gets_its_repository_and_keeps_its_encoding(tmp_path):
    path = tmp_path / "package" / "layers.py"
    path.parent.mkdir()
    path.write_bytes("# coding: latin-1\nx = 'é'\n".encode("latin-1"))
    edits = [edit("", 2, 2, "x = 'à'")]
    assert patch_for(path, edits).folder == path.parent
    subprocess.run(["git", "init", "-q"], cwd=tmp_path, check=True)
    content, folder = patch_for(path, edits)
    subprocess.run(TOOLS["git"], input=content, cwd=folder, check=True)
    assert (folder, path.read_text("latin-1")) == (tmp_path, "# coding: latin-1\nx = 'à'\n")


def test_a_file_that_has_changed_gives_away_nothing_of_its_new_text(tmp_path):
    (tmp_path / "layers.py").write_text(BEFORE.replace("y = x", "y = z"))
    assert b" y = x\n" in patch(str(tmp_path / "layers.py"), BEFORE.rstrip(), EDITS).content
