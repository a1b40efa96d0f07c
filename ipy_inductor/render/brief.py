"""The report as text that fits a number of lines, for where there is no widget to hold the rest."""

from __future__ import annotations

import copy
from collections.abc import Iterator

from ipy_inductor.plain import count, first
from ipy_inductor.report.record import Failure, Finding, Record

from .terms import Terms
from .text import render_text


def brief(record: Record, terms: Terms | None, limit: int) -> list[str]:
    """Without `terms`, the advice stays in a notebook's."""
    for shown in _ever_shorter(record):
        spaced = render_text(shown, terms).split("\n")
        for lines in (spaced, list(filter(None, spaced))):
            if len(lines) <= limit:
                return lines
    return first(lines, limit - 1, "line")


def _ever_shorter(record: Record) -> Iterator[Record]:
    """The cause, the line and the first workaround are the last to go."""
    record = copy.copy(record)
    record["cell"] = None  # there is none to run again
    failures = record["failures"] = [copy.copy(failure) for failure in record["failures"]]
    findings = record["findings"] = [copy.copy(finding) for finding in record["findings"]]
    subjects: list[Failure | Finding] = [*failures, *findings]
    for failure in failures:
        failure["repro"] = None  # a script that is cut short is of no use
    for subject in subjects:
        subject["workarounds"] = [{**one, "cells": []} for one in subject["workarounds"]]
    yield record
    for failure in failures:
        failure["attempts"] = []
    yield record
    record["notices"] = record["notices"][:2]
    for subject in subjects:
        if others := len(subject["workarounds"][1:]):
            subject["workarounds"] = subject["workarounds"][:1]
            note = f"The whole report has {count(others, 'more workaround')}."
            subject["fix_note"] = f"{subject['fix_note'] or ''} {note}".strip()
    yield record
    record["notices"], record["failures"] = record["notices"][: not failures], failures[:1]
    record["findings"] = [] if failures else findings[:2]
    for failure in failures:
        failure["locations"], failure["diagnostics"] = failure["locations"][:1], []
    yield record
    for failure in failures[:1]:
        while len(failure["hints"]) > (0 if failure["workarounds"] else 1):
            longest = max(failure["hints"], key=len)
            failure["hints"] = [hint for hint in failure["hints"] if hint != longest]
            yield record
