"""Take home folders, and so the user's name, out of what is shared."""

from __future__ import annotations

import hashlib
import os
import re
from collections.abc import Callable

from .record import Record
from .strings import encodable, map_strings

_NAME = r"\w(?:[\w.@-]*\w)?"
# A path starts after a non-word, after a compiler's -I or -L, or after an escaped line break in JSON text.
_START = r"(?:(?<![\w.~])|(?<=-[IL])|(?<=\\[nt]))"
_HOMES = rf"/(?:home|Users)/{_NAME}|/root(?![\w-])|[A-Za-z]:[\\/]+Users[\\/]+{_NAME}"
_CACHE_FOLDER = re.compile(rf"(?<=[\\/]torchinductor_){_NAME}")
_PAYLOAD_HASH = re.compile(r'(?<="has_payload": ")[0-9a-f]{32}')


def redact(record: Record) -> Record:
    """Copy `record` with every home folder written as `~`."""
    change = redactor()
    rest = record.copy()
    rest["trace"] = []
    redacted = map_strings(rest, change)
    redacted["trace"] = [_redact_entry(entry, change) for entry in record["trace"]]
    return redacted


def redactor() -> Callable[[str], str]:
    """The function that redacts one text, for the present user."""
    parts = [part for part in re.split(r"[\\/]", os.path.expanduser("~")) if part]
    homes = _HOMES
    if parts and parts != ["~"]:
        root = "" if parts[0].endswith(":") else "/"
        # First, because the user's own home may have spaces in it or lie deeper than the usual ones.
        homes = root + r"[\\/]+".join(map(re.escape, parts)) + r"(?![\w-]|\.\w)|" + homes
    pattern = re.compile(f"{_START}(?:{homes})")
    clues = {"/home/", "Users", "/root", *parts[-1:]}

    def change(text: str) -> str:
        # Looking for substrings first is many times faster than the pattern on megabytes of code.
        if any(clue in text for clue in clues):
            text = pattern.sub("~", text)
        return _CACHE_FOLDER.sub("user", text) if "torchinductor_" in text else text

    return change


def _redact_entry(entry: str, change: Callable[[str], str]) -> str:
    """Redact a trace entry and renew the payload's checksum, which tlparse verifies."""
    redacted = encodable(change(entry))
    if redacted == entry:
        return entry
    head, separator, indented = redacted.partition("\n\t")
    digest = hashlib.md5(indented.replace("\n\t", "\n").encode(), usedforsecurity=False).hexdigest()
    return _PAYLOAD_HASH.sub(digest, head) + separator + indented
