"""Recompiles, and the limit that ends them."""

from __future__ import annotations

import collections
import dataclasses
import re
from collections.abc import Sequence

from ipy_inductor import user_code
from ipy_inductor.report.record import Finding, Location, new_finding

from .. import headlines, locations, remarks, sentences, syntax, written
from ..evidence import Place
from ..locations import Sources
from . import guards
from .frames import TracedFrame
from .guards import Aspect, Guard

_LIMIT = re.compile(r"(?i)recompile.limit|cache.size.limit")
_LIMIT_VALUE = re.compile(r"currently set to (\d+)")
_TORCH_HINT = re.compile(r"\(HINT: (.+)\)")
_DESPITE_DYNAMIC = (
    "Even with dynamic shapes, sizes 0 and 1 get their own compile, as does each side of a branch on a size, in your "
    "code or in Inductor's choice of kernel. Padding avoids those."
)
_HINTS: dict[Aspect, str] = {
    "shape": "Torch compiles for exact sizes first, and again for a size that changes. "
    "`torch._dynamo.mark_dynamic(tensor, dim)` before the first call, or `dynamic=True`, saves that compile. "
    + _DESPITE_DYNAMIC,
    "tensor": "Each dtype, device, layout and number of dimensions gets its own compile. "
    "Convert the tensor before the call.",
    "number": "Torch builds a Python number into the code. Pass it as a tensor, or keep it out of the "
    "compiled function.",
    "mode": "Each mode gets its own compile. One for training and one for evaluation is expected.",
    "identity": "Torch compiles for this very object. Create it once, outside the loop, and use it again.",
    "length": "Each length of a list or a dict gets its own compile. If the compiled code appends to it, as to a log, "
    "move that line out. Otherwise, stack the items into one tensor, or compile the work on one item.",
    "value": "Each value gets its own compile. If there are many, test the value outside the compiled function, "
    "and pass in only the result.",
}
_PARAMETER_SHAPE = (
    "Torch never makes the shape of a parameter dynamic by itself. Set "
    "`torch._dynamo.config.force_parameter_static_shapes = False`, or pad the parameters to one shape."
)
_OPTIMIZER_SETTING = re.compile(r"param_groups\[\d+\]\['(\w+)'\]")
_LEARNING_RATE = (
    "Give the optimizer its learning rate as a tensor, as in `lr=torch.tensor(0.01)`. A scheduler then writes into "
    "that tensor, and nothing is compiled again."
)
_MOMENTUM = (
    "Keep `{}` constant: `OneCycleLR` and `CyclicLR` change it unless you pass `cycle_momentum=False`."
)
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
    if cause.limit:
        value = _LIMIT_VALUE.search(cause.limit.gave_up or "")
        limit = f"the recompile limit{f' of {value[1]}' if value else ''}"
        start, joint = f"`{cause.limit.name}` hit {limit} and now runs in eager", ":"
    else:
        times = len(cause.frames)
        start = f"`{frame.name}` was compiled again{f' {times} times' if times > 1 else ''}"
        joint = ", last because" if times > 1 else " because"
    change = sentences.within(_change(frame, guard), headlines.MAX_LENGTH - len(f"{start}{joint} "))
    finding = new_finding(
        "recompile_limit" if cause.limit else "recompile", f"{start}{joint} {change}" if change else start
    )
    finding["rule"] = finding["kind"]
    finding["count"] = len(cause.frames)
    finding["locations"] = _locations(frame, guard, sources)
    finding["detail"] = "\n".join(filter(None, [*frame.guards, cause.limit.gave_up if cause.limit else None]))
    theirs = _TORCH_HINT.search(frame.guards[0]) if frame.guards else None
    hints = (_hint(frame, guard), cause.limit and _AFTER_LIMIT, theirs and f"Torch's hint: {theirs[1]}")
    finding["hints"] = [hint for hint in hints if hint]
    return finding


def _change(frame: TracedFrame, guard: Guard) -> str:
    """In the names of the function's own parameters, where Dynamo saw only `*args` and `**kwargs`."""
    changes = [
        f"{', '.join(f'`{name}`' for name in names)} {one if len(names) == 1 else several}"
        for names, one, several in (
            (frame.new_keywords, "is passed now and was not before", "are passed now and were not before"),
            (frame.dropped_keywords, "is no longer passed", "are no longer passed"),
        )
        if names
    ]
    if changes:
        return ", and ".join(changes)
    if frame.is_called_differently:
        return "it is called with more or fewer arguments than before"
    change = guard.change(frame.value)
    for dynamos, users in frame.spellings.items():
        change = re.sub(rf"(?<![\w.]){re.escape(dynamos)}", users, change)
    return change


def _hint(frame: TracedFrame, guard: Guard) -> str | None:
    if frame.new_keywords or frame.dropped_keywords or frame.is_called_differently:
        return (
            "Each set of arguments gets its own compile. Pass the same ones, in the same way, in every call."
        )
    if setting := _OPTIMIZER_SETTING.search(guard.subject):
        if setting[1] in ("betas", "momentum"):
            return f"{_MOMENTUM.format(setting[1])} {_LEARNING_RATE}"
        if setting[1] == "lr":
            return _LEARNING_RATE
    if guard.aspect == "shape" and "._parameters[" in guard.subject:
        return _PARAMETER_SHAPE
    is_dynamic = guard.was is None  # the guard is a condition on a size, and not the size itself
    if guard.aspect == "shape" and (is_dynamic or {guard.was, guard.now} & {"0", "1"}):
        return _DESPITE_DYNAMIC
    return _HINTS.get(guard.aspect)


def _locations(frame: TracedFrame, guard: Guard, sources: Sources) -> list[Location]:
    """Where the value is used or set; for a tensor or a mode, which have no such line, where the call is made."""
    used = locations.rank_stack(remarks.guard_stack(frame.guards[0]) if frame.guards else [])
    if used and frame.caller and not user_code.is_user(used[0][0]):
        used.insert(0, frame.caller)
    function = frame.function if user_code.is_user(frame.function[0]) else None
    places = [
        *_set_at(frame, guard),
        *used[:2],
        *([] if used else _read_at(frame, guard)),
        frame.caller,
        function,
    ]
    return locations.distinct(sources.locate(place) for place in places if place)


def _set_at(frame: TracedFrame, guard: Guard) -> list[Place]:
    """An optimizer's settings are used only in torch's code."""
    if not (frame.owner and _OPTIMIZER_SETTING.search(guard.subject)):
        return []
    return list(written.calls_of(frame.owner, frame.call_site.stack))[:1]


def _read_at(frame: TracedFrame, guard: Guard) -> list[Place]:
    """A tensor that the model holds does not come from the call."""
    name = guards.spelled(guard.subject)
    if not (name.startswith("self.") and user_code.is_user(frame.function[0])):
        return []
    return syntax.uses_of(name, frame.function)[:1]
