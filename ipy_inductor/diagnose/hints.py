"""The advice under a headline: all of torch's own, then whose fault it is, then ours."""

from __future__ import annotations

from ipy_inductor import plain, user_code

from . import messages, sentences
from .evidence import Evidence
from .rules.rule import Cause

_MAX_HINT = 900
_MAX_TORCH_HINTS = 6
_MAX_LINKS = 3
_REMEDIES = (
    "`%inductor_fix` looks for a workaround, and `%inductor_minimize` makes a script for a bug report."
)
_FIX = "`%inductor_fix` looks for a change that makes this call compile, and tests it against eager."
_ALLOW_A_BREAK = "Without `fullgraph=True`, Dynamo runs in eager what it cannot trace."
_BROKEN_INVARIANTS = ("AssertionError", "KeyError", "IndexError", "AttributeError", "TypeError")


def hints_for(evidence: Evidence, cause: Cause | None, headline: str) -> list[str]:
    if evidence.hints:
        return evidence.hints
    theirs = [f"{label} {text}" for label, said in _from_torch(evidence, headline) if (text := _whole(said))]
    blame = _blame(evidence, cause)
    ours = [*filter(None, [blame]), *map(_whole, cause.hints if cause else ())]
    eager = evidence.eager
    if cause and cause.fixable and not (blame or evidence.is_export or (eager and eager.error)):
        ours.append(f"{_ALLOW_A_BREAK if evidence.graph_break() else ''} {_FIX}".strip())
    shown = " ".join(theirs)
    links = [link for link in _links(evidence) if link not in shown][:_MAX_LINKS]
    return [*dict.fromkeys(theirs), *ours, *(f"More from torch: {link}" for link in links)]


def _message(evidence: Evidence) -> str:
    """A compiler's output and Triton's excerpts have views of their own, and our own errors say no more."""
    root = evidence.root()
    return (
        "" if evidence.errors or evidence.kind != "exception" or "CompileError" in root.type else root.message
    )


def _links(evidence: Evidence) -> list[str]:
    """A graph break's link is in its own message, which may wrap another exception."""
    wrappers = [one.message for one in evidence.up_to_root()[:-1]] if evidence.graph_break() else []
    return list(
        dict.fromkeys(link for text in (*wrappers, _message(evidence)) for link in messages.links(text))
    )


def _from_torch(evidence: Evidence, headline: str) -> list[tuple[str, str]]:
    """Each with its label. What the headline has already said is not repeated."""
    message = _message(evidence)
    if found := evidence.graph_break():
        said = messages.prose(f"{found.type.rstrip('.')}. {found.explanation}")
        hints = [*found.hints[: _MAX_TORCH_HINTS - 1], " ".join(found.hints[_MAX_TORCH_HINTS - 1 :])]
    else:
        said, hints = messages.prose(message), []
    raised_by_user = (
        evidence.first().steps and user_code.is_user(evidence.first().steps[-1].file) and not found
    )
    label = "The whole message:" if raised_by_user else "Torch says:"
    fixes = ", ".join(f"`{messages.readable(fix)}`" for fix in messages.suggested_fixes(message))
    return [
        (label, "" if sentences.flat(said).rstrip(".!") in headline else said),
        *(("Torch's hint:", hint) for hint in hints),
        ("Torch suggests:", fixes),
    ]


def _whole(text: str) -> str:
    text = "\n".join(filter(None, map(sentences.flat, text.splitlines())))
    if len(text) <= _MAX_HINT:
        return text
    start = sentences.within(text, _MAX_HINT) or plain.shorten(text, _MAX_HINT)
    return f"{start}. (The traceback has the rest.)"


def _blame(evidence: Evidence, cause: Cause | None) -> str | None:
    """Torch is blamed only once eager has been seen to pass."""
    eager = evidence.eager
    if eager and eager.error:
        is_same = eager.error == f"{evidence.first().type}: {evidence.first().message}"
        error = "the same error" if is_same else _short(eager.error)
        if eager.in_backward:
            return f"The fault is in your code: in eager, the backward fails too, with {error}."
        like = ", on tensors like these," if evidence.stage == "trace" else ""
        return f"The fault is in your code or its inputs: eager{like} fails too, with {error}."
    if (cause and cause.settles_blame) or evidence.unconfirmed or not _is_torchs_own(evidence):
        return None
    if eager is None:
        root = evidence.root()
        broke = evidence.errors or (root.type in _BROKEN_INVARIANTS and evidence.stage != "run")
        if not broke or (evidence.stage == "trace" and evidence.chain[0].type != "InternalTorchDynamoError"):
            return None
        return (
            f"Torch's own code failed. If the call works without `torch.compile`, tell PyTorch. {_REMEDIES}"
        )
    what = "operation" if evidence.stage == "trace" else "graph"
    if evidence.first().type == "NotImplementedError":
        return f"The same {what} runs in eager, so this is a limit of the compiler. {_REMEDIES}"
    return f"The same {what} runs in eager, so this is a bug in torch, not in your code. {_REMEDIES}"


def _is_torchs_own(evidence: Evidence) -> bool:
    """No pass, lowering or kernel of the user's was involved, and nothing was missing from the machine."""
    if evidence.kind not in ("exception", "crash") or evidence.customised or evidence.inner_user_steps:
        return False
    if evidence.stage == "build":
        return any(
            one["artifact"]
            and one["file"].endswith(".cpp")
            and "No such file" not in one["message"]
            and "not found" not in one["message"]
            for one in evidence.errors
        )
    steps = evidence.first().steps
    if evidence.kind == "crash":
        return evidence.stage == "run"
    return (
        bool(steps)
        and not {"OSError", "MemoryError"} & {evidence.first().type, *evidence.first().bases}
        and (user_code.is_torch(steps[-1].file) or user_code.generated_key(steps[-1].file) is not None)
    )


def _short(error: str) -> str:
    line = sentences.flat(error.partition("\n")[0]).rstrip(".!")
    return sentences.within(line, 300) or error.partition(":")[0][:100]
