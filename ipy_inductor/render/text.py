"""The report as plain text, for terminals and `repr`."""

from __future__ import annotations

import textwrap
from collections.abc import Callable, Iterator
from itertools import chain

from ipy_inductor.plain import clean, cut_middle, first, more, one_line, shorten
from ipy_inductor.report.record import Failure, Finding, Record

from . import diffs, excerpts, findings, offers, profile, summary, tuning
from .terms import Terms

Say = Callable[[str], str]  # puts our own words into a front end's terms

MARKS = {"failed": "✗", "warning": "!", "ok": "✓", "idle": "○", "passed": "✓", "pending": ""}

ROOM = 4000  # characters for each text of a workaround

_SCRIPT_ROOM = 8000
_WIDTH = 110
_MAX_ITEMS = 5
_MAX_KERNELS = 10


def render_text(record: Record, terms: Terms | None = None) -> str:
    """Without `terms`, the words are a notebook's."""
    record = terms.reworded(record) if terms else record
    say = terms.say if terms else str
    failure = summary.first_failure(record)
    overview = f"{MARKS[summary.tone(record)]} {say(summary.overview(record))}"
    lines = _failure(record, failure, say) if failure else [overview]
    others = record["failures"][1:]
    lines += _list("Also failed", "failure", [summary.headline(other) for other in others])
    lines += [
        f"  {line}"
        for line in (*profile_lines(record), *tuning_lines(record, say), *finding_lines(record, say))
    ]
    lines += [f"  {line}" for check in summary.checks(record) for line in wrap(check)]
    lines += _list("Note", "note", summary.notices(record))
    lines += [f"  {line}" for line in own_fault_lines(record)]
    return "\n".join(line.rstrip() for line in lines)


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


def finding_lines(record: Record, say: Say = str, *, with_answers: bool = True) -> list[str]:
    """The worst with its source and hints, unless a failure has that place. Under each, what a search found."""
    shown = findings.shown(record, findings.MAX_SHOWN, ROOM)
    lines: list[str] = []
    for position, (finding, brief) in enumerate(shown):
        if position < 2 or shown[position - 1][1]["searched"]:
            lines.append("")
        lines += wrap(f"{'!' if brief['serious'] else '•'} {brief['headline']}")
        body = [brief["where"]] if brief["where"] else []
        if position == 0 and not record["failures"]:
            if brief["source"]:
                body += excerpt_lines(brief["source"])[1:]
            if brief["other_locations"]:
                body += wrap("See also " + "; ".join(brief["other_locations"]))
            body += [
                line for hint in brief["hints"][: None if brief["serious"] else 1] for line in wrap(hint)
            ]
        elif brief["serious"] and not record["failures"] and brief["hints"][:1] != shown[0][1]["hints"][:1]:
            body += [line for hint in brief["hints"][:1] for line in wrap(hint)]
        if with_answers:
            body += chain(*search_blocks(finding, brief["offered"], say))
        lines += [f"  {line}" for line in body]
    hidden = len(record["findings"]) - len(shown)
    return lines + ([more(hidden, "finding")] if hidden else [])


def profile_lines(record: Record) -> list[str]:
    if record["profile"] is None:
        return []
    brief = profile.brief(record["profile"], _MAX_KERNELS)
    times = ", ".join(f"{name.lower()} {time}" for name, time, _ in brief["sides"])
    lines = ["", brief["headline"], *wrap(" ".join([f"{brief['unit']}: {times}.", *brief["facts"]]))]
    lines += [line for caveat in brief["caveats"] for line in wrap(f"! {caveat}")]
    if rows := profile.function_table(brief):
        lines += [
            "",
            *(f"{a:>9}  {b:>9}  {c:>5}  {name}" for a, b, c, name in (profile.FUNCTION_COLUMNS, *rows)),
        ]
    if rows := profile.table(brief):
        width = max(len(name) for _, _, name, _ in rows)
        lines += ["", *(wrap(brief["caption"]) if brief["caption"] else ())]
        for time, share, name, line in (profile.COLUMNS, *rows):
            lines.append(shorten(f"{time:>9}  {share:>5}  {name:<{width}}  {line}", _WIDTH + 20))
    return lines


def tuning_lines(record: Record, say: Say = str) -> list[str]:
    if (brief := tuning.brief(record, ROOM)) is None:
        return []
    lines = ["", *wrap(brief["headline"]), "", *tuning.text_table(brief)]
    lines += [line for offer in brief["offered"]["offers"] for line in _workaround(offer, say)]
    return lines + [line for note in brief["offered"]["notes"] for line in ("", *wrap(note))]


def _failure(record: Record, failure: Failure, say: Say) -> list[str]:
    brief = summary.summarise(record, failure)
    stages = "   ".join(f"{stage} {MARKS[state]}".rstrip() for stage, state in brief["stages"])
    body = [f"{stages}      {say(brief['context'])}"]
    if brief["source"]:
        body += ["", *excerpt_lines(brief["source"])]
    if brief["other_locations"]:
        body.append("See also " + "; ".join(brief["other_locations"]))
    if generated := excerpts.generated_excerpt(record, failure, around=0):
        body += ["", *excerpt_lines(generated)]
    if advice := brief["hints"] + ([summary.RERUN_ADVICE] if brief["rerun"] else []):
        body += ["", *(line for hint in advice for line in wrap(hint))]
    body += chain(
        *search_blocks(failure, offers.of_failure(record, failure, ROOM), say), repro_lines(failure)
    )
    return [f"✗ {brief['headline']}", *(f"  {line}" for line in body)]


def search_blocks(subject: Failure | Finding, offered: offers.Offered, say: Say = str) -> Iterator[list[str]]:
    """Each workaround, and then how the search ended."""
    for offer in offered["offers"]:
        yield _workaround(offer, say)
    for note in offered["notes"]:
        yield ["", *wrap(note)]
    if not subject["workarounds"]:
        tried = [one_line(f"{one['title']}: {one['outcome']}", 200) for one in subject["attempts"]]
        yield _list("Tried", "attempt", tried, limit=20)


def _workaround(offer: offers.Offer, say: Say) -> list[str]:
    lines = ["", *wrap(f"Workaround: {offer['title']}")]
    for difference in offer["differs"]:
        lines += wrap(f"! Differs: {difference}")
    lines += wrap(f"{offer['cost']} {say(offer['proof'])}".strip())
    if offer["code"]:
        lines += _code(offer["code"])
    for diff in offer["diffs"]:
        lines += [f"{diffs.title(diff)}:", *_code(diffs.hunks(diff))]
    if offer["how"]:
        lines.append(f"{offer['how']}{':' if offer['steps'] else '.'}")
    for step in offer["steps"]:
        lines += [f"  {step['title']}:", *_code(step["text"])]
    return lines


def repro_lines(failure: Failure) -> list[str]:
    if not (failure["repro"] or failure["repro_note"]):
        return []
    script = _code(cut_middle(failure["repro"], _SCRIPT_ROOM)) if failure["repro"] else []
    return ["", *wrap(f"Repro: {summary.repro_note(failure, _SCRIPT_ROOM)}"), *script]


def own_fault_lines(record: Record) -> list[str]:
    """Text cannot fold a traceback away, so this gives its end and says where the rest is."""
    lines = []
    for fault in record["own_faults"][:_MAX_ITEMS]:
        end = cut_middle(clean(fault["traceback"]), 2000).strip().split("\n")
        innermost = [line.strip() for line in end if line.startswith("  File ")][-1:]
        lines += [summary.fault_title(fault), *(f"    {line}" for line in (*innermost, end[-1]))]
    if lines:
        lines.append("A report saved as .md has the whole traceback.")
    return lines


def _list(label: str, noun: str, items: list[str], limit: int = _MAX_ITEMS) -> list[str]:
    shown = first([f"{label}: {item}" for item in items], limit, noun)
    return [f"  {line}" for item in shown for line in wrap(item)]


def wrap(text: str) -> list[str]:
    """Indented lines are code, and stay as they are. Unbroken words keep links usable."""
    wrapper = textwrap.TextWrapper(_WIDTH, break_long_words=False, break_on_hyphens=False)
    lines = clean(text).split("\n")
    return [row for line in lines for row in (wrapper.wrap(line) if line[:1].strip() else [line])]


def _code(code: str) -> list[str]:
    return [f"    {line}" for line in clean(code).rstrip().split("\n")]
