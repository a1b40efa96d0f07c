"""From the new text of a cell or a file to edits of the lines that its author sees."""

from __future__ import annotations

import difflib
from collections.abc import Iterator

from ipy_inductor import user_code
from ipy_inductor.bridge.replay.change import Text
from ipy_inductor.diagnose.locations import Sources
from ipy_inductor.report.record import Edit


def line_edits(source: Text, sources: Sources) -> Iterator[Edit]:
    file, name = sources.read(source.path), sources.add(source.path)
    old, new = user_code.compiled_lines(source.path), source.text.removesuffix("\n").split("\n")
    # A magic that an edit has only moved comes back as it was typed.
    typed = {
        ours.strip(): theirs.strip() for ours, theirs in zip(old, file.lines[file.offset :], strict=False)
    }
    for kind, start, end, new_start, new_end in difflib.SequenceMatcher(None, old, new, False).get_opcodes():
        if kind == "equal":
            continue
        lines = [
            line.replace(line.strip(), typed.get(line.strip(), line.strip()))
            for line in new[new_start:new_end]
        ]
        start, end = start + file.offset, end + file.offset
        # An edit replaces at least one line, so an insertion takes a neighbour with it.
        if kind == "insert" and end < len(file.lines):
            lines, end = [*lines, file.lines[end]], end + 1
        elif kind == "insert":
            lines, start = [file.lines[start - 1], *lines], start - 1
        yield Edit(file=name, start=start + 1, end=end, text="\n".join(lines))


def as_typed(source: Text) -> str:
    """The whole of a cell, with its edits."""
    lines = list(user_code.source(source.path).lines)
    for edit in reversed(list(line_edits(source, Sources()))):
        lines[edit["start"] - 1 : edit["end"]] = edit["text"].split("\n") if edit["text"] else []
    return "\n".join(lines)
