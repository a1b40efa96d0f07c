"""What the first screen says. Text, static HTML and the inspector all draw this, so they cannot disagree."""

from __future__ import annotations

import re
import textwrap
from typing import Literal, TypedDict

from ipy_inductor.plain import clean, count, first, one_line, shorten
from ipy_inductor.report.record import (
    STAGES,
    Artifact,
    Diagnostic,
    Failure,
    Graph,
    Location,
    Progress,
    Record,
    Stage,
    artifacts_of,
)

StageState = Literal["passed", "failed", "pending"]

RERUN_ADVICE = "To debug inside the compiler with %debug, rerun with --isolation off."

_MAGIC = "%%inductor_compile"
# argparse also takes abbreviations, and `--isolation=auto`.
_ISOLATION_OPTION = re.compile(r"\s+--is\w*(?:=|\s+)\S+")
_HINT_MARKUP = re.compile(r"`(?P<code>[^`\n]+)`|(?P<link>https://[^\s<>\"'`]*[\w/#=])")
_MAX_LINE = 400


class Excerpt(TypedDict):
    """A few numbered lines, one of which is pointed at."""

    title: str
    language: str
    text: str
    start: int
    focus: int
    note: str | None  # a compiler's message about the line


class Summary(TypedDict):
    headline: str
    stages: list[tuple[Stage, StageState]]
    context: str
    source: Excerpt | None
    generated: Excerpt | None
    other_locations: list[str]
    hints: list[list[tuple[str, str]]]  # each a list of ("text" | "code" | "link", text)
    rerun: bool  # whether a rerun with --isolation off would show more


def summarise(record: Record, failure: Failure) -> Summary:
    locations = failure["locations"]
    return Summary(
        headline=one_line(failure["headline"], 200),
        stages=_stages(failure["stage"]),
        context=_context(record, failure),
        source=source_excerpt(record, locations[0]) if locations else None,
        generated=generated_excerpt(record, failure, around=1),
        other_locations=[place(location) for location in locations[1:4]],
        hints=[_hint_parts(shorten(clean(hint), 1000)) for hint in first(failure["hints"], 6, "hint")],
        # Without the worker, a crash would take the kernel with it. A mismatch has no frames to debug.
        rerun=failure["process"] == "worker"
        and failure["kind"] not in ("crash", "mismatch")
        and record["cell"] in record["sources"],
    )


def first_failure(record: Record) -> Failure | None:
    return record["failures"][0] if record["failures"] else None


def overview(record: Record) -> str:
    """The one line for a report with no failure."""
    graphs = record["graphs"]
    built = [graph for graph in graphs if graph["status"] == "ok"]
    if built:
        parts = [f"Compiled {count(len(built), 'graph')} in {duration(record['seconds'])}"]
    elif record["notices"]:
        parts = [one_line(record["notices"][0], 400)]
    else:
        parts = ["Nothing was compiled"]
    fresh = [graph for graph in built if not graph["cached"]]
    isolated = sum(graph["isolated"] for graph in fresh)
    for number, where in (
        (isolated, "in a worker"),
        (len(fresh) - isolated, "in the kernel"),
        (len(built) - len(fresh), "from the cache"),
    ):
        if number:
            parts.append(where if number == len(built) else f"{number} {where}")
    checked = sum(graph["check"] is not None for graph in graphs)
    for number, noun in (
        (len(record["graph_breaks"]), "graph break"),
        (len(record["recompiles"]), "recompile"),
        (len(record["warnings"]), "warning"),
        (checked, "check result"),
    ):
        if number:
            parts.append(count(number, noun))
    return " · ".join(parts)


def tone(record: Record) -> Literal["failed", "warning", "ok", "idle"]:
    if record["failures"]:
        return "warning" if record["failures"][0]["handled"] else "failed"
    return "ok" if record["graphs"] else "idle"


def notices(record: Record) -> list[str]:
    """The record's notices, less the one that `overview` has already said."""
    said = not record["failures"] and not any(graph["status"] == "ok" for graph in record["graphs"])
    return [shorten(clean(notice), 1000) for notice in record["notices"][int(said) :]]


def checks(record: Record) -> list[str]:
    """What the comparison with eager found, for the graphs that no failure already speaks of."""
    failed = {failure["graph"] for failure in record["failures"]}
    checked = [graph for graph in record["graphs"] if graph["check"] and graph["id"] not in failed]
    return first([one_line(f"Graph {g['id']}: {g['check']}", 400) for g in checked], 3, "check result")


def progress_line(progress: Progress) -> str:
    parts = [progress["activity"], progress["stage"], duration(progress["seconds"]), progress["message"]]
    return " · ".join(one_line(part, 160) for part in parts if part)


def duration(seconds: float) -> str:
    if seconds < 0.1:
        return f"{seconds * 1000:.0f} ms"
    return f"{seconds:.1f} s" if seconds < 120 else f"{seconds // 60:.0f} min {seconds % 60 // 1:.0f} s"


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


def rerun_source(cell: str) -> str:
    """The source of a cell, changed to compile in the kernel."""
    first, _, rest = cell.lstrip("\n").partition("\n")
    if first.split()[:1] != [_MAGIC]:
        return f"{_MAGIC} --isolation off\n{cell.rstrip()}"
    return f"{_ISOLATION_OPTION.sub('', first).rstrip()} --isolation off\n{rest.rstrip()}"


def _stages(failed: Stage) -> list[tuple[Stage, StageState]]:
    at = STAGES.index(failed)
    return [
        (stage, "passed" if index < at else "failed" if index == at else "pending")
        for index, stage in enumerate(STAGES)
    ]


def _context(record: Record, failure: Failure) -> str:
    parts = [
        failure["graph"] and f"graph {failure['graph']}",
        "in a worker" if failure["process"] == "worker" else "in the kernel",
        failure["signal"] if (failure["signal"] or "") not in failure["headline"] else None,
        {"caught": "caught by the cell", "suppressed": "suppressed by torch"}.get(failure["handled"] or ""),
        record["seconds"] > 0 and duration(record["seconds"]),
    ]
    return ", ".join(one_line(part, 100) for part in parts if part)


def _hint_parts(hint: str) -> list[tuple[str, str]]:
    parts, end = [], 0
    for match in _HINT_MARKUP.finditer(hint):
        kind = "code" if match["code"] else "link"
        parts += [("text", hint[end : match.start()]), (kind, match[kind])]
        end = match.end()
    return [*parts, ("text", hint[end:])]
