"""Recompiles, and the limit that ends them."""

from __future__ import annotations

import collections
import dataclasses
import re
from collections.abc import Sequence

from ipy_inductor import user_code
from ipy_inductor.report.record import Finding, Location, new_finding

from .. import locations, remarks
from ..locations import Sources
from . import guards
from .frames import TracedFrame
from .guards import Aspect, Guard

CURE = "`%inductor_fix` looks for a change that cures this."

_LIMIT = re.compile(r"(?i)recompile.limit|cache.size.limit")
_LIMIT_VALUE = re.compile(r"currently set to (\d+)")
_TORCH_HINT = re.compile(r"\(HINT: (.+)\)")
_HINTS: dict[Aspect, str] = {
    "shape": "Torch compiles for exact sizes first, and again for a size that changes. "
    "`torch._dynamo.mark_dynamic(tensor, dim)` before the first call, or `dynamic=True`, saves that compile. "
    "Sizes 0 and 1, and each side of a branch on a size, always get their own; padding avoids those.",
    "tensor": "Each dtype, device, layout and number of dimensions gets its own compile. "
    "Convert the tensor before the call.",
    "number": "Torch builds a Python number into the code. Pass it as a tensor, or keep it out of the "
    "compiled function.",
    "mode": "One compile for training and one for evaluation is expected.",
    "identity": "Torch compiles for this very object. Create it once, outside the loop, and use it again.",
    "length": "Each length of a list or a dict gets its own compile. Stack the items into one tensor, or "
    "compile the work on one item.",
    "value": "Each value gets its own compile. Choose outside the compiled function, if there are many.",
}
_AFTER_LIMIT = (
    "Calls that match none of the compiled versions run in eager from now on. If the number of different "
    "values is small, raise `torch._dynamo.config.recompile_limit`."
)


@dataclasses.dataclass
class _Cause:
    guard: Guard  # of the latest of `frames`
    frames: list[TracedFrame]
    limit: TracedFrame | None = None


def hit_limit(frame: TracedFrame) -> bool:
    return bool(frame.gave_up and _LIMIT.search(frame.gave_up.partition("\n")[0]))


def findings(frames: Sequence[TracedFrame], sources: Sources) -> list[Finding]:
    return [_finding(cause, sources) for cause in _causes(frames)]


def _causes(frames: Sequence[TracedFrame]) -> list[_Cause]:
    causes: dict[tuple[str, ...], _Cause] = {}
    of_function: dict[tuple[str, int, str], list[_Cause]] = collections.defaultdict(list)
    latest: _Cause | None = None
    for frame in frames:
        latest = None if frame.is_outermost else latest
        if not (frame.guards or hit_limit(frame)):
            continue
        guard = guards.parse(frame.guards[0]) if frame.guards else Guard("other", "", "torch names no guard")
        if frame.is_new_model and not hit_limit(frame):
            continue
        if latest and _follows(frame, guard, latest):
            cause = latest
        else:
            is_quality = guard.aspect in ("shape", "tensor") and guard.was  # a tensor has several
            topic = guard.what if is_quality else guards.spelled(guard.subject) or guard.what
            cause = causes.setdefault((*_place(frame), topic), _Cause(guard, []))
            cause.guard, latest = guard, cause
            cause.frames.append(frame)
        of_function[frame.function].append(cause)
        if hit_limit(frame):  # blame what used up most of the versions, not what came last
            own = of_function[frame.function]
            most = max(reversed(own), key=lambda one: sum(one is other for other in own))
            most.limit = most.limit or frame
    return list(causes.values())


def _place(frame: TracedFrame) -> tuple[str, str]:
    stack = remarks.guard_stack(frame.guards[0]) if frame.guards else []
    file, line, _ = stack[-1] if stack else frame.function
    return file, str(line)


def _follows(frame: TracedFrame, guard: Guard, cause: _Cause) -> bool:
    """After a graph break, each later part of the call meets the same new tensors, or the same mode."""
    is_passed_on = guard.aspect in ("shape", "tensor", "mode") and guard.aspect == cause.guard.aspect
    return is_passed_on and frame.caller == cause.frames[-1].caller


def _finding(cause: _Cause, sources: Sources) -> Finding:
    frame, guard = cause.frames[-1], cause.guard
    change = guard.change(frame.value)
    if cause.limit:
        value = _LIMIT_VALUE.search(cause.limit.gave_up or "")
        limit = f"the recompile limit{f' of {value[1]}' if value else ''}"
        headline = f"`{cause.limit.name}` hit {limit} and now runs in eager: {change}"
    else:
        times = len(cause.frames)
        headline = f"`{frame.name}` was compiled again{f' {times} times, last' if times > 1 else ''} because {change}"
    finding = new_finding("recompile_limit" if cause.limit else "recompile", headline)
    finding["rule"] = finding["kind"]
    finding["count"] = len(cause.frames)
    finding["locations"] = _locations(frame, sources)
    finding["detail"] = "\n".join(filter(None, [*frame.guards, cause.limit.gave_up if cause.limit else None]))
    theirs = _TORCH_HINT.search(frame.guards[0]) if frame.guards else None
    hints = (_HINTS.get(guard.aspect), theirs and theirs[1], cause.limit and _AFTER_LIMIT, CURE)
    finding["hints"] = [hint for hint in hints if hint]
    return finding


def _locations(frame: TracedFrame, sources: Sources) -> list[Location]:
    """Where the value is used; for a tensor or a mode, which have no such line, where the call is made."""
    used = locations.rank_stack(remarks.guard_stack(frame.guards[0]) if frame.guards else [])
    places = [*used[:2], frame.caller, frame.function if user_code.is_user(frame.function[0]) else None]
    return locations.distinct(sources.locate(place) for place in places if place)
