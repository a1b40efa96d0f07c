"""Evidence and graph breaks that real cells left, so that the rules can be tested without compiling."""

import json
import linecache
import sysconfig
from pathlib import Path

import torch

from ipy_inductor.diagnose import evidence

from . import cases

FILE = cases.DATA / "evidence.json"
TORCH = (2, 13)  # the release that they were recorded with
FOLDERS = {"{packages}": str(Path(torch.__file__).parents[1]), "{python}": sysconfig.get_path("stdlib")}


def read():
    return json.loads(FILE.read_text())


def cell_file(name):
    return f"<ipython-input-0-{name}>"


def here(name, text):
    """With this machine's folders, and with the cell's source where the rules will look for it."""
    source = cases.load(name).source
    linecache.cache[cell_file(name)] = (len(source), None, source.splitlines(keepends=True), cell_file(name))
    for mark, folder in FOLDERS.items():
        text = text.replace(mark, Path(folder).as_posix())
    return text


def evidence_of(name, fields):
    """Each field is kept as its repr."""
    return evidence.Evidence(**{key: eval(here(name, text), vars(evidence)) for key, text in fields.items()})
