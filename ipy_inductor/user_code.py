"""Whose code a file holds, and what the user calls it."""

from __future__ import annotations

import contextlib
import functools
import glob
import linecache
import os
import re
import sys
import sysconfig
from typing import NamedTuple

_OURS = os.path.dirname(os.path.abspath(__file__))
# The standard library, and launchers such as `pytest`.
_PYTHONS = (sysconfig.get_path("stdlib"), sysconfig.get_path("scripts"))
_INSTALLED = re.compile(r"[\\/](site|dist)-packages[\\/]")
_TORCHS_HELPERS = re.compile(
    r"-packages[\\/](torchgen|functorch|triton|sympy|mpmath|numpy|networkx|jinja2|filelock|typing_extensions|cloudpickle)\b"
)
# Inductor names what it generates by a base-32 hash, in a folder named by two of the hash's letters.
# AOTInductor's folder is named by a whole hash.
_GENERATED = re.compile(r"[\\/](?:([a-z2-7]{2})[\\/](?=c\1)|c[a-z2-7]{51}[\\/])(c[a-z2-7]{51})\.")


class Source(NamedTuple):
    name: str  # "In[3]" or a path
    lines: list[str]
    offset: int  # added to Python's line numbers to get the editor's

    def statement(self, line: int) -> str:
        """By the editor's number."""
        return self.lines[line - 1].strip() if 0 < line <= len(self.lines) else ""


@functools.lru_cache(maxsize=16384)
def _spellings(path: str) -> tuple[str, ...]:
    """As given, and as it really is. Homebrew links to Python's folder, and Nix to each file of a package."""
    real = [os.path.realpath(path)] if os.path.isabs(path) else []
    return tuple({os.path.normcase(one) for one in (path, *real)})


@functools.lru_cache(maxsize=16384)
def _is_inside(path: str, folder: str) -> bool:
    prefixes = tuple(os.path.join(one, "") for one in _spellings(folder))
    return any(one.startswith(prefixes) for one in _spellings(path))


def is_ours(path: str) -> bool:
    return _is_inside(path, _OURS)


def is_installed(path: str) -> bool:
    return any(map(_INSTALLED.search, _spellings(path))) or _is_installed_elsewhere(path)


@functools.lru_cache(maxsize=16384)
def _is_installed_elsewhere(path: str) -> bool:
    """In a folder on `sys.path` that `pip install --target` has filled."""
    folders = [entry for entry in sys.path if isinstance(entry, str) and os.path.isabs(entry)]
    return any(
        path[len(prefix) :].partition(os.sep)[0] in _installed_in(prefix)
        for prefix in (os.path.join(folder, "") for folder in folders)
        if path.startswith(prefix)
    )


@functools.lru_cache(maxsize=256)
def _installed_in(folder: str) -> frozenset[str]:
    """The files and folders that an installer has recorded there."""
    names: set[str] = set()
    for record in glob.glob(os.path.join(glob.escape(folder), "*.dist-info", "RECORD")):
        with contextlib.suppress(OSError), open(record, encoding="utf-8", errors="replace") as file:
            names.update(line.partition(",")[0].partition("/")[0] for line in file)
    return frozenset(names)


def is_torch(path: str) -> bool:
    home = getattr(sys.modules.get("torch"), "__file__", None)
    return home is not None and _is_inside(path, os.path.dirname(home))


def generated_key(path: str) -> str | None:
    """The cache key in the path of a file that Inductor generated."""
    match = _GENERATED.search(path)
    return match[2] if match else None


@functools.lru_cache(maxsize=4096)
def is_user(path: str) -> bool:
    if path.startswith("<"):
        return path.startswith(("<ipython-input", "<stdin", "<timed", "<python-input"))
    is_pythons = any(_is_inside(path, folder) for folder in _PYTHONS)
    installed = is_pythons or is_installed(path) or path.endswith(".pyx")
    return not (installed or is_ours(path) or is_torch(path) or generated_key(path))


def is_runtime(path: str) -> bool:
    """Python's, torch's, ours or generated: neither the user's nor a library's that their model comes from."""
    return not is_user(path) and (is_torch(path) or is_ours(path) or not is_installed(path))


@functools.lru_cache(maxsize=8192)
def is_foreign(path: str) -> bool:
    """The user's, or that of an installed package which neither the compiler nor our pickler is built on."""
    if is_user(path):
        return True
    return is_installed(path) and not (is_ours(path) or is_torch(path) or _TORCHS_HELPERS.search(path))


def cell_sources() -> dict[str, list[str]]:
    """The text of the cells, which exists only in this process's line cache."""
    dated = vars(linecache).get(
        "_ipython_cache", {}
    )  # IPython 7 gives its cells a time, as if they were files
    return {
        path: entry[2]
        for path, entry in list(linecache.cache.items())
        if len(entry) == 4 and (entry[1] is None or path in dated) and is_user(path)
    }


def user_files() -> list[str]:
    """The user's cells and files whose text has been read, oldest first."""
    return [path for path in list(linecache.cache) if is_user(path)]


def compiled_lines(path: str) -> list[str]:
    return [line.rstrip("\r\n") for line in linecache.getlines(path)]


def source(path: str) -> Source:
    """A file as its author sees it: for a cell, the text before IPython rewrote its magics."""
    lines = compiled_lines(path)
    ipython = sys.modules.get("IPython")
    shell = ipython.get_ipython() if ipython else None
    number = getattr(shell.compile, "_filename_map", {}).get(path) if shell else None
    if shell is None or number is None:
        return Source(path, lines, 0)
    history = shell.history_manager.input_hist_raw
    typed = history[number].splitlines() if number < len(history) else []
    blank = leading_blanks(typed) - leading_blanks(lines)
    if not _same_cell(typed[blank:], lines):
        return Source(f"In[{number}]", lines, 0)
    return Source(f"In[{number}]", typed, blank)


def leading_blanks(lines: list[str]) -> int:
    return next((index for index, line in enumerate(lines) if line.strip()), 0)


def _same_cell(typed: list[str], compiled: list[str]) -> bool:
    """Code run without history, or from inside a cell, borrows the number of another cell."""
    return bool(typed) and all(
        ours.strip() == theirs.strip() or "%" in theirs or "get_ipython()" in ours
        for ours, theirs in zip(compiled, typed + [""] * len(compiled), strict=False)
    )
