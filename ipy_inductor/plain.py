"""Make arbitrary text fit to show: no terminal codes, and no cut that is not announced."""

from __future__ import annotations

import re

from ipy_inductor.report.strings import encodable

_TERMINAL_CODES = re.compile(
    r"""
    \x1b\[ [0-?]* [ -/]* [@-~]              # colours and cursor movement
    | \x1b\] [^\x07\x1b\n]* (?:\x07|\x1b\\)  # titles and hyperlinks
    | \x1b[()][0-9A-Z]                      # character sets
    | [\x00-\x08\x0b-\x1f\x7f-\x9f]
    """,
    re.VERBOSE,
)


def clean(text: str) -> str:
    """Drop terminal codes and control characters. Line numbers stay as they are."""
    return text if text.isprintable() else encodable(_TERMINAL_CODES.sub("", text))


def straight_quotes(text: str) -> str:
    """gcc's depend on the locale."""
    return text.replace("\u2018", "'").replace("\u2019", "'")


def one_line(text: str, limit: int) -> str:
    return shorten(" ".join(clean(text).split()), limit)


def shorten(text: str, limit: int) -> str:
    return text if len(text) <= limit else text[: max(limit - 1, 0)] + "…"


def cut_middle(text: str, limit: int) -> str:
    """Keep about `limit` characters from both ends, where messages and tracebacks say the most."""
    if len(text) <= limit:
        return text
    head, tail = text[: limit // 2], text[len(text) - limit // 2 :]
    head, tail = head.rpartition("\n")[0] or head, tail.partition("\n")[2] or tail
    return f"{head}\n[… {len(text) - len(head) - len(tail):,} characters cut …]\n{tail}"


def first(items: list[str], limit: int, noun: str) -> list[str]:
    """At most `limit` items, and then one that counts the rest."""
    return items[:limit] + ([more(len(items) - limit, noun)] if len(items) > limit else [])


def more(number: int, noun: str) -> str:
    return f"… and {count(number, f'more {noun}')}"


def count(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def call_time(seconds: float) -> str:
    """To three digits, down to microseconds."""
    size, unit = next(
        ((size, unit) for size, unit in ((1, "s"), (1e-3, "ms")) if seconds >= size), (1e-6, "µs")
    )
    value = seconds / size
    return f"{value:,.{0 if value >= 100 else 1 if value >= 10 else 2}f} {unit}"
