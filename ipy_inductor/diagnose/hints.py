"""The advice under a headline: one thing to do, whose fault it is, and then all that torch said, together."""

from __future__ import annotations

import ast
import re
from typing import NamedTuple

from ipy_inductor import plain, user_code

from . import blame, messages, sentences, written
from .evidence import Evidence
from .rules.rule import Cause

_MAX_LINE = 900
_MAX_TORCH_HINTS = 6
_MAX_LINKS = 3
_FIX = "`%inductor_fix` looks for a change that makes this call compile, and tests it against eager."
_MOVE_IT = "Write this line in another way, or move it out of the compiled function."
_ALLOW_A_BREAK = "Without `fullgraph=True`, Dynamo runs in eager what it cannot trace."
# Torch adds these to whole classes of graph breaks. They say nothing about the code at hand.
_STOCK_HINT = re.compile(
    r"(?i)(?:report|file) an issue|graph break is fundamental|may be difficult to debug|"
    r"may result in an error when running in eager|caused by an earlier graph break|^Avoid calling the function"
)


class _TorchsWords(NamedTuple):
    explanation: str
    advice: list[str]  # on the code at hand
    stock_advice: list[str]
    fixes: list[str]  # lines of code
    links: list[str]


def for_failure(evidence: Evidence, cause: Cause | None, headline: str, *, offers_search: bool) -> list[str]:
    if evidence.hints:
        return evidence.hints
    theirs = _torchs_words(evidence, headline)
    verdict = blame.verdict(evidence, cause)
    ours = [_whole(hint) for hint in cause.hints] if cause else []
    if evidence.eager_fails and verdict:
        ours.insert(0, verdict)
    else:
        if not ours and theirs.advice:
            ours.append(f"Torch's hint: {theirs.advice.pop(0)}")
        elif not ours and cause and cause.rule == "graph_break":
            ours.append(_MOVE_IT)
        if verdict:
            ours.append(verdict)
        # Nothing here can cure an interrupt, or a fault in a pass or a lowering of the user's.
        elif offers_search and (cause or not (evidence.inner_user_steps or evidence.kind == "interrupt")):
            ours.append(f"{_ALLOW_A_BREAK} {_FIX}" if _fullgraph_forbade_a_break(evidence) else _FIX)
    first = evidence.first()
    is_users = first.steps and user_code.is_user(first.steps[-1].file) and not evidence.graph_break()
    return [*ours, *_together("The whole message:" if is_users else "Torch says:", theirs)]


def for_break(evidence: Evidence, cause: Cause) -> list[str]:
    """A break does not need a failure's room, and its finding has all of torch's text as its detail."""
    theirs = _torchs_words(evidence, "")
    hints = [_whole(hint) for hint in cause.hints[:1]]
    hints += [f"Torch's hint: {hint}" for hint in theirs.advice]
    return [*(hints[:2] or [_MOVE_IT]), *(f"More from torch: {link}" for link in theirs.links[:1])]


def _fullgraph_forbade_a_break(evidence: Evidence) -> bool:
    """Export, `torch.cond` and `flex_attention` ask for whole graphs too, though the user has not."""
    found = evidence.graph_break()
    if found is None or found.inside or not evidence.is_fullgraph:
        return False
    values = (setting.value for setting in written.settings_of("fullgraph", evidence.stack))
    return any(not isinstance(value, ast.Constant) or value.value for value in values)


def _together(label: str, theirs: _TorchsWords) -> list[str]:
    lines = [theirs.explanation, *theirs.advice, *theirs.stock_advice]
    if theirs.fixes:
        lines.append(_whole(f"Suggested fixes: {', '.join(f'`{fix}`' for fix in theirs.fixes)}"))
    said = "\n".join(filter(None, lines))
    links = [link for link in theirs.links if link not in said][:_MAX_LINKS]
    if not said:
        return [f"More from torch: {' '.join(links)}"] if links else []
    return ["\n".join([f"{label} {said}", *links])]


def _torchs_words(evidence: Evidence, headline: str) -> _TorchsWords:
    """What the headline has already said is not repeated."""
    message = _message(evidence)
    texts = [message]
    if found := evidence.graph_break():
        said = messages.prose(f"{found.type.rstrip('.')}. {found.explanation}")
        hints = list(dict.fromkeys(map(_whole, found.hints)))
        # A graph break's link is in its own message, which may wrap another exception.
        texts[:0] = [one.message for one in evidence.up_to_root()[:-1]]
    else:
        said, hints = messages.prose(message), []
    advice = [hint for hint in hints if hint and not _STOCK_HINT.search(hint)]
    advice[_MAX_TORCH_HINTS:] = filter(None, [_whole(" ".join(advice[_MAX_TORCH_HINTS:]))])
    return _TorchsWords(
        explanation="" if sentences.flat(said).rstrip(".!") in headline else _whole(said),
        advice=advice,
        stock_advice=[hint for hint in hints if _STOCK_HINT.search(hint)][:_MAX_TORCH_HINTS],
        fixes=[messages.readable(fix) for fix in messages.suggested_fixes(message)],
        links=list(dict.fromkeys(link for text in texts for link in messages.links(text))),
    )


def _message(evidence: Evidence) -> str:
    """A compiler's output and Triton's excerpts have views of their own, and our own errors say no more."""
    root = evidence.root()
    if evidence.errors or evidence.kind != "exception" or "CompileError" in root.type:
        return ""
    return f"{evidence.masked}\n{root.message}" if evidence.masked else root.message


def _whole(text: str) -> str:
    text = "\n".join(filter(None, map(sentences.flat, text.splitlines())))
    if len(text) <= _MAX_LINE:
        return text
    start = sentences.within(text, _MAX_LINE) or plain.shorten(text, _MAX_LINE)
    return f"{start}. (The traceback has the rest.)"
