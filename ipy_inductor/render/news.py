"""What one search adds to a report that is on screen already, as text."""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple

from ipy_inductor.plain import one_line
from ipy_inductor.report.record import Record

from . import findings, offers, summary, text
from .summary import Search


class Item(NamedTuple):
    about: str  # the failure or the finding that it answers; may be empty
    lines: tuple[str, ...]


def items(record: Record, search: Search) -> Iterator[Item]:
    """Each can be printed once, as it appears. All of the record's notices count as new."""
    failure = summary.first_failure(record)
    about = f"For: {summary.headline(failure)}" if failure else ""
    if search == "profile":
        hints = [line for hint in summary.slowdown_hints(record) for line in text.wrap(hint)]
        yield Item("", (*text.profile_lines(record), *([""] if hints else []), *hints))
    elif search == "tune":
        yield Item("", tuple(text.tuning_lines(record)))
    elif search == "check":
        yield Item("", tuple(summary.checks(record)))
    elif failure and search == "minimize":
        yield Item(about, tuple(text.repro_lines(failure)))
    elif failure:
        blocks = text.search_blocks(failure, offers.of_failure(record, failure, text.ROOM))
        yield from (Item(about, tuple(block)) for block in blocks)
    elif search == "fix":
        for finding, brief in findings.shown(record, 0, text.ROOM):
            about = f"For: {findings.named(brief)}"
            yield from (Item(about, tuple(block)) for block in text.search_blocks(finding, brief["offered"]))
    yield from (Item("", tuple(text.wrap(f"Note: {one_line(one, 1000)}"))) for one in record["notices"])
    yield Item("", tuple(text.own_fault_lines(record)))


def render_items(news: list[Item]) -> str:
    lines: list[str] = []
    about = ""
    for item in news:
        if item.lines and item.about != about:
            about = item.about
            lines += ["", *text.wrap(about)]
        lines += [f"  {line}".rstrip() for line in item.lines]
    return "\n".join(lines).strip("\n")
