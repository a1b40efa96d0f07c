"""Find passwords and tokens: in URLs, and in variables whose names say that they hold one."""

from __future__ import annotations

import json
import re
import urllib.parse
from collections.abc import Iterable, Iterator, Sequence

MASK = "***"

# A shorter value is masked only where it is assigned, since it may well occur by chance elsewhere.
_MIN_LENGTH = 6

_STRONG = r"password|passwd|passphrase|secret|credential|(?:api|access|auth|private)_?(?:key|token)"
_STRONG_NAME = re.compile(_STRONG, re.IGNORECASE)
_SECRET_NAME = re.compile(rf"(?:{_STRONG}|token|key)s?(?![a-z])|_(?:pass|pwd|auth)$", re.IGNORECASE)
_CREDENTIAL = re.compile(r"(?=.*\d)(?=.*[A-Za-z])[\w.+/=-]{12,}")

# Inside JSON text, such as torch's trace, a double quote has a backslash before it.
_ASSIGNED = re.compile(
    r"""
    (?:\\?["'])? (?: \]? [ ]? = | (?P<mark>[:,]) ) [ ]? [rb]? (?P<quote>\\?["']) (?P<quoted>.{1,4096}?) (?P=quote)
    | (?: = | (?P<space>[ ]) ) (?P<bare>[^\s"'\\&=][^\s"'\\&]{0,4096})
    """,
    re.VERBOSE,
)
# Spelt out in each case, which scans megabytes of trace several times faster than IGNORECASE.
_WORDS = ("pass", "secret", "credential", "token", "key", "_pwd", "_auth")
_CASES = (case(word) for word in _WORDS for case in (str.lower, str.title, str.upper))
_NAME_END = re.compile(rf"(?:{'|'.join(_CASES)})\w{{0,64}}")
_NAME_START = re.compile(r"\w{0,64}$")
_ENVIRONMENT = re.compile(
    r"(?:environ(?:\[|\.setdefault\()\\?[\"']|putenv\([\"']|\b(?:env|set_env|export) )$"
)

# A password may hold "@" or "/" unescaped. Digits and a slash after the colon are a port.
_USERINFO = re.compile(r"://([^\s/:@\"'\\]{0,256}(?::(?!\d+/)(?:(?!://)[^\s\"']){0,512})?)@")
_QUERY = re.compile(r"[?&;]([\w-]{1,64})=([^\s&#\"'\\]{1,4096})")
_SIGNATURE = re.compile(r"^(?:sig|auth|pass|pwd)$|signature$", re.IGNORECASE)


def is_secret_name(name: str) -> bool:
    return _SECRET_NAME.search(name) is not None


class Secrets:
    """Masks, wherever they appear, the secrets in `variables` and those that `texts` spell out."""

    def __init__(self, variables: Sequence[tuple[str, str]], texts: Iterable[str] = ()) -> None:
        values = {value for name, value in variables if is_secret_name(name)}
        for text in {*(value for _, value in variables), *texts}:
            values.update(secret for _, _, secret in _find(text))
        lines = {line.strip() for value in values for line in value.split("\n")}
        spellings = {spelling for line in lines if _is_distinctive(line) for spelling in _spellings(line)}
        self._spellings = sorted(spellings, key=len, reverse=True)

    def mask(self, text: str) -> str:
        parts, end = [], 0
        for start, stop, _ in sorted(_find(text)):
            if start >= end:
                parts += [text[end:start], MASK]
            end = max(end, stop)
        text = "".join([*parts, text[end:]])
        for spelling in self._spellings:
            text = text.replace(spelling, MASK)
        return text


def _find(text: str) -> Iterator[tuple[int, int, str]]:
    """What to mask, from start to end, and the secret in that."""
    if "://" in text:
        for match in _USERINFO.finditer(text):
            if match[1]:
                # With no password, the name may be a token.
                name, _, password = match[1].partition(":")
                yield *match.span(1), password or (name if _CREDENTIAL.fullmatch(name) else "")
        for match in _QUERY.finditer(text):
            if is_secret_name(match[1]) or _SIGNATURE.search(match[1]):
                yield *match.span(2), match[2]
    for ending in _NAME_END.finditer(text):
        if assigned := _ASSIGNED.match(text, ending.end()):
            before = text[max(ending.start() - 100, 0) : ending.start()]
            lead = _NAME_START.sub("", before, count=1)
            group = "quoted" if assigned["quoted"] else "bare"
            if _holds_a_secret(lead, before[len(lead) :] + ending[0], assigned, group):
                yield *assigned.span(group), assigned[group]


def _holds_a_secret(lead: str, name: str, assigned: re.Match[str], group: str) -> bool:
    """`pad_token = "[PAD]"`, a cache's "key" and `password=password` are code that a reader needs."""
    if not is_secret_name(name):
        return False
    if _ENVIRONMENT.search(lead):
        return True
    if assigned["mark"] == "," or assigned["space"] or (group == "bare" and not name.isupper()):
        return False
    if _STRONG_NAME.search(name):
        return True
    return (name.isupper() or name.endswith("token")) and _CREDENTIAL.fullmatch(assigned[group]) is not None


def _is_distinctive(value: str) -> bool:
    return len(value) >= (8 if value.isdigit() else _MIN_LENGTH)


def _spellings(value: str) -> set[str]:
    # Torch's runnable script writes a single quote as a double one.
    plain = {value, value.replace("'", '"'), urllib.parse.unquote(value), urllib.parse.quote(value, safe="")}
    return {spelling for one in plain for spelling in (one, json.dumps(one)[1:-1], repr(one)[1:-1])}
