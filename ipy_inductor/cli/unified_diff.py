"""Apply a unified diff to lines in memory.

People and their assistants write diffs by hand, so a hunk is placed by its lines, and its numbers only break ties.
"""

from __future__ import annotations

import codecs
import dataclasses
import os
import re

_HUNK = re.compile(r"@@+(?: -(\d+)(?:,(\d+))? \+\d+(?:,(\d+))?)?")
_NOT_EDITS = ("rename from ", "copy from ", "GIT binary patch", "Binary files ")


@dataclasses.dataclass
class Hunk:
    at: int  # its line in the diff
    start: int | None  # how many lines of the old file come before it, if it says
    old: list[str] = dataclasses.field(default_factory=list)
    new: list[str] = dataclasses.field(default_factory=list)


@dataclasses.dataclass
class FileDiff:
    old_name: str
    new_name: str
    hunks: list[Hunk] = dataclasses.field(default_factory=list)


def has_header(lines: list[str]) -> bool:
    return any(_is_header(lines, at) for at in range(len(lines)))


def parse(lines: list[str]) -> list[FileDiff]:
    """Text around the diffs is passed over, as `git apply` does. Raises ValueError."""
    files: list[FileDiff] = []
    at = 0
    while at < len(lines):
        if lines[at].startswith(_NOT_EDITS):
            raise ValueError(f"line {at + 1} is no edit of a Python file: {lines[at]}")
        if _is_header(lines, at):
            files.append(FileDiff(_name(lines[at]), _name(lines[at + 1])))
            at += 2
        elif heading := _HUNK.match(lines[at]):
            if not files:
                raise ValueError(f"the hunk at line {at + 1} has no `---` and `+++` lines that name its file")
            body = _body(lines, at + 1, heading)
            files[-1].hunks.append(_hunk(at + 1, heading, body))
            at += 1 + len(body)
        else:
            at += 1
    if not any(file.hunks for file in files):
        raise ValueError("it has no hunk")
    return files


def apply(hunks: list[Hunk], lines: list[str]) -> list[str]:
    """Raises ValueError."""
    edited: list[str] = []
    done = 0
    for hunk in hunks:
        start = _place(hunk, lines, done)
        edited += [*lines[done:start], *hunk.new]
        done = start + len(hunk.old)
    return [*edited, *lines[done:]]


def _is_header(lines: list[str], at: int) -> bool:
    starts = [line[:length] for line, length in zip(lines[at : at + 3], (4, 4, 2), strict=False)]
    return starts == ["--- ", "+++ ", "@@"]


def _name(line: str) -> str:
    name = line[4:].partition("\t")[0].strip()
    if name.startswith('"') and name.endswith('"'):  # as git writes one that is not ASCII
        return os.fsdecode(codecs.decode(name[1:-1], "unicode_escape").encode("latin-1", "replace"))
    return name


def _body(lines: list[str], start: int, heading: re.Match[str]) -> list[str]:
    """An editor may have stripped the space from an empty line."""
    end = start
    while end < len(lines) and lines[end][:1] in ("", " ", "+", "-", "\\") and not _is_header(lines, end):
        end += 1
    body = lines[start:end]
    counts = [int(number or 1) for number in heading.group(2, 3)]
    for length in range(len(body) + 1) if heading[1] else ():
        rest = [line for line in body[length:] if line != "-- "]  # a mail's signature
        has_counts = [sum(line[:1] in ("", " ", sign) for line in body[:length]) for sign in "-+"] == counts
        if has_counts and not any(line[:1] in ("+", "-") for line in rest):
            return body[:length]
    if end < len(lines) and not lines[end].startswith(("@@", "--- ", "diff ", "Index: ", "```")):
        raise ValueError(f"line {end + 1} is inside a hunk, but starts with none of ' ', '+' and '-'")
    while body and not body[-1]:
        body.pop()
    return body


def _hunk(at: int, heading: re.Match[str], body: list[str]) -> Hunk:
    old, new = (
        [line[1:].removeprefix("\ufeff") for line in body if line[:1] in ("", " ", sign)] for sign in "-+"
    )
    return Hunk(at, int(heading[1]) - bool(old) if heading[1] else None, old, new)


def _place(hunk: Hunk, lines: list[str], done: int) -> int:
    length = len(hunk.old)
    starts = range(done, len(lines) - length + 1)
    found = [start for start in starts if lines[start : start + length] == hunk.old]
    if hunk.start in found:
        return hunk.start
    if len(found) == 1:
        return found[0]
    if found and hunk.old and (wanted := hunk.start) is not None:
        return min(found, key=lambda start: abs(start - wanted))
    if found:
        raise ValueError(f"the hunk at line {hunk.at} fits in {len(found)} places")
    missing = next((line for line in hunk.old if line not in lines), None)
    why = "those lines do not follow each other there" if missing is None else f"it has no line {missing!r}"
    raise ValueError(f"the hunk at line {hunk.at} does not apply, since {why}")
