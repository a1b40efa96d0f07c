"""The report as plain text, for terminals and `repr`."""

from __future__ import annotations

import textwrap

from ipy_inductor.plain import clean, cut_middle, first, more, one_line
from ipy_inductor.report.record import Failure, Record

from . import summary

MARKS = {"failed": "✗", "warning": "!", "ok": "✓", "idle": "○", "passed": "✓", "pending": ""}

_WIDTH = 110
_MAX_ITEMS = 5


def render_text(record: Record) -> str:
    failure = summary.first_failure(record)
    lines = _failure(record, failure) if failure else [_overview(record)]
    others = record["failures"][1:]
    lines += _list("Also failed", "failure", [one_line(other["headline"], 200) for other in others])
    lines += [f"  {line}" for check in summary.checks(record) for line in _wrap(check)]
    lines += _list("Note", "note", summary.notices(record))
    return "\n".join(line.rstrip() for line in lines)


def excerpt_lines(excerpt: summary.Excerpt) -> list[str]:
    source = excerpt["text"].split("\n")
    width = len(str(excerpt["start"] + len(source) - 1))
    lines = [excerpt["title"]]
    for number, line in enumerate(source, excerpt["start"]):
        focused = number == excerpt["focus"]
        lines.append(f"{'→' if focused else ' '}   {number:>{width}}   {line}")
        if focused and excerpt["note"]:
            lines.append(f"    {'':{width}}   error: {excerpt['note']}")
    return lines


def _overview(record: Record) -> str:
    return f"{MARKS[summary.tone(record)]} {summary.overview(record)}"


def _failure(record: Record, failure: Failure) -> list[str]:
    brief = summary.summarise(record, failure)
    stages = "   ".join(f"{stage} {MARKS[state]}".rstrip() for stage, state in brief["stages"])
    body = [f"{stages}      {brief['context']}"]
    if brief["source"]:
        body += ["", *excerpt_lines(brief["source"])]
    if brief["other_locations"]:
        body.append("See also " + "; ".join(brief["other_locations"]))
    if generated := summary.generated_excerpt(record, failure, around=0):
        body += ["", *excerpt_lines(generated)]
    advice = first(failure["hints"], _MAX_ITEMS, "hint")
    if brief["rerun"]:
        advice.append(summary.RERUN_ADVICE)
    if advice:
        body += ["", *(line for hint in advice for line in _wrap(hint))]
    return [f"✗ {brief['headline']}", *(f"  {line}" for line in body + _remedies(failure))]


def _remedies(failure: Failure) -> list[str]:
    lines = []
    for workaround in failure["workarounds"][:_MAX_ITEMS]:
        lines += ["", *_wrap(f"Workaround: {workaround['title']}"), *_wrap(workaround["cost"])]
        lines += _code(workaround["code"], 2000)
    if (hidden := len(failure["workarounds"]) - _MAX_ITEMS) > 0:
        lines += ["", more(hidden, "workaround")]
    if failure["fix_note"]:
        lines += ["", *_wrap(failure["fix_note"])]
    if not failure["workarounds"]:
        tried = [
            one_line(f"{attempt['title']}: {attempt['outcome']}", 200) for attempt in failure["attempts"]
        ]
        lines += _list("Tried", "attempt", tried, limit=20)
    if failure["repro"] or failure["repro_note"]:
        lines += ["", *_wrap(f"Repro: {failure['repro_note'] or ''}")]
    if failure["repro"]:
        lines += _code(failure["repro"], 8000)
    return lines


def _list(label: str, noun: str, items: list[str], limit: int = _MAX_ITEMS) -> list[str]:
    shown = first([f"{label}: {item}" for item in items], limit, noun)
    return [f"  {line}" for item in shown for line in _wrap(item)]


def _wrap(text: str) -> list[str]:
    # Unbroken words keep links and code usable.
    return textwrap.wrap(one_line(text, 1000), _WIDTH, break_long_words=False, break_on_hyphens=False)


def _code(code: str, limit: int) -> list[str]:
    return [f"    {line}" for line in cut_middle(clean(code).rstrip(), limit).split("\n")]
