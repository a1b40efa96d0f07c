"""The one sentence that names the cause."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence

from ipy_inductor import plain
from ipy_inductor.report.record import Stage

from . import messages, sentences, syntax
from .evidence import Evidence, Raised, bound
from .rules.rule import Cause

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
_ABORT_MESSAGE = re.compile(
    r"what\(\): +(.+)|Assertion [`'](.+)[`'] failed|^(?:free|malloc|double free|corrupted).*", re.MULTILINE
)
_MAX_SUBJECT = 70


def headline(evidence: Evidence, cause: Cause, module: str | None) -> str:
    """The best wording that fits whole or, failing that, without its last clauses. `module` is a path in the model."""
    wordings = [evidence.headline] if evidence.headline else cause.headlines
    plain_wordings = list(_by_stage(evidence, cause.detail))
    if evidence.kind != "exception" and not evidence.headline:
        wordings = []
    if evidence.kind == "exception" and cause.detail:
        room = MAX_LENGTH - len(cause.detail) - 3
        start = (
            _fitting(wordings, room) or _fitting(plain_wordings[:1], room) or _fitting(plain_wordings, room)
        )
        text = f"{start} ({cause.detail})"
    else:
        text = _fitting(wordings) or _fitting(plain_wordings[:1]) or _fitting(plain_wordings)
    if module and not cause.detail and len(named := f"{text} (in {_label(evidence, module)})") <= MAX_LENGTH:
        return sentences.flat(named)
    return text


def reason_of_break(evidence: Evidence, cause: Cause, room: int) -> str:
    """What follows "Graph break: " in a finding."""
    detail = f" ({cause.detail})" if cause.detail else ""
    room -= len(detail)
    wordings = [*cause.headlines, cause_of(evidence.root())]
    start = sentences.within(_fitting(wordings), room) or _fitting(wordings, room)
    return f"{start}{detail}" if start else ""


def _label(evidence: Evidence, module: str) -> str:
    path = messages.module_path(module)
    return evidence.module_labels.get(module) or (
        f"the model's `{path}`" if path.startswith("[") else f"`{path}`"
    )


def _fitting(wordings: Sequence[str], room: int = MAX_LENGTH) -> str:
    flat = [sentences.flat(wording) for wording in wordings]
    whole = [text for text in flat if len(text) <= room and "…" not in text]
    # What follows a cut is unknown, so the text counts as too long and loses its last clause.
    cut = (sentences.within(text.partition("…")[0].ljust(room + 1, "…"), room) for text in flat)
    return next(filter(None, (*whole, *cut)), "")


def _by_stage(evidence: Evidence, detail: str) -> Iterator[str]:
    stage = evidence.stage or "trace"
    subject = evidence.subject if len(evidence.subject or "") <= _MAX_SUBJECT else None
    about = f" for {subject}" if subject else ""
    said = abort_message(evidence.stderr)
    if evidence.kind == "interrupt":
        start = f"Interrupted during {DURING[stage]}{about}"
    elif evidence.kind == "timeout":
        seconds = _seconds(evidence.seconds or evidence.timeout or 0)
        start = f"Timed out after {seconds} during {DURING[stage]}{about}"
        limit = f" (the limit is {evidence.timeout or 0:g} s for each stage"
        total = _seconds(evidence.total_seconds or 0)
        limit += f"; {total} in all)" if evidence.total_seconds and total != seconds else ")"
        yield f"{start}{f', {detail}' if detail else ''}{limit}"
    elif evidence.kind == "crash":
        how = evidence.death or "the worker died"
        where = f"in {subject}" if subject and stage == "run" else f"during {DURING[stage]}{about}"
        start = f"{how[0].upper()}{how[1:]} {where}"
        yield from [f"{start}: {said}"] if said else []
    else:
        root = evidence.root()
        cause = plain.straight_quotes(evidence.errors[0]["message"]) if evidence.errors else cause_of(root)
        cause = f"{said} ({cause})" if said and stage == "run" else cause
        failed = "Export failed" if stage == "trace" and evidence.is_export else _FAILED[stage]
        if (
            stage == "aot"
            and evidence.is_packaging
            and not evidence.passes_through("_functorch/aot_autograd.py")
        ):
            failed = "AOTInductor failed"
        start = root.type if root.type == "IsolationError" else f"{failed}{about}: {root.type}"
        yield f"{start}: {cause}" if cause else start
    yield start
    yield _FAILED[stage]


def _seconds(seconds: float) -> str:
    return f"{round(seconds, 1 if seconds < 2 else 0):g} s"


def cause_of(raised: Raised) -> str:
    """The exception's own first sentence."""
    message = plain.clean(bound(raised.message)).strip()
    if found := messages.parse_graph_break(message):
        return f"{found.type.rstrip('.')}: {sentences.first_sentence(messages.readable(found.explanation))}"
    if raised.type.endswith("CompileError"):
        message = message.partition("\nOutput:\n")[2].strip() or message
    text = sentences.first_sentence(messages.prose(message))
    # Many asserts have no message, or only the value that they did not expect.
    if raised.steps and (not text or (raised.type == "AssertionError" and len(text.split()) < 3)):
        check = syntax.failed_check(raised.steps[-1][:3])
        return f"{check} ({text})" if check and text else check or text
    return text


def abort_message(stderr: str) -> str | None:
    """What the C++ runtime, the allocator or a GPU's assert printed."""
    match = _ABORT_MESSAGE.search(bound(stderr))
    return messages.readable(match[1] or match[2] or match[0]).strip() if match else None


def shorten(text: str) -> str:
    return plain.one_line(text[: 10 * MAX_LENGTH], MAX_LENGTH)
