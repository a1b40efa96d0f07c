"""A workaround's edits as a diff to read, and as a patch that `git apply` and `patch -p1` take."""

from __future__ import annotations

import codecs
import contextlib
import difflib
import io
import os
import tokenize
from pathlib import Path
from typing import AnyStr, NamedTuple, TypedDict

from ipy_inductor.plain import one_line
from ipy_inductor.report.record import Edit, cell_number
from ipy_inductor.report.strings import encodable

_MAX_BYTES_PER_CHARACTER = 5  # with room for CRLF


class Diff(TypedDict):
    file: str
    text: str  # in the unified format, with its two lines of file names
    cell: str | None  # the whole edited cell; None for a file


class Patch(NamedTuple):
    content: bytes
    folder: Path  # where it applies


def diff(file: str, source: str | None, edits: list[Edit]) -> Diff:
    name = one_line(file, 300)
    if source is None or not _has_lines(source, edits):
        lines = [f"--- {name}", f"+++ {name}"]
        for edit in edits:
            lines.append(f"@@ in place of lines {edit['start']} to {edit['end']}, which the report lacks @@")
            lines += [f"+{line}" for line in _new_lines(edit)]
        return Diff(file=file, text="\n".join(lines), cell=None)
    before = source.split("\n")
    after = _edited(before, [(edit, _new_lines(edit)) for edit in edits])
    text = "\n".join(difflib.unified_diff(before, after, name, name, n=2, lineterm=""))
    return Diff(file=file, text=text, cell=None if cell_number(file) is None else "\n".join(after).rstrip())


def title(shown: Diff) -> str:
    return f"Change {one_line(shown['file'], 300)}"


def hunks(shown: Diff) -> str:
    """The diff without the file names, which its title gives."""
    return shown["text"].split("\n", 2)[-1]


def patch(file: str, source: str | None, edits: list[Edit], working: Path | None = None) -> Patch | None:
    """A record has only a file's lines. Its encoding and line ends come from the disk, if it is still there."""
    if source is None or not _has_lines(source, edits) or "\0" in file:
        return None
    path = Path(os.path.realpath(os.path.expanduser(encodable(file))))
    content, encoding = _on_disk(path, source) or (f"{source}\n".encode(errors="replace"), "utf-8")
    folder = _folder_for(path, working)
    name = os.fsencode(path.relative_to(folder).as_posix())
    # Both tools split at "\n" alone, and need a tab after a name with spaces.
    before, after = (io.BytesIO(one).readlines() for one in (content, _edit_bytes(content, encoding, edits)))
    lines = difflib.diff_bytes(difflib.unified_diff, before, after, b"a/%s\t" % name, b"b/%s\t" % name)
    ended = (line if line.endswith(b"\n") else line + b"\n\\ No newline at end of file\n" for line in lines)
    return Patch(b"".join(ended), folder)


def _has_lines(source: str, edits: list[Edit]) -> bool:
    return all(1 <= edit["start"] <= edit["end"] <= source.count("\n") + 1 for edit in edits)


def _new_lines(edit: Edit) -> list[str]:
    return edit["text"].split("\n") if edit["text"] else []


def _edited(lines: list[AnyStr], changes: list[tuple[Edit, list[AnyStr]]]) -> list[AnyStr]:
    edited = lines.copy()
    for edit, new in sorted(changes, key=lambda change: -change[0]["start"]):
        edited[edit["start"] - 1 : edit["end"]] = new
    return edited


def _on_disk(path: Path, source: str) -> tuple[bytes, str] | None:
    with contextlib.suppress(OSError, SyntaxError, ValueError):
        if path.is_file() and path.stat().st_size <= _MAX_BYTES_PER_CHARACTER * (len(source) + 1):
            with tokenize.open(path) as text:
                if text.read().removesuffix("\n") == source:
                    return path.read_bytes(), text.encoding.removesuffix("-sig")
    return None


def _edit_bytes(content: bytes, encoding: str, edits: list[Edit]) -> bytes:
    mark = codecs.BOM_UTF8 if content.startswith(codecs.BOM_UTF8) else b""
    lines = content.removeprefix(mark).splitlines(keepends=True) or [b""]
    usual = _line_end(lines[0]) or b"\n"
    has_final_end = bool(_line_end(lines[-1]))
    if not has_final_end:
        lines[-1] += usual
    changes = []
    for edit in edits:
        end = _line_end(lines[min(edit["start"], len(lines)) - 1])
        changes.append((edit, [line.encode(encoding, "backslashreplace") + end for line in _new_lines(edit)]))
    edited = b"".join(_edited(lines, changes))
    return mark + (edited if has_final_end else edited.removesuffix(b"\n").removesuffix(b"\r"))


def _line_end(line: bytes) -> bytes:
    return line[len(line.rstrip(b"\r\n")) :]


def _folder_for(path: Path, working: Path | None) -> Path:
    """The working folder if it holds the file, else the file's repository, else its own folder."""
    with contextlib.suppress(OSError, RuntimeError):
        working = working or Path.cwd()
        # From above the home, the path would give away the user's name.
        if working in path.parents and working not in Path.home().resolve().parents:
            return working
    return next((folder for folder in path.parents if os.path.exists(folder / ".git")), path.parent)
