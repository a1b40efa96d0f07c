"""What the inspector's JavaScript is given: a record, and all that Python has worked out about it."""

from __future__ import annotations

import base64
import gzip
import json
from collections.abc import Iterator
from importlib import resources
from typing import Any

from ipy_inductor.plain import clean
from ipy_inductor.report.record import Failure, Finding, Record, Tuning, Workaround, cell_number, failed_cell
from ipy_inductor.report.redact import redactor
from ipy_inductor.report.strings import map_strings

from . import diffs, findings, offers, profile, summary, tuning
from .abridge import abridge, text_limit
from .highlight import BLOCK_LINES, Line, blocks, highlight
from .markdown import needed_sources_note
from .rerun import rerun_source

# A notebook that saves widget state stores this much, and a third more for base64.
MAX_PREVIEW_BYTES = 64_000

_MAX_FAILURES = 20
_MAX_FINDINGS = 200
_MAX_KERNELS = 500
# Pygments takes a few seconds a megabyte, so what is highlighted ahead of time is limited.
_FIRST_SCREEN_CHARACTERS = 10_000
_PAGE_CHARACTERS = 1_000_000


def bundle() -> str:
    """The inspector as one ES module."""
    return (resources.files(__package__) / "assets" / "inspector.js").read_text(encoding="utf-8")


def preview(record: Record) -> bytes:
    """As much as may go into the notebook. The widget asks for `whole` if this is not all."""
    room = 400_000
    while True:
        shown, complete = abridge(record, room)
        packed = _pack(_payload(record, shown, None if complete else room))
        if len(packed) <= MAX_PREVIEW_BYTES or not room:
            return packed
        room //= 4


def whole(record: Record) -> bytes:
    return _pack(_payload(record, record))


def standalone(record: Record, bug_report: str) -> bytes:
    """For a page with no kernel behind it, which needs its answers in advance."""
    payload = _payload(record, record)
    payload["highlights"] |= _highlights(_code(payload["record"]), _PAGE_CHARACTERS)
    return _pack({**payload, "bug_report": bug_report})


def _payload(record: Record, shown: Record, room: int | None = None) -> dict[str, Any]:
    """`shown` is `record`, cut down to `room` if that is given."""
    limit = None if room is None else text_limit(room)
    failures = shown["failures"][:_MAX_FAILURES]
    uncut = record["failures"][: len(failures)]
    briefs = [summary.summarise(record, failure, limit or summary.ROOM) for failure in uncut]
    notices = summary.checks(record) + summary.notices(shown)
    if len(record["failures"]) > _MAX_FAILURES:
        notices.append(f"Only the first {_MAX_FAILURES} of {len(record['failures']):,} failures are shown.")
    shown = {
        **shown,
        "failures": failures,
        "trace": [],
        "needed_sources": {},
        "profile": None,
        "tuning": None,
    }
    cleaned = map_strings(shown, clean)
    rerun = rerun_source(record)
    found = findings.briefs(
        record, _MAX_FINDINGS if limit is None else 1 + limit // 2000, limit and limit // 4
    )
    timed = record["profile"] and profile.brief(
        record["profile"], _MAX_KERNELS if limit is None else 1 + limit // 500
    )
    return {
        "record": cleaned,
        "complete": room is None,
        "tone": summary.tone(record),
        "overview": summary.overview(record),
        "notices": notices,
        "summaries": briefs,
        "remedies": [_remedies(record, failure, limit) for failure in uncut],
        "findings": [
            {**map_strings(brief, clean), "offered": _offered(record, finding, brief["offered"], limit)}
            for finding, brief in zip(record["findings"], found, strict=False)
        ],
        "profile": timed,
        "tuning": _tuning(record, limit),
        "cell": cell_number(record["cell"] or ""),
        "opens": bool(
            timed or record["tuning"] or summary.answers(record) or summary.tone(record) == "warning"
        ),
        "faults": [[summary.fault_title(fault), fault["traceback"]] for fault in cleaned["own_faults"][:20]],
        "counts": {key: len(value) for key, value in record.items() if isinstance(value, list)},
        # One that does not fit is fetched when its button is pressed.
        "rerun": rerun if limit is None or len(rerun or "") <= limit else None,
        "slowdown_hints": summary.slowdown_hints(record),
        "renew": summary.how_to_renew(record),
        "needed": needed_sources_note(record),
        "block_lines": BLOCK_LINES,
        "highlights": _highlights(_first_screen(cleaned, briefs, found), _FIRST_SCREEN_CHARACTERS),
    }


def _remedies(record: Record, failure: Failure, limit: int | None) -> dict[str, Any]:
    return {
        "offered": _offered(record, failure, offers.of_failure(record, failure, limit), limit),
        "repro_note": summary.repro_note(failure),
        "failed_cell": cell_number(failed_cell(record, failure) or ""),
        "repro_is_cut": limit is not None and len(failure["repro"] or "") > limit,
    }


def _tuning(record: Record, limit: int | None) -> dict[str, Any] | None:
    brief = tuning.brief(record, limit and limit // 2)
    if brief is None or record["tuning"] is None:
        return None
    return {**brief, "offered": _offered(record, record["tuning"], brief["offered"], limit)}


def _offered(
    record: Record, subject: Failure | Finding | Tuning, offered: offers.Offered, limit: int | None
) -> dict[str, Any]:
    """What is shown is cleaned. What is run or applied stays as it is."""
    shown = []
    for offer in offered["offers"]:
        patches = _patches(record, subject["workarounds"][offer["position"]])
        too_long = limit is not None and sum(len(one["content"]) for one in patches.values()) > 4 * limit
        exact = {
            "cells": offer["cells"],
            "replaces": offer["replaces"],
            "patches": {} if too_long else patches,
        }
        shown.append({**map_strings(offer, clean), **exact, "cut": offer["cut"] or too_long})
    return {"offers": shown, "notes": offered["notes"]}


def _patches(record: Record, workaround: Workaround) -> dict[str, dict[str, str]]:
    found = {}
    for file, edits in offers.edits_by_file(workaround).items():
        if cell_number(file) is None and (patch := diffs.patch(file, record["sources"].get(file), edits)):
            folder = clean(redactor()(str(patch.folder)))
            found[clean(file)] = {"content": base64.b64encode(patch.content).decode(), "folder": folder}
    return found


def _first_screen(
    record: Record, briefs: list[summary.Summary], found: list[findings.Brief]
) -> Iterator[tuple[str, str]]:
    for failure, brief in zip(record["failures"], briefs, strict=True):
        for excerpt in (brief["source"], brief["generated"]):
            if excerpt:
                yield excerpt["text"], excerpt["language"]
        yield from ((workaround["code"], "python") for workaround in failure["workarounds"])
        yield failure["repro"] or "", "python"
    for finding in found:
        yield finding["source"]["text"] if finding["source"] else "", "python"
        yield from ((offer["code"], "python") for offer in finding["offered"]["offers"])


def _code(record: Record) -> Iterator[tuple[str, str]]:
    yield from ((text, "python") for text in record["sources"].values())
    subjects: list[Failure | Finding] = [*record["failures"], *record["findings"]]
    for workaround in (one for subject in subjects for one in subject["workarounds"]):
        yield from ((cell, "python") for cell in workaround["cells"])
    for failure in record["failures"]:
        yield from (("\n".join(frame["context"]), "python") for frame in failure["frames"])
        if failure["operator"]:
            yield from ((argument, "python") for argument in failure["operator"]["arguments"])
    for graph in sorted(record["graphs"], key=lambda graph: graph["status"] == "ok"):
        yield from ((artifact["text"], artifact["language"]) for artifact in graph["artifacts"])


def _highlights(texts: Iterator[tuple[str, str]], room: int) -> dict[str, list[Line]]:
    found = {}
    for text, language in texts:
        for block in blocks(text) if language != "text" else []:
            key = f"{language}:{block}"
            if 0 < len(block) <= room and key not in found:
                found[key] = highlight(block, language)
                room -= len(block)
    return found


def _pack(payload: dict[str, Any]) -> bytes:
    return gzip.compress(json.dumps(payload, separators=(",", ":")).encode(), compresslevel=3, mtime=0)
