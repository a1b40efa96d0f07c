"""Graph breaks and recompiles, from the text that Dynamo traces for them."""

from __future__ import annotations

import contextlib
import json
import re

from ipy_inductor import user_code
from ipy_inductor.report.record import Location, Remark

from .evidence import Origin
from .locations import Sources
from .stacks import parse_traceback

_TITLE = re.compile(r"^(?:[\w.]+: |Graph Break Reason: )?(.+)\n\s+Explanation: (.*)", re.MULTILINE)
_BREAK_PLACE = re.compile(r"Graph break in user code at (.*):(\d{1,9})")
_GUARD_PLACE = re.compile(r"  # (\S+):(\d{1,9}) in (\S+)")
_MAX_REASON = 200


def graph_break(text: str, sources: Sources) -> Remark:
    detail = text.partition("\nTraceback (most recent call last):")[0].strip()
    title = _TITLE.search(text)
    reason = f"{title[1].strip()}: {title[2]}" if title else detail.partition("\n")[0]
    stack = parse_traceback(detail)
    if not stack and (place := _BREAK_PLACE.match(text)):
        stack = [(place[1], int(place[2]), "")]
    return Remark(
        reason=reason[:_MAX_REASON],
        detail=detail,
        location=sources.best(Origin(tuple(stack), None, "", False)),
    )


def recompile(text: str, sources: Sources) -> Remark:
    """With several compiled versions, each has a failed guard; the latest version's comes first."""
    reasons = [text]
    with contextlib.suppress(ValueError, RecursionError):
        if isinstance(listed := json.loads(text), list) and listed:
            reasons = [str(reason) for reason in listed]
    guard = re.sub(r"^\d+/\d+: ", "", reasons[0].partition("\n")[0].partition("  # ")[0]).strip()
    return Remark(
        reason=guard[:_MAX_REASON], detail="\n".join(reasons), location=_guard_location(reasons[0], sources)
    )


def _guard_location(reason: str, sources: Sources) -> Location | None:
    stack = parse_traceback(reason)
    if not stack:  # the comment on a guard shortens the path from the left
        for end, line, function in _GUARD_PLACE.findall(reason)[:1]:
            stack = [(path, int(line), function) for path in user_code.user_files() if path.endswith(end)][:1]
    return sources.best(Origin(tuple(stack), None, "", False))
