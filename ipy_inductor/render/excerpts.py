"""The few lines, of the user's code or of generated code, that a failure points at."""

from __future__ import annotations

import textwrap
from typing import TypedDict

from ipy_inductor.plain import clean, one_line, shorten
from ipy_inductor.report.record import Artifact, Diagnostic, Failure, Graph, Location, Record, artifacts_of

_MAX_LINE = 400


class Excerpt(TypedDict):
    """A few numbered lines, one of which is pointed at."""

    title: str
    language: str
    text: str
    start: int
    focus: int
    note: str | None  # a compiler's message about the line


def place(location: Location) -> str:
    text = f"{location['file']}, line {location['line']}"
    if location["function"] and location["function"] != "<module>":
        text += f", in {location['function']}"
    if location["module"]:
        text += f" ({location['module']})"
    return one_line(text, 300) + (" (a guess)" if location["guess"] else "")


def failed_graph(record: Record, failure: Failure) -> Graph | None:
    return next((graph for graph in record["graphs"] if graph["id"] == failure["graph"]), None)


def error_site(record: Record, failure: Failure) -> tuple[Diagnostic, Artifact, int] | None:
    """The first compiler error that points into generated code, with that code and the line."""
    artifacts = artifacts_of(failed_graph(record, failure))
    for diagnostic in failure["diagnostics"]:
        name, line = diagnostic["artifact"], diagnostic["artifact_line"]
        if diagnostic["severity"] == "error" and name in artifacts and line is not None:
            return diagnostic, artifacts[name], line
    return None


def source_excerpt(record: Record, location: Location) -> Excerpt:
    text, line = record["sources"].get(location["file"], ""), location["line"]
    found = excerpt(place(location), "python", text, line, before=2, after=1)
    return found or Excerpt(
        title=place(location),
        language="python",
        text=one_line(location["source"], _MAX_LINE),
        start=line,
        focus=line,
        note=None,
    )


def generated_excerpt(record: Record, failure: Failure, around: int) -> Excerpt | None:
    site = error_site(record, failure)
    if site is None:
        return None
    diagnostic, artifact, line = site
    title = f"Generated {one_line(artifact['name'], 100)}, line {line}"
    found = excerpt(title, artifact["language"], artifact["text"], line, before=around, after=around)
    if found:
        found["note"] = one_line(diagnostic["message"], _MAX_LINE)
    return found


def excerpt(title: str, language: str, text: str, focus: int, before: int, after: int) -> Excerpt | None:
    lines = text.split("\n")
    if not text or not 1 <= focus <= len(lines):
        return None
    start, end = max(focus - before, 1), min(focus + after, len(lines))
    while start < focus and not lines[start - 1].strip():
        start += 1
    while end > focus and not lines[end - 1].strip():
        end -= 1
    shown = textwrap.dedent("\n".join(shorten(clean(line), _MAX_LINE) for line in lines[start - 1 : end]))
    return Excerpt(title=title, language=language, text=shown, start=start, focus=focus, note=None)
