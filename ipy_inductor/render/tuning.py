"""What every view says of a tuning."""

from __future__ import annotations

from typing import TypedDict

from ipy_inductor.plain import call_time, one_line, shorten
from ipy_inductor.report.record import Record, TuningRow

from . import offers
from .profile import size
from .summary import duration

COLUMNS = ("Step", "Speed-up", "Compile", "Peak", "Error", "Version")

_MAX_ROWS = 30
_MARKS = {"eager": "E", "yours": "Y"}  # the others are numbered


class Row(TypedDict):
    label: str  # ties the row to its point in the plot
    title: str
    role: str
    outcome: str
    figures: list[str]  # under all the columns but the last
    seconds: float | None
    compile_seconds: float | None


class TuningBrief(TypedDict):
    headline: str
    columns: list[str]
    rows: list[Row]
    offered: offers.Offered


def brief(record: Record, limit: int | None) -> TuningBrief | None:
    """`limit` is the room for each text of an offer."""
    if (tuning := record["tuning"]) is None:
        return None
    listed = tuning["rows"][: _MAX_ROWS if limit is None else min(_MAX_ROWS, 2 + limit // 100)]
    eager = next((row["seconds"] for row in listed if row["role"] == "eager"), None)
    numbers = iter(range(1, _MAX_ROWS + 1))
    return TuningBrief(
        headline=one_line(tuning["headline"], 400),
        columns=list(COLUMNS),
        rows=[_row(row, _MARKS.get(row["role"]) or str(next(numbers)), eager) for row in listed],
        offered=offers.of_tuning(record, tuning, limit),
    )


def table(shown: TuningBrief) -> list[list[str]]:
    """Under `COLUMNS`."""
    return [
        [*row["figures"], f"{row['title']} ({row['outcome']})" if row["outcome"] else row["title"]]
        for row in shown["rows"]
    ]


def text_table(shown: TuningBrief) -> list[str]:
    rows = [list(COLUMNS), *table(shown)] if shown["rows"] else []
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return ["  ".join([*map(str.rjust, row[:-1], widths), shorten(row[-1], 200)]) for row in rows]


def _row(row: TuningRow, label: str, eager: float | None) -> Row:
    seconds, compiling, peak, error = row["seconds"], row["compile_seconds"], row["peak_bytes"], row["error"]
    return Row(
        label=label,
        title=one_line(row["title"], 200),
        role=row["role"],
        outcome="offered" if row["role"] == "offered" else one_line(row["outcome"], 200),
        figures=[
            call_time(seconds) if seconds else "",
            f"{eager / seconds:.2f}×" if eager and seconds else "",
            duration(compiling) if compiling else "",
            "" if peak is None else size(peak),
            "" if error is None else f"{error:.1e}" if error else "0",
        ],
        seconds=seconds,
        compile_seconds=compiling,
    )
