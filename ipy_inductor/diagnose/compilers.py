"""Parse what gcc, clang, MSVC, Triton and ptxas print. These never raise, whatever the text."""

from __future__ import annotations

import re
from pathlib import PureWindowsPath

from ipy_inductor import plain, user_code
from ipy_inductor.report.record import Diagnostic

_MAX_NOTES = 6
_MAX_LINE = 2000
_LOCATED = re.compile(
    r"(?P<file>(?:[A-Za-z]:)?[^\s:][^:]*):(?P<line>\d{1,9}):(?:(?P<column>\d{1,9}):)?(?P<rest>.*)"
)
_TOOL = re.compile(r"(?P<file>[\w./+\\-]+): (?P<rest>.*)")
_SEVERITY = re.compile(r" ?([^\s:\uff1a][^:\uff1a]{0,30}?)[ \xa0]?[:\uff1a] ?(.*)")
# "file(line,column): error C2065: text". A linker's or the driver's has no line, and a note has no code.
_MSVC = re.compile(
    r"(?P<file>(?:[A-Za-z]:)?[^\s:][^:]*?)(?:\((?P<line>\d{1,9})(?:,(?P<column>\d{1,9}))?\) ?| ): "
    r"(?:(?P<word>[^:]{0,40}?) (?P<code>(?:C|D|LNK)\d{4}) ?: )?(?P<rest>.*)"
)
_MSVC_WARNINGS = ("C4", "C5", "D9", "LNK4")
_PTXAS = re.compile(
    r"ptxas (?:(?P<file>[^,]+), line (?P<line>\d{1,9}); )?(?P<severity>error|fatal|warning) *: (?P<message>.*)"
)
_MLIR = re.compile(r'loc\("(?P<file>[^"]+)":(?P<line>\d{1,9}):(?P<column>\d{1,9})\): error: (?P<message>.*)')
_TRITON = re.compile(r"^at (\d{1,9}):(\d{1,9}):\n?", re.MULTILINE)
# gcc translates its severities. These are stems for its common catalogues; `parse_cpp` has a rule for the rest.
_ERRORS = ("err", "fehler", "ошибка", "错误", "錯誤", "エラー")
_NOTES = ("not", "anm", "opmerking", "замечание", "附注", "附註", "備考")
_WARNING_FLAG = re.compile(r"\[-W(?!error)[\w+=#-]+\]$")
_LINKER = re.compile(r"undefined reference|cannot find -l|symbol\(s\) not found|library not found")


def parse_cpp(output: str) -> tuple[list[Diagnostic], int]:
    """Errors, then the warnings in the generated file; and a count of the warnings in headers."""
    errors: list[Diagnostic] = []
    warnings: list[Diagnostic] = []
    unclear: list[Diagnostic] = []
    folded = 0
    current: Diagnostic | None = None
    context: list[str] = []  # "required from here": gcc prints these before the error
    for line in plain.clean(output).split("\n"):
        line = _as_gcc(line[:_MAX_LINE].rstrip())
        match = _LOCATED.fullmatch(line) or _TOOL.fullmatch(line)
        if not match or re.search(r"\s(/|[A-Z]:\\)", match["file"]):  # "In file included from /usr/..."
            continue
        place = match.groupdict()
        severity, message = _severity(match["rest"], located="line" in place)
        if severity is None:
            if user_code.generated_key(match["file"]) and "line" in place:
                context.append(line)
        elif severity == "note":
            if current and (len(current["notes"]) < _MAX_NOTES or user_code.generated_key(match["file"])):
                current["notes"].append(line)
        else:
            current = _diagnostic(severity, match["file"], place.get("line"), place.get("column"), message)
            current["notes"], context = context[-_MAX_NOTES:], []
            if severity == "error":
                errors.append(current)
            elif severity == "unclear":
                unclear.append(current)
            elif user_code.generated_key(match["file"]):
                warnings.append(current)
            else:
                folded += 1
    if errors:
        return errors + warnings, folded + len(unclear)
    # The build did fail, and nearly every warning names the flag that enabled it.
    for diagnostic in unclear:
        diagnostic["severity"] = "error"
    return unclear + warnings, folded


def generated_place(diagnostic: Diagnostic) -> tuple[str, int] | None:
    """Where it points in generated code. An error inside a header's template says so in a note."""
    if diagnostic["line"] and user_code.generated_key(diagnostic["file"]):
        return diagnostic["file"], diagnostic["line"]
    for match in filter(None, map(_LOCATED.fullmatch, diagnostic["notes"])):
        if user_code.generated_key(match["file"]):
            return match["file"], int(match["line"])
    return None


def parse_triton(message: str) -> tuple[Diagnostic, str] | None:
    """Triton's front end: the diagnostic, whose line counts from the `def`, and the excerpt up to that line."""
    head = _TRITON.search(message)
    if head is None:
        return None
    lines = message[head.end() :].split("\n")
    caret = next((index for index, line in enumerate(lines) if line.strip() == "^"), len(lines))
    text = "\n".join(lines[caret + 1 :]).strip()
    return _diagnostic("error", "", head[1], str(int(head[2]) + 1), text), "\n".join(lines[:caret])


def parse_backend(output: str) -> list[Diagnostic]:
    """What ptxas and Triton's MLIR passes print."""
    found = []
    for line in plain.clean(output).split("\n"):
        if match := _PTXAS.match(line[:_MAX_LINE].strip()) or _MLIR.search(line[:_MAX_LINE]):
            fields = match.groupdict()
            severity = "warning" if fields.get("severity") == "warning" else "error"
            diagnostic = _diagnostic(
                severity, match["file"] or "ptxas", match["line"], fields.get("column"), match["message"]
            )
            if diagnostic not in found:
                found.append(diagnostic)
    return sorted(found, key=lambda diagnostic: diagnostic["severity"] != "error")


def _as_gcc(line: str) -> str:
    """One of MSVC's lines in gcc's form; any other as it is."""
    match = _MSVC.fullmatch(line)
    if match is None or not (match["line"] or match["code"]):
        return line
    if not match["code"]:
        rest = match["rest"]
    else:  # the word may be translated, and the code is not; /WX makes an error of a warning
        is_warning = match["code"].startswith(_MSVC_WARNINGS) and "error" not in match["word"]
        rest = f"{'warning' if is_warning else 'error'}: {match['rest']} [{match['code']}]"
    if not match["line"]:
        return f"{PureWindowsPath(match['file']).name.replace(' ', '_')}: {rest}"
    return f"{':'.join(filter(None, match.group('file', 'line', 'column')))}: {rest}"


def _severity(rest: str, *, located: bool) -> tuple[str | None, str]:
    if _LINKER.search(rest):
        return "error", rest.strip()
    match = _SEVERITY.fullmatch(rest)
    if match is None or rest.startswith("  "):
        return None, rest
    word, message = match[1].lower(), match[2]
    if any(stem in word for stem in _ERRORS):
        return "error", message
    if word.startswith(_NOTES):
        return "note", message
    if word == "warning" or _WARNING_FLAG.search(message):
        return "warning", message
    return ("unclear" if located else None), message


def _diagnostic(severity: str, file: str, line: str | None, column: str | None, message: str) -> Diagnostic:
    return Diagnostic(
        severity=severity,
        file=file,
        line=int(line) if line else None,
        column=int(column) if column else None,
        message=message.strip(),
        notes=[],
        artifact=None,
        artifact_line=None,
    )
