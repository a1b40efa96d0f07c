"""Make text short enough by leaving out whole sentences and clauses, never by cutting a word."""

from __future__ import annotations

import re

from ipy_inductor import plain

_ABBREVIATIONS = ("e.g", "i.e", "vs", "etc")
_TOKEN = re.compile(r"[][(){}`]|[.!?](?= |$)|[,;:](?= )")
_MIN_WORDS = 3


def flat(text: str) -> str:
    return " ".join(plain.clean(text).split())


def first_sentence(text: str) -> str:
    """Of the first line, or of the first two if the first only introduces the second. It has no full stop."""
    line, _, rest = text.strip().partition("\n")
    if line.rstrip().endswith(":"):
        line += " " + rest.strip().partition("\n")[0].removeprefix("- ")
    line = flat(line)
    end = next((end for end in _ends(line) if line[end] in ".!?"), len(line))
    return line[:end].rstrip(":. ")


def within(text: str, limit: int) -> str:
    """As many of its sentences as fit, or else of its clauses; "" if not even the first does."""
    text = flat(text)
    if len(text) <= limit:
        return text
    ends = _ends(text[: limit + 2])
    ends = [end for end in ends if end <= limit and len(text[:end].split()) >= _MIN_WORDS]
    stops = [end for end in ends if text[end] in ".!?"]
    return text[: max(stops or ends, default=0)].rstrip()


def _ends(text: str) -> list[int]:
    """Where a sentence or a clause ends, outside brackets and code."""
    found, depth, in_code = [], 0, False
    for match in _TOKEN.finditer(text):
        token, at = match[0], match.start()
        if token == "`":
            in_code = not in_code
        elif in_code:
            continue
        elif token in "([{":
            if depth == 0 and token == "(" and text[at - 1 : at] == " ":
                found.append(at - 1)
            depth += 1
        elif token in ")]}":
            depth = max(depth - 1, 0)
        elif depth == 0 and not text.endswith((*_ABBREVIATIONS, "."), 0, at):
            found.append(at)
    return found
