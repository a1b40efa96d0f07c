"""Workarounds as they are offered: what each costs, what it was proven on, its diffs and its new cells."""

from __future__ import annotations

import difflib
import re
from typing import TypedDict

from ipy_inductor.plain import cut_middle, one_line
from ipy_inductor.report.record import Edit, Failure, Finding, Record, Workaround, cell_number, failed_cell

MAX_OFFERS = 3

_PROOFS = {"call": "Proven on the whole call.", "part": "Proven on only the failing part."}
_CELL_MAGICS = re.compile(r"(?:\s*%%.*\n)*")


class Diff(TypedDict):
    file: str
    text: str  # in the unified format, with its two lines of file names
    cell: str | None  # the whole edited cell; None for a file


class Offer(TypedDict):
    title: str
    cost: str
    proof: str
    code: str
    diffs: list[Diff]
    cells: list[str]  # the code and the edited cells, in the order to run them
    cut: bool  # some text above is not whole, so it must not be copied or run


def offers(record: Record, failure: Failure, limit: int | None = None) -> list[Offer]:
    """`limit` is the room for each text."""
    return _offers(record, failure["workarounds"], failed_cell(record, failure), limit)


def offers_for(record: Record, finding: Finding, limit: int | None = None) -> list[Offer]:
    return _offers(record, finding["workarounds"], record["cell"], limit)


def _offers(
    record: Record, workarounds: list[Workaround], cell: str | None, limit: int | None
) -> list[Offer]:
    found = [_offer(record, one, cell) for one in workarounds[:MAX_OFFERS]]
    return found if limit is None else [_within(offer, limit) for offer in found]


def diff_title(diff: Diff) -> str:
    return f"Change {one_line(diff['file'], 300)}"


def hunks(diff: Diff) -> str:
    """The diff without the file names, which its title gives."""
    return diff["text"].split("\n", 2)[-1]


def _offer(record: Record, workaround: Workaround, failed: str | None) -> Offer:
    by_file: dict[str, list[Edit]] = {}
    for edit in workaround["edits"]:
        by_file.setdefault(edit["file"], []).append(edit)
    order = sorted(by_file, key=lambda file: (file == failed, cell_number(file) or 0))
    diffs = [_diff(file, record["sources"].get(file), by_file[file]) for file in order]
    code = workaround["code"] if workaround["code"].strip() else ""
    return Offer(
        title=one_line(workaround["title"], 300),
        cost=one_line(workaround["cost"], 1000),
        proof=_PROOFS[workaround["proof"]],
        code=code,
        diffs=diffs,
        cells=_cells(code.rstrip(), diffs, failed),
        cut=False,
    )


def _diff(file: str, source: str | None, edits: list[Edit]) -> Diff:
    name = one_line(file, 300)
    before = (source or "").split("\n")
    if source is None or not all(1 <= edit["start"] <= edit["end"] <= len(before) for edit in edits):
        lines = [f"--- {name}", f"+++ {name}"]
        for edit in edits:
            lines.append(f"@@ in place of lines {edit['start']} to {edit['end']}, which the report lacks @@")
            lines += [f"+{line}" for line in edit["text"].split("\n")]
        return Diff(file=file, text="\n".join(lines), cell=None)
    after = before.copy()
    for edit in sorted(edits, key=lambda edit: -edit["start"]):
        after[edit["start"] - 1 : edit["end"]] = edit["text"].split("\n") if edit["text"] else []
    text = "\n".join(difflib.unified_diff(before, after, name, name, n=2, lineterm=""))
    return Diff(file=file, text=text, cell=None if cell_number(file) is None else "\n".join(after).rstrip())


def _cells(code: str, diffs: list[Diff], failed: str | None) -> list[str]:
    """The code runs just before the cell that failed, since it may use what the earlier cells define."""
    edited = {diff["file"]: diff["cell"] for diff in diffs if diff["cell"] is not None}
    if not code:
        return list(edited.values())
    if not edited:
        return [code]
    *earlier, last = edited.values()
    if failed not in edited:
        return [*earlier, f"{last}\n\n{code}"]
    body = _CELL_MAGICS.sub("", last, count=1)
    return [*earlier, f"{last.removesuffix(body)}{code}\n\n{body}"]


def _within(offer: Offer, limit: int) -> Offer:
    def fit(text: str) -> str:
        return cut_middle(text, limit)

    most = 1 + limit // 200
    fitted: Offer = {
        **offer,
        "code": fit(offer["code"]),
        "diffs": [
            Diff(file=diff["file"], text=fit(diff["text"]), cell=diff["cell"] and fit(diff["cell"]))
            for diff in offer["diffs"][:most]
        ],
        "cells": [fit(cell) for cell in offer["cells"][:most]],
    }
    if left_out := len(offer["diffs"]) - len(fitted["diffs"]):
        fitted["proof"] += f" It changes {left_out:,} more cells or files than fit here."
    return {**fitted, "cut": fitted != offer}
