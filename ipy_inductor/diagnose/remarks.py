"""Graph breaks and recompiles one by one, from the text that Dynamo traces for them."""

from __future__ import annotations

import re

from ipy_inductor import user_code
from ipy_inductor.report.record import Remark

from .evidence import Origin, Place
from .findings import guards
from .locations import Sources
from .stacks import parse_traceback

_TITLE = re.compile(
    r"^(?:[\w.]+: |Graph Break Reason: )?(.+)\n(?:  Higher Order Operator: .*\n)?\s+Explanation: (.*)",
    re.MULTILINE,
)
_BREAK_PLACE = re.compile(r"Graph break in user code at (.*):(\d{1,9})")
_PREFACE = re.compile(
    r"\AGraph break in user code at .*\nGraph Break Reason: (?:Encountered graph break .*\n+(?=.))?"
)
_GUARD_PLACE = re.compile(r"  # (\S+):(\d{1,9}) in (\S+)")
_MAX_REASON = 200


def graph_break(text: str, sources: Sources) -> Remark:
    location = sources.best(Origin(tuple(break_stack(text)), None, "", False))
    return Remark(reason=break_reason(text)[:_MAX_REASON], detail=break_detail(text), location=location)


def break_detail(text: str) -> str:
    """Without the traceback through Dynamo."""
    return text.partition("\nTraceback (most recent call last):")[0].strip()


def break_title(text: str) -> str:
    title = _TITLE.search(text)
    return title[1].strip() if title else break_message(text).partition("\n")[0]


def break_message(text: str) -> str:
    """As the exception would have it: from the title on, without the stack."""
    title = _TITLE.search(text)
    message = text[title.start(1) :] if title else _PREFACE.sub("", text)
    return break_detail(message).partition("\nUser code traceback:")[0]


def break_reason(text: str) -> str:
    title = _TITLE.search(text)
    return f"{break_title(text)}: {title[2]}" if title else break_title(text)


def break_stack(text: str) -> list[Place]:
    detail = break_detail(text)
    stack = parse_traceback(detail.rpartition("User code traceback:")[2])
    if not stack and (place := _BREAK_PLACE.match(text)):
        return [(place[1], int(place[2]), "")]
    return stack


def recompile(reasons: list[str], sources: Sources) -> Remark:
    location = sources.best(Origin(tuple(guard_stack(reasons[0])), None, "", False))
    return Remark(
        reason=guards.code_of(reasons[0])[:_MAX_REASON], detail="\n".join(reasons), location=location
    )


def guard_stack(reason: str) -> list[Place]:
    if stack := parse_traceback(reason):
        return stack
    # A range of sizes has a comment for each end; that for the lower one is usually only the first use.
    for end, line, function in _GUARD_PLACE.findall(reason)[-1:]:
        # The comment shortens the path from the left.
        return [(path, int(line), function) for path in user_code.user_files() if path.endswith(end)][:1]
    return []
