"""What every view says of the findings."""

from __future__ import annotations

from typing import TypedDict

from ipy_inductor.plain import clean, count, cut_middle, first, one_line
from ipy_inductor.report.record import SERIOUS, Finding, FindingKind, Record

from .excerpts import Excerpt, place, source_excerpt
from .offers import Offered, of_finding

MAX_SHOWN = 5  # on a first screen

_MAX_ANSWERED = 10
_MAX_HINTS = 5
# A recompile's headline has its count.
_COUNTED: dict[FindingKind, str] = {
    "graph_break": "call path",
    "skipped_function": "call path",
    "recompile_limit": "recompile",
    "cudagraphs_skipped": "graph",
}


class Brief(TypedDict):
    headline: str
    serious: bool
    where: str  # the first location, and the count; may be empty
    source: Excerpt | None
    other_locations: list[str]
    hints: list[str]
    detail: str
    offered: Offered
    searched: bool


def briefs(record: Record, most: int, limit: int | None = None) -> list[Brief]:
    """Of the `most` worst. `limit` is the room for each text."""
    return [_brief(record, finding, limit) for finding in record["findings"][:most]]


def shown(record: Record, most: int, limit: int) -> list[tuple[Finding, Brief]]:
    """The `most` worst, and a few more that a search has answered."""
    answered = list(filter(_was_searched, record["findings"][most:]))[: min(_MAX_ANSWERED, 1 + limit // 200)]
    return [(one, _brief(record, one, limit)) for one in (*record["findings"][:most], *answered)]


def named(brief: Brief) -> str:
    return f"{brief['headline']} ({brief['where']})" if brief["where"] else brief["headline"]


def _was_searched(finding: Finding) -> bool:
    return bool(finding["workarounds"] or finding["attempts"] or finding["fix_note"])


def _brief(record: Record, finding: Finding, limit: int | None) -> Brief:
    locations, noun = finding["locations"], _COUNTED.get(finding["kind"])
    counted = [count(finding["count"], noun)] if noun and finding["count"] > 1 else []
    room = limit or 20_000
    return Brief(
        headline=one_line(finding["headline"], 400),
        serious=finding["kind"] in SERIOUS,
        where=" · ".join([*map(place, locations[:1]), *counted]),
        source=source_excerpt(record, locations[0]) if locations else None,
        other_locations=first([place(location) for location in locations[1:]], 3, "place"),
        hints=first([cut_middle(clean(hint), room // 2) for hint in finding["hints"]], _MAX_HINTS, "hint"),
        detail=cut_middle(clean(finding["detail"]), room),
        offered=of_finding(record, finding, limit),
        searched=_was_searched(finding),
    )
