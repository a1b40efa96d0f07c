"""How a search for a script ended, and whether that replaces what an earlier one found."""

from __future__ import annotations

from typing import Literal, NamedTuple

from ipy_inductor.report.record import Failure


class Result(NamedTuple):
    note: str
    script: str | None = None
    is_verified: bool = False
    data: Literal["held", "needed"] | None = None  # as the record's `repro_data`


def write(failure: Failure, result: Result) -> None:
    if reason := _why_the_earlier_stays(failure, result):
        failure["repro_retry"] = reason
        return
    failure["repro"], failure["repro_note"], failure["repro_retry"] = result.script, result.note, None
    failure["repro_verified"] = result.is_verified if result.script else None
    failure["repro_data"] = result.data


def _why_the_earlier_stays(failure: Failure, result: Result) -> str | None:
    if not failure["repro"]:
        return None
    if not result.script:
        return result.note
    if not failure["repro_verified"]:
        return None
    if not result.is_verified:
        return "It ended before it had verified a script."
    is_longer = result.script.count("\n") > failure["repro"].count("\n")
    return "Its script was longer." if is_longer and result.data == failure["repro_data"] else None
