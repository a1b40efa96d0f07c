"""Cut a record down to a size, keeping what is nearest to the failure."""

from __future__ import annotations

from typing import Any

from ipy_inductor.report.record import Artifact, Graph, Record

from . import excerpts, summary

CUT = "[… cut …]"


def abridge(record: Record, room: int) -> tuple[Record, bool]:
    """A record of roughly `room` characters without what only files need, and whether nothing else had to be cut."""
    full = record.copy()
    full["trace"], full["needed_sources"] = [], {}
    if _fits(full, room):
        return full, True

    failure = summary.first_failure(record)
    site = excerpts.error_site(record, failure) if failure else None
    main = (excerpts.failed_graph(record, failure) if failure else None) or next(iter(record["graphs"]), None)
    items = max(room // 2000, 1)

    def graph_part(graph: Graph) -> Graph:
        if graph is not main:
            return {**graph, "artifacts": [], "nodes": []}
        # The sort is stable: the code with the error comes first, and the rest keep their order.
        ranked = sorted(graph["artifacts"], key=lambda artifact: not (site and artifact is site[1]))
        artifacts = [
            _window(artifact, site[2] if site and artifact is site[1] else 1, items)
            for artifact in ranked[: max(items // 20, 1)]
        ]
        return {**graph, "artifacts": artifacts}

    graphs = record["graphs"][:items]
    if main and not any(graph is main for graph in graphs):
        graphs[-1] = main
    full["graphs"] = [graph_part(graph) for graph in graphs]
    full["failures"] = record["failures"][: max(items // 40, 1)]
    full["logs"] = record["logs"][-items:]
    full["previous"] = []
    return _limit(full, items, text_limit(room)), False


def text_limit(room: int) -> int:
    """The characters that one text keeps."""
    return max(room // 20, 100)


def _fits(data: Any, room: int) -> bool:
    """Stops as soon as the answer is no, so a huge record costs no more than a small one."""
    pending = [data]
    while pending and room >= 0:
        value = pending.pop()
        if isinstance(value, str):
            room -= len(value)
        elif isinstance(value, (dict, list)):
            room -= 8 * len(value)
            pending.extend(value.values() if isinstance(value, dict) else value)
    return room >= 0


def _window(artifact: Artifact, focus: int, size: int) -> Artifact:
    """Keep `size` lines around `focus`. Earlier lines are emptied, so that line numbers hold."""
    lines = artifact["text"].split("\n")
    start = max(min(focus, len(lines)) - 1 - size // 2, 0)
    kept = [line[:400] + CUT if len(line) > 400 else line for line in lines[start : start + size]]
    before = [""] * (start - 1) + [CUT] if start else []
    after = [CUT] if start + size < len(lines) else []
    links = [link for link in artifact["links"] if start < link["line"] <= start + size]
    return {**artifact, "text": "\n".join(before + kept + after), "links": links}


def _limit(value: Any, items: int, characters: int) -> Any:
    if isinstance(value, str):
        # Blank lines cost nothing once compressed, and `_window` relies on them.
        end = len(value) - len(value.lstrip("\n")) + characters
        return value if len(value) <= end else value[:end] + CUT
    if isinstance(value, list):
        return [_limit(item, items, characters) for item in value[:items]]
    if isinstance(value, dict):
        # No TypedDict of the record has this many keys, so only open-ended mappings lose any.
        return {key: _limit(item, items, characters) for key, item in list(value.items())[: 50 + items]}
    return value
