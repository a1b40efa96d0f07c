"""Whose fault a failure is. Either side is blamed only for what a run in eager has shown."""

from __future__ import annotations

from ipy_inductor import user_code

from . import sentences
from .evidence import Evidence
from .rules.rule import Cause

_REMEDIES = (
    "`%inductor_fix` looks for a workaround, and `%inductor_minimize` makes a script for a bug report."
)
_BROKEN_INVARIANTS = ("AssertionError", "KeyError", "IndexError", "AttributeError", "TypeError")


def verdict(evidence: Evidence, cause: Cause | None) -> str | None:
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
