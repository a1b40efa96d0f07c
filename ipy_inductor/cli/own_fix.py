"""The file of `--try`: Python to run first, or a diff of the user's files."""

from __future__ import annotations

import ast
import dataclasses
import enum
import importlib.util
import os
import re
import sys
import warnings
from pathlib import Path

from . import unified_diff
from .unified_diff import FileDiff

_DIFFS = (".diff", ".patch")
_NO_FILE = "/dev/null"


class Verdict(enum.IntEnum):
    """The command's exit status. Python has 1 for an exception, and 2 for a mistake on the command line."""

    PROVEN = 0
    NOT_PROVEN = 3
    NOT_TRIED = 4


@dataclasses.dataclass(frozen=True)
class OwnFix:
    code: str = ""
    texts: dict[str, str] = dataclasses.field(default_factory=dict)  # the whole new text, by real path

    @classmethod
    def read(cls, name: str) -> OwnFix:
        """Raises ValueError."""
        try:
            content = Path(name).expanduser().read_bytes()
        except OSError as error:
            raise ValueError(f"it cannot be read: {error.strerror}") from None
        text = _decoded(content)
        lines = text.removesuffix("\n").split("\n")
        if not text.strip():
            raise ValueError("it is empty")
        is_diff = unified_diff.has_header(lines) and _syntax_error(text) is not None
        if is_diff or name.lower().endswith(_DIFFS):
            return cls(texts=_edited(unified_diff.parse(lines)))
        if problem := _syntax_error(text):
            raise ValueError(f"it is neither a unified diff nor Python ({problem})")
        return cls(code=text)

    def as_loaded(self) -> dict[str, str]:
        """By the names under which the program has loaded the files, which may lead through links."""
        files = (getattr(module, "__dict__", {}).get("__file__") for module in list(sys.modules.values()))
        bases = set(map(os.path.basename, self.texts))
        loaded = {
            os.path.realpath(file): file
            for file in files
            if isinstance(file, str) and (os.path.basename(file) in bases or os.path.islink(file))
        }
        return {loaded.get(path, path): text for path, text in self.texts.items()}


def _decoded(content: bytes) -> str:
    """Windows PowerShell writes `git diff > fix.diff` as UTF-16."""
    is_wide = content.startswith((b"\xff\xfe", b"\xfe\xff"))
    try:
        text = content.decode("utf-16" if is_wide else "utf-8-sig")
    except UnicodeDecodeError:
        text = content.decode("latin-1")
    return re.sub(r"\r\n?", "\n", text)


def _edited(diffs: list[FileDiff]) -> dict[str, str]:
    texts: dict[str, str] = {}
    for diff in diffs:
        path = _file_of(diff)
        try:
            old = texts.get(path) or importlib.util.decode_source(Path(path).read_bytes())
            lines = unified_diff.apply(diff.hunks, old.removesuffix("\n").split("\n") if old else [])
        except (OSError, SyntaxError, ValueError) as error:
            raise ValueError(f"{path}: {error}") from None
        texts[path] = "".join(f"{line}\n" for line in lines)
        if problem := _syntax_error(texts[path]):
            raise ValueError(f"with it, {path} is no longer Python ({problem})")
    return texts


def _file_of(diff: FileDiff) -> str:
    """From the working directory, or from the top of its repository, where `git diff` names files from."""
    if _NO_FILE in (diff.old_name, diff.new_name):
        raise ValueError("it adds or removes a file, and only edits of files that exist can be tried")
    here = Path.cwd()
    top = next((folder for folder in (here, *here.parents) if (folder / ".git").exists()), here)
    has_prefixes = diff.old_name.startswith("a/") and diff.new_name.startswith("b/")
    names = [diff.old_name, diff.new_name]
    names = [name[2:] for name in names] + names if has_prefixes else names
    found = [folder / name for name in names for folder in (here, top) if (folder / name).is_file()]
    if not found:
        raise ValueError(f"it edits {names[0]}, which is not in {here}")
    path = next((one for one in found if one.suffix == ".py"), found[0])
    if path.suffix not in (".py", ".pyw", ""):
        raise ValueError(f"it edits {path.name}, and only edits of Python files can be tried")
    return os.path.realpath(path)


def _syntax_error(text: str) -> str | None:
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            ast.parse(text)
    except SyntaxError as error:
        return f"line {error.lineno}: {error.msg}"
    except ValueError as error:
        return str(error)
    return None
