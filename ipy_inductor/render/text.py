"""The report as plain text, for terminals and `repr`."""

from __future__ import annotations

import textwrap

from ipy_inductor.plain import clean, cut_middle, first, more, one_line, shorten
from ipy_inductor.report.record import Failure, Finding, Record

from . import excerpts, findings, profile, summary
from .offers import Offer, diff_title, hunks, offers, offers_for

MARKS = {"failed": "✗", "warning": "!", "ok": "✓", "idle": "○", "passed": "✓", "pending": ""}

_WIDTH = 110
_MAX_ITEMS = 5
_MAX_KERNELS = 10


def render_text(record: Record) -> str:
    failure = summary.first_failure(record)
    lines = _failure(record, failure) if failure else [_overview(record)]
    others = record["failures"][1:]
    lines += _list("Also failed", "failure", [summary.headline(other) for other in others])
    lines += [f"  {line}" for line in (*profile_lines(record), *finding_lines(record), *_cures(record))]
    lines += [f"  {line}" for check in summary.checks(record) for line in _wrap(check)]
    lines += _list("Note", "note", summary.notices(record))
    lines += _own_faults(record)
    return "\n".join(line.rstrip() for line in lines)


def render_remedies(record: Record) -> str:
    """What searches have found, for a terminal that has already shown the failure."""
    failure = summary.first_failure(record)
    lines = _remedies(record, failure) if failure else _cures(record)
    return "\n".join(f"  {line}".rstrip() for line in lines).strip("\n")


def excerpt_lines(excerpt: excerpts.Excerpt) -> list[str]:
    source = excerpt["text"].split("\n")
    width = len(str(excerpt["start"] + len(source) - 1))
    lines = [excerpt["title"]]
    for number, line in enumerate(source, excerpt["start"]):
        focused = number == excerpt["focus"]
        lines.append(f"{'→' if focused else ' '}   {number:>{width}}   {line}")
        if focused and excerpt["note"]:
            lines.append(f"    {'':{width}}   error: {excerpt['note']}")
    return lines


def finding_lines(record: Record) -> list[str]:
    """The worst with its source and hints, unless a failure has that place."""
    shown, lines = findings.briefs(record, findings.MAX_SHOWN, 4000), []
    for position, brief in enumerate(shown):
        lines += ["", *_wrap(f"{'!' if brief['serious'] else '•'} {brief['headline']}")][position > 1 :]
        body = [brief["where"]] if brief["where"] else []
        if position == 0 and not record["failures"]:
            if brief["source"]:
                body += excerpt_lines(brief["source"])[1:]
            if brief["other_locations"]:
                body += _wrap("See also " + "; ".join(brief["other_locations"]))
            body += [
                line for hint in brief["hints"][: None if brief["serious"] else 1] for line in _wrap(hint)
            ]
        lines += [f"  {line}" for line in body]
    hidden = len(record["findings"]) - len(shown)
    return lines + ([more(hidden, "finding")] if hidden else [])


def profile_lines(record: Record) -> list[str]:
    if record["profile"] is None:
        return []
    brief = profile.brief(record["profile"], _MAX_KERNELS)
    times = ", ".join(f"{name.lower()} {time}" for name, time, _ in brief["sides"])
    lines = ["", brief["headline"], *_wrap(" ".join([f"One call: {times}.", *brief["facts"]]))]
    if rows := profile.table(brief):
        width = max(len(name) for _, _, name, _ in rows)
        lines.append("")
        for time, share, name, line in (profile.COLUMNS, *rows):
            lines.append(shorten(f"{time:>9}  {share:>5}  {name:<{width}}  {line}", _WIDTH + 20))
    return lines


def _cures(record: Record) -> list[str]:
    searched = list(filter(findings.was_searched, record["findings"]))[: findings.MAX_SHOWN]
    return [line for finding in searched for line in _workarounds(finding, offers_for(record, finding, 4000))]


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
    if generated := excerpts.generated_excerpt(record, failure, around=0):
        body += ["", *excerpt_lines(generated)]
    if advice := brief["hints"] + ([summary.RERUN_ADVICE] if brief["rerun"] else []):
        body += ["", *(line for hint in advice for line in _wrap(hint))]
    return [f"✗ {brief['headline']}", *(f"  {line}" for line in body + _remedies(record, failure))]


def _workarounds(failure: Failure | Finding, shown: list[Offer]) -> list[str]:
    lines = []
    for offer in shown:
        lines += [
            "",
            *_wrap(f"Workaround: {offer['title']}"),
            *_wrap(f"{offer['cost']} {offer['proof']}".strip()),
        ]
        if offer["code"]:
            lines += _code(offer["code"], 8000)
        for diff in offer["diffs"]:
            lines += [f"{diff_title(diff)}:", *_code(hunks(diff), 8000)]
    if hidden := len(failure["workarounds"]) - len(shown):
        lines += ["", more(hidden, "workaround")]
    if failure["fix_note"]:
        lines += ["", *_wrap(one_line(failure["fix_note"], 1000))]
    if not failure["workarounds"]:
        tried = [
            one_line(f"{attempt['title']}: {attempt['outcome']}", 200) for attempt in failure["attempts"]
        ]
        lines += _list("Tried", "attempt", tried, limit=20)
    return lines


def _remedies(record: Record, failure: Failure) -> list[str]:
    lines = _workarounds(failure, offers(record, failure, 4000))
    if failure["repro"] or failure["repro_note"]:
        lines += ["", *_wrap(f"Repro: {one_line(failure['repro_note'] or '', 1000)}")]
    if failure["repro"]:
        lines += _code(failure["repro"], 8000)
    return lines


def _own_faults(record: Record) -> list[str]:
    """Text cannot fold a traceback away, so this gives its end and says where the rest is."""
    lines = []
    for fault in record["own_faults"][:_MAX_ITEMS]:
        end = cut_middle(clean(fault["traceback"]), 2000).strip().split("\n")
        innermost = [line.strip() for line in end if line.startswith("  File ")][-1:]
        lines += [summary.fault_title(fault), *(f"    {line}" for line in (*innermost, end[-1]))]
    if lines:
        lines.append("A report saved as .md has the whole traceback.")
    return [f"  {line}" for line in lines]


def _list(label: str, noun: str, items: list[str], limit: int = _MAX_ITEMS) -> list[str]:
    shown = first([f"{label}: {item}" for item in items], limit, noun)
    return [f"  {line}" for item in shown for line in _wrap(item)]


def _wrap(text: str) -> list[str]:
    """Indented lines are code, and stay as they are. Unbroken words keep links usable."""
    wrapper = textwrap.TextWrapper(_WIDTH, break_long_words=False, break_on_hyphens=False)
    lines = clean(text).split("\n")
    return [row for line in lines for row in (wrapper.wrap(line) if line[:1].strip() else [line])]


def _code(code: str, limit: int) -> list[str]:
    return [f"    {line}" for line in cut_middle(clean(code).rstrip(), limit).split("\n")]
