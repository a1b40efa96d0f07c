"""What the first screen says. Text, static HTML and the inspector all draw this, so they cannot disagree."""

from __future__ import annotations

from typing import Literal, TypedDict

from ipy_inductor.plain import clean, count, cut_middle, first, more, one_line, shorten
from ipy_inductor.report.record import (
    SERIOUS,
    STAGES,
    Failure,
    FindingKind,
    OwnFault,
    Progress,
    Record,
    Remark,
    Stage,
    failed_cell,
)

from .excerpts import Excerpt, generated_excerpt, place, source_excerpt

StageState = Literal["passed", "failed", "pending"]
Search = Literal["fix", "minimize", "profile", "tune", "check"]

RERUN_ADVICE = "To debug inside the compiler with %debug, rerun with --isolation off."

ROOM = 12_000  # characters for the hints


class Summary(TypedDict):
    headline: str
    stages: list[tuple[Stage, StageState]]
    context: str
    source: Excerpt | None
    generated: Excerpt | None
    other_locations: list[str]
    hints: list[str]  # may have several lines, `code` and links
    rerun: bool  # whether a rerun with --isolation off would show more


def summarise(record: Record, failure: Failure, room: int = ROOM) -> Summary:
    locations = failure["locations"]
    return Summary(
        headline=headline(failure),
        stages=_stages(failure["stage"]),
        context=_context(record, failure),
        source=source_excerpt(record, locations[0]) if locations else None,
        generated=generated_excerpt(record, failure, around=1),
        other_locations=[place(location) for location in locations[1:4]],
        hints=_hints(failure["hints"], room),
        # Without the worker, a crash would take the kernel with it. A mismatch has no frames to debug.
        rerun=failure["process"] == "worker"
        and failure["kind"] not in ("crash", "mismatch")
        and record["cell"] in record["sources"],
    )


def headline(failure: Failure) -> str:
    """Whole. The limit is only for a damaged file: no headline of ours comes near it."""
    return " ".join(cut_middle(clean(failure["headline"]), 2000).split())


def fault_title(fault: OwnFault) -> str:
    return f"A fault in ipy_inductor, worth reporting to us: {one_line(fault['feature'], 200)}"


def first_failure(record: Record) -> Failure | None:
    return record["failures"][0] if record["failures"] else None


def overview(record: Record) -> str:
    """The one line for a report with no failure."""
    graphs = record["graphs"]
    sound = [graph for graph in graphs if graph["status"] == "ok"]
    built = [graph for graph in sound if not graph["earlier"]]
    if built:
        parts = [f"Compiled {count(len(built), 'graph')} in {duration(record['seconds'])}"]
    elif sound:
        parts = [f"Ran {count(len(sound), 'graph')} compiled earlier"]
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
        (_times(record, ("graph_break", "skipped_function"), record["graph_breaks"]), "graph break"),
        (_times(record, ("recompile", "recompile_limit"), record["recompiles"]), "recompile"),
        (len(record["warnings"]), "warning"),
        (checked, "check result"),
    ):
        if number:
            parts.append(count(number, noun))
    if alone := sum(graph["graph_only"] for graph in graphs):
        parts[-1] += " (graph only)" if alone == checked else f" ({alone} of the graph only)"
    return " · ".join(parts)


def _times(record: Record, kinds: tuple[FindingKind, ...], remarks: list[Remark]) -> int:
    """Torch remarks on one break many times. Its remarks are all that a report from before findings has."""
    found = record["findings"]
    return sum(one["count"] for one in found if one["kind"] in kinds) if found else len(remarks)


def tone(record: Record) -> Literal["failed", "warning", "ok", "idle"]:
    if record["failures"]:
        return "warning" if record["failures"][0]["handled"] else "failed"
    if any(finding["kind"] in SERIOUS for finding in record["findings"]):
        return "warning"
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


def answers(record: Record) -> list[str]:
    """What the user has asked for, and so must not be folded away: checks, and why there is no profile."""
    refusal = record["not_profiled"]
    return checks(record) + ([one_line(refusal, 400)] if refusal else [])


def slowdown_hints(record: Record) -> list[str]:
    """The finding's headline says no more than the profile does."""
    slowdowns = (finding for finding in record["findings"] if finding["kind"] == "slower_than_eager")
    return _hints([hint for finding in slowdowns for hint in finding["hints"]], ROOM)


def repro_note(failure: Failure, room: int | None = None) -> str:
    """`room` is the number of characters that the view has for the script."""
    note = one_line(failure["repro_note"] or "", 1000)
    if room is not None and len(failure["repro"] or "") > room:
        note = (
            "The script is too long to show whole, and this part of it will not run. "
            "A report saved as .html or .json has all of it."
        )
        if failure["repro_data"] == "held":
            note += " It holds values of your tensors."
    if failure["repro_retry"]:
        note += f" A later search left it as it was: {one_line(failure['repro_retry'], 1000)}"
    return note


def how_to_renew(record: Record) -> str:
    """What gives a report's buttons something to work on again. Code that compiled once is not compiled again."""
    failure = first_failure(record)
    cell = (failed_cell(record, failure) if failure else record["cell"]) or "the cell"
    fails_again = failure is not None and failure["stage"] != "run" and failure["handled"] is None
    flag = "" if fails_again or record["options"].get("fresh") else " with `%%inductor_compile --fresh`"
    return f"Run {one_line(cell, 40)} again{flag} to use them."


def progress_line(progress: Progress) -> str:
    """With whole seconds, so that a long stage needs few redraws."""
    seconds = progress["seconds"]
    elapsed = f"{int(seconds)} s" if seconds < 120 else duration(seconds)
    parts = [progress["activity"], progress["stage"], elapsed, progress["message"]]
    return " · ".join(one_line(part, 160) for part in parts if part)


def duration(seconds: float) -> str:
    if seconds < 0.1:
        return f"{seconds * 1000:.0f} ms"
    return f"{seconds:.1f} s" if seconds < 120 else f"{seconds // 60:.0f} min {seconds % 60 // 1:.0f} s"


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


def _hints(hints: list[str], room: int) -> list[str]:
    """All of them, with their line breaks, unless they are far longer than anything that torch says."""
    shown: list[str] = []
    for hint in hints:
        if room <= 0:
            return [*shown, more(len(hints) - len(shown), "hint")]
        shown.append(cut_middle(clean(hint).strip("\n").rstrip(), max(room, 200)))
        room -= len(shown[-1]) + 50
    return shown
