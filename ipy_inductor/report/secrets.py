"""Find passwords and tokens: in code, in URLs, and in variables whose names say that they hold one."""

from __future__ import annotations

import itertools
import json
import re
import urllib.parse
from collections.abc import Iterable, Iterator, Sequence

from . import secrets_in_code
from .secret_names import is_credential, is_secret_name, is_surely_secret

MASK = "***"

# A shorter value is masked only where it is assigned, since it may well occur by chance elsewhere.
_MIN_LENGTH = 6

_MAX_LINE = 5000

# For text that is not Python, such as a shell's or a log. Inside JSON text,
# such as torch's trace, a double quote has a backslash before it.
_ASSIGNED = re.compile(
    r"""
    (?:\\?["'])? (?: \]? [ ]? ==? | (?P<mark>[:,]) ) [ ]? [rb]? (?P<quote>\\?["'])
    (?!(?P=quote)) (?P<quoted>.{1,4096}?) (?P=quote)
    | (?: = | (?P<space>[ ]) ) (?P<bare>[^\s"'\\&=][^\s"'\\&]{0,4096})
    """,
    re.VERBOSE,
)
# Spelt out in each case, which scans megabytes of trace several times faster than IGNORECASE.
_WORDS = ("pass", "secret", "credential", "token", "key", "pwd", "auth")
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

# What stands before the code in a line of a magic, a diff or torch's guards.
_BEFORE_CODE = re.compile(r"^\s*(?:%+\w+|[-+→])?\s*|: |; ")
# A sentence that names a variable in backticks and goes on to give its values. It may have been cut short.
_NAMED = re.compile(r"`([^`\n]{1,200})`([^`\n]*)")
_QUOTED = re.compile(r"""(?<= )b?(['"])(.+?)(?:\1|…$)""")


class Secrets:
    """Masks, wherever they appear, the secrets in `variables` and those that `texts` spell out.

    `sources` are those of the texts that are whole cells or files.
    """

    def __init__(
        self, variables: Sequence[tuple[str, str]], texts: Iterable[str] = (), sources: Iterable[str] = ()
    ) -> None:
        values = {value for name, value in variables if is_secret_name(name)}
        whole = set(sources)
        pieces: set[str] = set()
        for text in {*(value for _, value in variables), *texts, *whole}:
            values.update(secret for _, _, secret in _find(text))
            pieces.update(_pieces_of_code(text))
        self._spans: dict[str, list[tuple[int, int]]] = {}
        self._lines: dict[str, str] = {}
        for code in (*whole, *pieces):
            if (found := secrets_in_code.find(code, is_users=code in whole)) and found.values:
                self._spans[code] = found.spans
                values |= found.values | {code[start:end] for start, end in found.spans}
                self._lines |= _masked_lines(code, found.spans)
        lines = {line.strip() for value in values for line in value.split("\n")}
        spellings = {spelling for line in lines if _is_distinctive(line) for spelling in _spellings(line)}
        self._spellings = sorted(spellings, key=len, reverse=True)

    def mask(self, text: str) -> str:
        text = _masked(text, self._spans.get(text, ()))
        for line, masked in self._lines.items():
            text = text.replace(line, masked)
        text = _masked(text, [(start, end) for start, end, _ in _find(text)])
        for spelling in self._spellings:
            text = _without_last_part(text.replace(spelling, MASK), spelling)
        return text


def _without_last_part(text: str, secret: str) -> str:
    """A headline may have been cut in the middle of it."""
    start = text.rfind(secret[:_MIN_LENGTH]) if text.endswith("…") else -1
    return f"{text[:start]}{MASK}…" if start >= 0 and secret.startswith(text[start:-1]) else text


def _masked(text: str, spans: Iterable[tuple[int, int]]) -> str:
    parts, end = [], 0
    for start, stop in sorted(spans):
        if start >= end:
            parts += [text[end:start], MASK]
        end = max(end, stop)
    return "".join([*parts, text[end:]])


def _masked_lines(code: str, spans: list[tuple[int, int]]) -> dict[str, str]:
    """Tracebacks and locations quote lines, which must lose even a secret that is too short to look for."""
    pairs = zip(code.split("\n"), _masked(code, spans).split("\n"), strict=True)
    lines = {old.strip(): new.strip() for old, new in pairs if old != new and re.search("[\"']", old)}
    return {**lines, **{json.dumps(old)[1:-1]: json.dumps(new)[1:-1] for old, new in lines.items()}}


def _pieces_of_code(text: str) -> Iterator[str]:
    """What may be Python in the lines that have a string and the name of a secret."""
    end = 0
    for name in _NAME_END.finditer(text):
        if name.start() < end:
            continue
        start, end = text.rfind("\n", 0, name.start()) + 1, text.find("\n", name.end())
        end = len(text) if end < 0 else end
        if end - start <= _MAX_LINE and re.search("[\"']", line := text[start:end]):
            for before in itertools.islice(_BEFORE_CODE.finditer(line), 4):
                yield line[before.end() :].rstrip().removesuffix(",")


def _find(text: str) -> Iterator[tuple[int, int, str]]:
    """What to mask, from start to end, and the secret in that."""
    if "://" in text:
        for match in _USERINFO.finditer(text):
            if match[1]:
                # With no password, the name may be a token.
                name, _, password = match[1].partition(":")
                yield *match.span(1), password or (name if is_credential(name) else "")
        for match in _QUERY.finditer(text):
            if is_secret_name(match[1]) or _SIGNATURE.search(match[1]):
                yield *match.span(2), match[2]
    for named in _NAMED.finditer(text) if "`" in text else ():
        if is_surely_secret(named[1]):
            for quoted in _QUOTED.finditer(text, *named.span(2)):
                yield *quoted.span(2), quoted[2]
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
    if is_surely_secret(name):
        return True
    return (name.isupper() or name.endswith("token")) and is_credential(assigned[group])


def _is_distinctive(value: str) -> bool:
    return len(value) >= (8 if value.isdigit() else _MIN_LENGTH)


def _spellings(value: str) -> set[str]:
    # Torch's runnable script writes a single quote as a double one.
    plain = {value, value.replace("'", '"'), urllib.parse.unquote(value), urllib.parse.quote(value, safe="")}
    return {spelling for one in plain for spelling in (one, json.dumps(one)[1:-1], repr(one)[1:-1])}
