"""Workarounds as they are offered: what each changes and costs, what its proof ran, and the cells to run."""

from __future__ import annotations

from typing import TypedDict

from ipy_inductor.plain import count, cut_middle, first, more, one_line
from ipy_inductor.report.record import (
    Edit,
    Failure,
    Finding,
    Record,
    Replayed,
    Tuning,
    Workaround,
    cell_number,
    failed_cell,
)

from .diffs import Diff, diff

MAX_OFFERS = 3

_MAX_DIFFERENCES = 5
_PROOFS: dict[Replayed, str] = {
    "cell": "Proven by running the cell with it.",
    "script": "Proven by running the script with it.",
    "call": "Proven on the whole call, without the code around it.",
    "graph": "Proven on only the graph that failed.",
    "part": "Proven on only the failing part.",
}
# For a report that does not say what was replayed.
_OLDER_PROOFS = {"call": "Proven on the whole call.", "part": "Proven on only the failing part."}


class Step(TypedDict):
    """A cell to run."""

    title: str
    text: str


class Offer(TypedDict):
    position: int  # among the workarounds of its failure or finding
    title: str
    differs: list[str]
    cost: str
    proof: str
    # The lasting change
    code: str
    diffs: list[Diff]
    # How to have it in the kernel as it is
    cells: list[str]  # what the button puts into the notebook
    replaces: str | None  # the text of the cell whose place the last one takes; None if all go before it
    how: str  # a sentence; empty for a workaround without cells of its own
    steps: list[Step]  # those of the cells that the reader has yet to see
    cut: bool  # some text above is not whole, so it must not be copied or run


class Offered(TypedDict):
    """What a search has to say of one failure or finding."""

    offers: list[Offer]
    notes: list[str]


def of_failure(record: Record, failure: Failure, limit: int | None = None) -> Offered:
    """`limit` is the room for each text."""
    workarounds = dict(enumerate(failure["workarounds"]))
    return _offered(record, workarounds, failure["fix_note"], failed_cell(record, failure), limit)


def of_finding(record: Record, finding: Finding, limit: int | None = None) -> Offered:
    """A workaround that an earlier finding shows is only named."""
    own, shared = {}, []
    for position, workaround in enumerate(finding["workarounds"]):
        if (holder := _first_to_show(record, workaround)) is None or holder is finding:
            own[position] = workaround
        else:
            shared.append(f"The same workaround as above: {one_line(workaround['title'], 300)}.")
    offered = _offered(record, own, finding["fix_note"], record["cell"], limit)
    offered["notes"][:0] = shared[:MAX_OFFERS]
    return offered


def of_tuning(record: Record, tuning: Tuning, limit: int | None = None) -> Offered:
    offered = _offered(record, dict(enumerate(tuning["workarounds"])), None, record["cell"], limit)
    offered["notes"] += [one_line(note, 600) for note in tuning["notes"][:_MAX_DIFFERENCES]]
    return offered


def edits_by_file(workaround: Workaround) -> dict[str, list[Edit]]:
    """Files first, and then cells in the order in which they ran."""
    found: dict[str, list[Edit]] = {}
    for edit in sorted(workaround["edits"], key=lambda edit: cell_number(edit["file"]) or 0):
        found.setdefault(edit["file"], []).append(edit)
    return found


def _first_to_show(record: Record, workaround: Workaround) -> Finding | None:
    def is_same(other: Workaround) -> bool:
        return all(other[key] == workaround[key] for key in ("code", "edits", "cells"))

    holders = (one for one in record["findings"] if any(map(is_same, one["workarounds"][:MAX_OFFERS])))
    return next(holders, None)


def _offered(
    record: Record, workarounds: dict[int, Workaround], note: str | None, cell: str | None, limit: int | None
) -> Offered:
    offers = [_offer(record, workarounds[at], at, cell) for at in list(workarounds)[:MAX_OFFERS]]
    hidden = len(workarounds) - len(offers)
    notes = [more(hidden, "workaround")] if hidden else []
    return Offered(
        offers=offers if limit is None else [_within(offer, limit) for offer in offers],
        notes=[*notes, one_line(note, 1000)] if note else notes,
    )


def _offer(record: Record, workaround: Workaround, position: int, cell: str | None) -> Offer:
    sources = record["sources"]
    offer = Offer(
        position=position,
        title=one_line(workaround["title"], 300),
        differs=first([one_line(one, 500) for one in workaround["differs"]], _MAX_DIFFERENCES, "difference"),
        cost=one_line(workaround["cost"], 1000),
        proof=_proof(workaround),
        code=workaround["code"] if workaround["code"].strip() else "",
        diffs=[diff(file, sources.get(file), edits) for file, edits in edits_by_file(workaround).items()],
        cells=workaround["cells"],
        replaces=None,
        how="",
        steps=[],
        cut=False,
    )
    if workaround["cells"]:
        offer["replaces"] = captured = sources.get(cell or "", "")
        offer["how"], offer["steps"] = _steps(offer, one_line(cell or "your cell", 40), captured)
    elif offer["code"] and not offer["diffs"]:
        # Never an edited copy of a cell: nobody has run that, and it may rebuild a model or miss it.
        offer["cells"] = [offer["code"].rstrip()]
    return offer


def _proof(workaround: Workaround) -> str:
    if workaround["replayed"] == "cell" and workaround["cells"]:
        return "Proven by running these cells."
    return _PROOFS[workaround["replayed"]] if workaround["replayed"] else _OLDER_PROOFS[workaround["proof"]]


def _steps(offer: Offer, name: str, captured: str) -> tuple[str, list[Step]]:
    *earlier, last = offer["cells"]
    steps = [Step(title=f"New cell before {name}", text=text) for text in earlier]
    if last.strip() != captured.strip():
        steps.append(Step(title=f"In place of {name}", text=last))
        return f"To have it now, run {'these cells in order' if earlier else 'this cell'}", steps
    if [text.strip() for text in earlier] == [offer["code"].strip()]:
        return f"To have it now, run that code and then {name} again", []
    before = f"{count(len(earlier), 'new cell')} and then " if earlier else ""
    return f"To have it now, run {before}{name} again", steps


def _within(offer: Offer, limit: int) -> Offer:
    def fit(text: str) -> str:
        return cut_middle(text, limit)

    most = 1 + limit // 200
    fitted: Offer = {
        **offer,
        "code": fit(offer["code"]),
        "diffs": [
            Diff(file=one["file"], text=fit(one["text"]), cell=one["cell"] and fit(one["cell"]))
            for one in offer["diffs"][:most]
        ],
        "cells": [fit(cell) for cell in offer["cells"][:most]],
        "replaces": offer["replaces"] and fit(offer["replaces"]),
        "steps": [Step(title=step["title"], text=fit(step["text"])) for step in offer["steps"][:most]],
    }
    fitted["cut"] = fitted != offer
    if _shown(fitted) != _shown(offer):
        fitted["proof"] += (
            " It is too long to show whole here; a report saved as .html or .json has all of it."
        )
    return fitted


def _shown(offer: Offer) -> list[str]:
    return [offer["code"], *(one["text"] for one in offer["diffs"]), *(one["text"] for one in offer["steps"])]
