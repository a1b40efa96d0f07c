"""Take secrets, home folders and the user's name out of what is shared."""

from __future__ import annotations

import contextlib
import functools
import getpass
import hashlib
import os
import re
from collections.abc import Callable, Iterator
from typing import Any, Literal, get_args, get_origin, get_type_hints, is_typeddict

from .record import Failure, Finding, Record
from .secret_names import is_secret_name
from .secrets import MASK, Secrets
from .strings import encodable, map_strings, strings_in

_NAME = r"\w(?:[\w.@-]*\w)?"
# A path starts after a non-word, after a compiler's -I or -L, or after an escaped line break in JSON text.
_START = r"(?:(?<![\w.~])|(?<=-[IL])|(?<=\\[nt]))"
_HOMES = rf"/(?:home|Users)/{_NAME}|/root(?![\w-])|[A-Za-z]:[\\/]+Users[\\/]+{_NAME}"
_CACHE_FOLDER = re.compile(rf"(?<=[\\/]torchinductor_){_NAME}")
_PAYLOAD_HASH = re.compile(r'(?<="has_payload": ")[0-9a-f]{32}')


def redact(record: Record) -> Record:
    """Copy `record` with every secret written as `***`, and every home folder as `~`."""
    variables = record["environment"]["variables"]
    # The record's own variables too, for a report from another process.
    secrets = Secrets([*os.environ.items(), *variables.items()], strings_in(record), _code_in(record))
    hide_homes, fixed = redactor(), _fixed_words(Record)

    def change(text: str) -> str:
        # A password may be "lowering", and the report must still open.
        return text if text in fixed else hide_homes(secrets.mask(text))

    rest = record.copy()
    rest["trace"] = []
    redacted = map_strings(rest, change)
    redacted["trace"] = [_redact_entry(entry, change) for entry in record["trace"]]
    redacted["environment"]["variables"].update({name: MASK for name in variables if is_secret_name(name)})
    return redacted


def _code_in(record: Record) -> Iterator[str]:
    yield from (*record["sources"].values(), *record["needed_sources"].values())
    yield from (failure["repro"] or "" for failure in record["failures"])
    subjects: list[Failure | Finding] = [*record["failures"], *record["findings"]]
    for workaround in (one for subject in subjects for one in subject["workarounds"]):
        yield from (workaround["code"], *workaround["cells"])


def redactor() -> Callable[[str], str]:
    """The function that takes home folders and the present user's name out of one text."""
    home = os.path.expanduser("~")
    homes, clues = _HOMES, {"/home/", "Users", "/root"}
    # Through a symbolic link a home has two paths. They come first, the longer one foremost, because they may
    # have spaces in them or lie deeper than the usual ones.
    for path in sorted({home, os.path.realpath(home)} if home != "~" else (), key=len):
        if parts := [part for part in re.split(r"[\\/]", path) if part]:
            root = "" if parts[0].endswith(":") else "/"
            homes = root + r"[\\/]+".join(map(re.escape, parts)) + r"(?![\w-]|\.\w)|" + homes
            clues.add(parts[-1])
    pattern = re.compile(f"{_START}(?:{homes})")
    user = "root"
    with contextlib.suppress(OSError, KeyError):  # a container's user may have no name
        user = getpass.getuser()
    # Such as /scratch/NAME, where a cache or a project is often linked from the home.
    own_folder = re.compile(rf"{_START}((?:/[\w.-]+){{1,3}}/){re.escape(user)}(?![\w-]|\.\w)")

    def change(text: str) -> str:
        # Looking for substrings first is many times faster than the pattern on megabytes of code.
        if any(clue in text for clue in clues):
            text = pattern.sub("~", text)
        if user != "root" and f"/{user}" in text:
            text = own_folder.sub(r"\1user", text)
        return _CACHE_FOLDER.sub("user", text) if "torchinductor_" in text else text

    return change


@functools.cache
def _fixed_words(hint: Any) -> frozenset[str]:
    """The keys and the enumerated values of the record."""
    if get_origin(hint) is Literal:
        return frozenset(get_args(hint))
    fields = get_type_hints(hint) if is_typeddict(hint) else {}
    return frozenset(fields).union(*map(_fixed_words, fields.values() or get_args(hint)))


def _redact_entry(entry: str, change: Callable[[str], str]) -> str:
    """Redact a trace entry and renew the payload's checksum, which tlparse verifies."""
    redacted = encodable(change(entry))
    if redacted == entry:
        return entry
    head, separator, indented = redacted.partition("\n\t")
    digest = hashlib.md5(indented.replace("\n\t", "\n").encode(), usedforsecurity=False).hexdigest()
    return _PAYLOAD_HASH.sub(digest, head) + separator + indented
