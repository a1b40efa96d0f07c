"""Tie a failed build's diagnostics to the generated code, and through it to the user's lines."""

from __future__ import annotations

import dataclasses
import re

from ipy_inductor import user_code
from ipy_inductor.report.record import Artifact, Diagnostic, artifacts_of

from . import compilers, generated
from .evidence import Evidence, Origin, Place, Suspect

_MAX_DIAGNOSTICS = 100
_KERNEL_NAME = re.compile(r"^Name=(\w+)", re.MULTILINE)
_PTX_LOCATION = re.compile(r"\s*\.loc\s+(\d+)\s+(\d+)")


@dataclasses.dataclass
class Build:
    diagnostics: list[Diagnostic] = dataclasses.field(default_factory=list)
    folded: int = 0
    kernel: Artifact | None = None
    suspects: list[Suspect] = dataclasses.field(default_factory=list)


def examine(evidence: Evidence, message: str) -> Build:
    """`message` is the root's whole text: a compiler's one error may stand amid thousands of warnings."""
    build = Build()
    root = evidence.root()
    if root.type.endswith("CompileError"):
        build.diagnostics, build.folded = compilers.parse_cpp(message.partition("\nOutput:\n")[2] or message)
        del build.diagnostics[_MAX_DIAGNOSTICS:]
        for diagnostic in build.diagnostics:
            if place := compilers.generated_place(diagnostic):
                _mark(diagnostic, generated.kernel_of_file(place[0], evidence.graph), place[1])
    else:
        build.diagnostics = _triton_front_end(evidence) or _triton_back_end(evidence)
    artifacts = artifacts_of(evidence.graph)
    for diagnostic in build.diagnostics:
        artifact, line = artifacts.get(diagnostic["artifact"] or ""), diagnostic["artifact_line"]
        if artifact and line and artifact["language"] == "ptx":
            line = _source_line(artifact, line)
            artifact = artifacts.get(artifact["name"].removesuffix(".ptx"))
        if artifact and diagnostic["severity"] == "error":
            build.kernel = build.kernel or artifact
            build.suspects += suspects_at(evidence, artifact, line)
    build.kernel = build.kernel or _named_kernel(evidence)
    if build.kernel and not build.suspects:
        build.suspects = suspects_at(evidence, build.kernel, None)
    return build


def suspects_at(evidence: Evidence, kernel: Artifact, line: int | None) -> list[Suspect]:
    """The node behind a line. Failing that, as guesses, those of the nearest lines or of the whole kernel."""
    origins = generated.origins_by_line(kernel, evidence.lines)
    if line in origins:
        return [Suspect(*origins[line], guess=False)]
    if line and (place := _in_users_kernel(kernel, line)):
        return [Suspect(None, Origin((place,), None, "", guess=False), guess=False)]
    order = sorted(origins, key=lambda number: abs(number - line) if line else number)
    only_one = len({origin.stack for _, origin in origins.values()}) == 1
    return [Suspect(*pair, guess=not only_one) for pair in dict.fromkeys(origins[number] for number in order)]


def _in_users_kernel(kernel: Artifact, line: int) -> Place | None:
    """Inductor copies a `@triton.jit` function's text, so the same lines are in the user's cell or file."""
    lines = [text.strip() for text in kernel["text"].split("\n")[:line]]
    start = next((index for index in range(len(lines) - 1, -1, -1) if lines[index].startswith("def ")), None)
    if kernel["language"] != "triton" or start is None:
        return None
    wanted = lines[start:]
    for path in user_code.user_files()[::-1]:
        theirs = [text.strip() for text in user_code.compiled_lines(path)]
        for index, text in enumerate(theirs):
            if text == wanted[0] and theirs[index : index + len(wanted)] == wanted:
                return path, index + len(wanted), wanted[0][4:].partition("(")[0]
    return None


def _triton_front_end(evidence: Evidence) -> list[Diagnostic]:
    """Each called function raises its own CompilationError; the innermost has the message."""
    messages = [raised.message for raised in evidence.chain if raised.type != "SubprocException"]
    parsed = [pair for pair in map(compilers.parse_triton, messages) if pair]
    last = evidence.chain[-1]
    cause = next(
        (one["message"] for one, _ in parsed[::-1] if one["message"]), f"{last.type}: {last.message}"
    )
    found: list[Diagnostic] = []
    for diagnostic, excerpt in parsed[::-1]:
        diagnostic["message"] = diagnostic["message"] or cause
        for kernel in _triton_kernels(evidence):
            if excerpt.strip() and (position := kernel["text"].find(excerpt)) >= 0:
                diagnostic["file"] = kernel["name"]
                _mark(diagnostic, kernel, kernel["text"].count("\n", 0, position + len(excerpt)) + 1)
                break
        if diagnostic not in found:
            found.append(diagnostic)
    return sorted(found, key=lambda diagnostic: diagnostic["artifact"] is None)


def _triton_back_end(evidence: Evidence) -> list[Diagnostic]:
    found = compilers.parse_backend("\n".join([evidence.root().message, evidence.stderr]))
    kernel = _named_kernel(evidence)
    ptx = artifacts_of(evidence.graph).get(f"{kernel['name']}.ptx") if kernel else None
    for diagnostic in found:
        is_ptx = diagnostic["file"].endswith(".ptx")
        _mark(
            diagnostic,
            ptx if is_ptx else generated.kernel_of_file(diagnostic["file"], evidence.graph),
            diagnostic["line"],
        )
    return found


def _triton_kernels(evidence: Evidence) -> list[Artifact]:
    """The one that is known to have failed first."""
    kernels = [one for one in artifacts_of(evidence.graph).values() if one["language"] == "triton"]
    named = _named_kernel(evidence)
    return sorted(kernels, key=lambda kernel: kernel is not named)


def _named_kernel(evidence: Evidence) -> Artifact | None:
    """Inductor's pool names the kernel. Without the pool, the wrapper stopped at its definition."""
    artifacts = artifacts_of(evidence.graph)
    names = [name for raised in evidence.chain for name in _KERNEL_NAME.findall(raised.message)]
    steps = (step for raised in evidence.chain for step in raised.steps)
    for step in steps:
        if step.function == "<module>" and user_code.generated_key(step.file):
            names += [
                line.partition(" = ")[0]
                for line in user_code.compiled_lines(step.file)[step.line - 1 : step.line]
            ]
    kernels = [one for one in artifacts.values() if one["role"] == "kernel"]
    named = [kernel for name in names for kernel in kernels if kernel["name"] in (name, f"{name}_0")]
    return named[0] if named else None


def _source_line(ptx: Artifact, line: int) -> int | None:
    """By the last `.loc` directive before it; file 1 is the kernel's own."""
    matches = filter(None, map(_PTX_LOCATION.match, ptx["text"].split("\n")[:line][::-1]))
    return next((int(match[2]) for match in matches if match[1] == "1"), None)


def _mark(diagnostic: Diagnostic, artifact: Artifact | None, line: int | None) -> None:
    if artifact and line and line <= artifact["text"].count("\n") + 1:
        diagnostic["artifact"], diagnostic["artifact_line"] = artifact["name"], line
