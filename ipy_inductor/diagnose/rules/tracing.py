"""Tracing that does not end: loops that are unrolled, and functions that are compiled again and again."""

from __future__ import annotations

import collections
import re

from ipy_inductor import user_code
from ipy_inductor.diagnose import messages, syntax
from ipy_inductor.diagnose.evidence import Evidence, Place

from .rule import Cause, Rule, at

_MIN_REPEATS = 8


def unrolled_loop(evidence: Evidence) -> Cause | None:
    """Dynamo and export copy a loop's body into the graph once for each turn."""
    if evidence.kind != "timeout" or evidence.stage not in ("trace", "aot", "pass", "lowering", "codegen"):
        return None
    loop = _longest_loop(evidence)
    if loop is None:
        hint = (
            "The compiler may only be slow here: long chains of operations on scalars and unrolled Python loops grow "
            "quickly. Raise `--timeout`, or compile the body of the loop instead of the loop."
        )
        return Cause(hints=[hint] if evidence.stage in ("trace", "lowering", "codegen") else [])
    hint = (
        "Tracing copies a loop's body into the graph once for each turn, so the time to compile grows with the "
        "number of turns. Compile the body of the loop instead of the loop, or raise `--timeout`."
    )
    quoted = syntax.statement(loop)
    detail = f"with the loop `{quoted}` unrolled" if quoted else "with a loop unrolled"
    # In a later stage, the samples point at the very operation that is slow.
    return Cause(
        hints=[hint], origins=[at(loop)] if evidence.stage == "trace" else [], detail=detail, also=[at(loop)]
    )


def _longest_loop(evidence: Evidence) -> Place | None:
    """The loop of the user's or a library's that has gone round most often for each time that it was entered."""
    counts = collections.Counter((node.origin.stack, node.origin.target) for node in evidence.nodes)
    stack = counts.most_common(1)[0][0][0] if counts else evidence.stack
    loops = [
        loop for place in stack if not user_code.is_runtime(place[0]) for loop in syntax.loops_around(place)
    ]
    turns, entered = {}, 1
    for first, lines in loops:
        inside = [count for (stack, _), count in counts.items() if _is_in(stack, first[0], lines)]
        repeats = min(inside, default=_MIN_REPEATS * entered)
        turns[first], entered = repeats / entered, repeats
    longest = max(reversed(turns), key=turns.__getitem__, default=None)
    return longest if longest and turns[longest] >= _MIN_REPEATS else None


def _is_in(stack: tuple[Place, ...], file: str, lines: range) -> bool:
    """In the body: what a `for` iterates over is computed only once."""
    return any(place[0] == file and place[1] in (lines[1:] or lines) for place in stack)


def recompile_limit(evidence: Evidence) -> Cause | None:
    limit = re.search(r"(?i)recompile[ _]?limit", evidence.text)
    forbidden = re.search(r"^RecompileError|fail_on_recompile", evidence.text, re.MULTILINE)
    if not (limit or forbidden):
        return None
    quoted = re.findall(r"^ +- \d+/\d+: (.+?)(?:  +#.*)?$", evidence.text, re.MULTILINE)[:1]
    guards = [*quoted, *(remark["reason"] for remark in evidence.recompiles[-1:])]
    what = (
        "A recompile was forbidden, and was needed"
        if forbidden
        else "The function hit the limit of recompiles"
    )
    hint = (
        "The function was compiled again for each new value until the limit was reached; the recompiles list the "
        "guard that failed. Pass what changes as a tensor, compute it outside the function, or raise "
        "`torch._dynamo.config.recompile_limit`."
    )
    if forbidden:
        hint = "Warm the function up with each kind of input first, or pass what changes as a tensor."
    because = [
        f"{what}{'' if forbidden else ', last'} because the guard `{guard}` failed" for guard in guards
    ]
    return Cause([*map(messages.readable, because), what], [hint])


RULES = (
    Rule("unrolled_loop", explain=unrolled_loop),
    Rule("recompile_limit", explain=recompile_limit),
)
