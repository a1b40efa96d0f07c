"""The one sentence that names the cause."""

from __future__ import annotations

import ast
import re

from ipy_inductor import plain, user_code
from ipy_inductor.report.record import Diagnostic, Stage

from .evidence import Evidence, Raised

MAX_LENGTH = 200
_FAILED: dict[Stage, str] = {
    "trace": "Tracing failed",
    "aot": "AOTAutograd failed",
    "pass": "A graph pass failed",
    "lowering": "Lowering failed",
    "codegen": "Code generation failed",
    "build": "Build failed",
    "run": "Compiled code failed",
}
DURING: dict[Stage, str] = {
    "trace": "tracing",
    "aot": "AOTAutograd",
    "pass": "a graph pass",
    "lowering": "lowering",
    "codegen": "code generation",
    "build": "the build",
    "run": "a run of the compiled code",
}
_FAKE_CALL = re.compile(r"call_\w+ (.*?)\(\*\(.*: got (\w+)\((['\"])(.*)\3\)", re.DOTALL)
_EXPLAINED = re.compile(r"\A(.+)\n\s+Explanation: (.*)")
_NATIVE_PLACE = re.compile(r"(?:kernel, )?\S+\.(?:cpp|py):\d+[,:] ")
_ABORT_MESSAGE = re.compile(
    r"what\(\): +(.+)|Assertion [`'](.+)[`'] failed|^(?:free|malloc|double free|corrupted).*", re.MULTILINE
)


def headline(evidence: Evidence, stage: Stage, subject: str | None, errors: list[Diagnostic]) -> str:
    """`subject` is the operator or the kernel."""
    about = f" for {subject}" if subject else ""
    if evidence.headline:
        return shorten(evidence.headline)
    if evidence.kind == "interrupt":
        return shorten(f"Interrupted during {DURING[stage]}{about}")
    if evidence.kind == "timeout":
        return shorten(f"Timed out after {evidence.timeout or 0:g} s during {DURING[stage]}{about}")
    if evidence.kind == "crash":
        said = abort_message(evidence.stderr)
        where = f"in {subject}" if subject and stage == "run" else f"during {DURING[stage]}{about}"
        how = evidence.death or "the worker died"
        return shorten(f"{how[0].upper()}{how[1:]} {where}{f': {said}' if said else ''}")
    root = evidence.root()
    cause = plain.straight_quotes(errors[0]["message"]) if errors else cause_of(root)
    if said := abort_message(evidence.stderr) if stage == "run" else None:
        cause = f"{said} ({cause})"
    kind = root.type
    if call := _FAKE_CALL.search(root.message):  # Dynamo's text for an operator that rejects its arguments
        name = re.search(r"(?:function|method) '?([\w.]+)", call[1])
        about, kind, cause = f" for {name[1] if name else call[1]}", call[2], call[4].replace("\\n", " ")
    if kind == "IsolationError":
        return shorten(f"{kind}: {cause}")
    return shorten(f"{_FAILED[stage]}{about[:70]}: {kind}{': ' if cause else ''}{cause}")


def cause_of(raised: Raised) -> str:
    message = plain.clean(raised.message).strip()
    if explained := _EXPLAINED.match(message):
        return f"{explained[1].rstrip('.')}. {explained[2]}"
    if raised.type.endswith("CompileError"):
        message = message.partition("\nOutput:\n")[2].strip() or message
    text = _NATIVE_PLACE.sub("", message.partition("\n")[0]).partition(" (unhinted")[0]
    # Many asserts have no message, or only the value that they did not expect.
    if raised.type == "AssertionError" and len(text.split()) < 3 and (statement := _statement(raised)):
        return f"{statement} ({text})" if text else statement
    return text or _statement(raised)


def abort_message(stderr: str) -> str | None:
    """What the C++ runtime, the allocator or a GPU's assert printed."""
    match = _ABORT_MESSAGE.search(stderr)
    return _NATIVE_PLACE.sub("", match[1] or match[2] or match[0]).strip() if match else None


def shorten(text: str) -> str:
    return plain.one_line(text[: 10 * MAX_LENGTH], MAX_LENGTH)


def _statement(raised: Raised) -> str:
    """The source of the statement that raised, however many lines it takes."""
    if not raised.steps:
        return ""
    file, line, _, _ = raised.steps[-1]
    lines = user_code.compiled_lines(file)
    for start in range(line, max(0, line - 4), -1):
        for end in range(line, line + 12):
            try:
                statement = ast.parse("\n".join(lines[start - 1 : end]).strip()).body[0]
            except (SyntaxError, ValueError, IndexError):
                continue
            if isinstance(statement, ast.Assert):
                return f"assert {ast.unparse(statement.test)}"
            if isinstance(statement, ast.Raise):
                guard = lines[start - 2].strip() if start > 1 else ""
                return (
                    guard.rstrip(":")
                    if guard.startswith("if ") and guard.endswith(":")
                    else ast.unparse(statement)
                )
    return "".join(lines[line - 1 : line]).strip()
