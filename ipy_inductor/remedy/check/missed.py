"""What is behind a call that differs from the user's own Python: what Dynamo missed, and the line that did it."""

from __future__ import annotations

import contextlib
import dataclasses
import linecache
import re
from collections.abc import Iterator

from ipy_inductor import user_code
from ipy_inductor.bridge.carry import Uncarried
from ipy_inductor.bridge.checking.hooks import Hook
from ipy_inductor.bridge.checking.whole_call import Verdict, WholeCall
from ipy_inductor.bridge.replay.compare import Tolerance
from ipy_inductor.bridge.replay.variant import Variant
from ipy_inductor.diagnose.evidence import Origin, Place, Suspect
from ipy_inductor.remedy.search import OutOfTime
from ipy_inductor.worker.outcomes import Unavailable

from .mismatch import FROZEN, MAYBE_FROZEN, ROUNDING, Mismatch

_REGISTERS = re.compile(r"\.register_forward(_pre)?_hook\(")
_WRITES = re.compile(r"\.(load_state_dict|step|[a-z]\w*[a-z]_)\(|\.(data|weight|bias)\b\S* *[-+*/]?=[^=]")
_HOOK = (
    "Eager without {which} gives what compiled code gave. Dynamo does not look for hooks that are added after it has "
    "compiled: set `torch._dynamo.config.skip_nnmodule_hook_guards = False` before the first call, add the hook before "
    "that call, or call `torch.compiler.reset()` after adding it."
)
_STALE = (
    "An earlier call matched, this one compiled nothing, and a new compile of it matches eager. Most likely something "
    "has changed that Dynamo took for a constant. Call `torch.compiler.reset()` after that change."
)
_TRACING = (
    'It differs with `backend="eager"` too, so the difference comes from how Dynamo traces your Python, and not from '
    "Inductor. `%inductor_fix` looks for a workaround."
)
_COMPILING = (
    'A new compile of the call differs too, and with `backend="eager"` it matches. `--check-every 1` compares each '
    "graph on each call, and can then name the operator. `%inductor_fix` looks for a workaround."
)


@dataclasses.dataclass
class Past:
    """Of one compiled function, across cells."""

    has_matched: bool = False
    fingerprints: dict[str, str] = dataclasses.field(
        default_factory=dict
    )  # of its weights, when it last matched


def explain(
    mismatch: Mismatch, call: WholeCall, verdict: Verdict, past: Past, tolerance: Tolerance, *, is_old: bool
) -> bool:
    """Whether compiled code is shown to be at fault, and not the worker's copy. `is_old`: it compiled nothing."""
    if missed := call.hooks[: verdict.missed_hooks]:
        which = "that hook" if len(missed) == 1 else f"the {len(missed)} latest hooks"
        mismatch.rule, mismatch.hints = "hook_added_late", [_HOOK.format(which=which)]
        mismatch.cause = f"it does not run the hook on `{missed[0].module}`"
        mismatch.suspects = _lines_of(missed[0], call.site)
        return True
    if verdict.is_rounding:
        mismatch.is_rounding, mismatch.hints = True, [ROUNDING]
        return True
    with contextlib.suppress(OutOfTime, Uncarried, Unavailable):
        variant = Variant(tolerance=tolerance, backward=False)
        traced = call.replayer.attempt(dataclasses.replace(variant, backend="eager"))
        if traced.differs:
            mismatch.hints = [_TRACING]
            return True
        compiled = call.replayer.attempt(variant)
        if compiled.differs and traced.passed:
            mismatch.hints = [_COMPILING]
            return True
        if compiled.passed and is_old and (past.has_matched or call.is_frozen):
            _as_stale(mismatch, call, past)
            return True
    return False


def _as_stale(mismatch: Mismatch, call: WholeCall, past: Past) -> None:
    changed = [name for name, one in call.fingerprints.items() if past.fingerprints.get(name, one) != one]
    if changed:
        mismatch.rule, mismatch.hints = "frozen_weight", [FROZEN]
        mismatch.cause = f"`{changed[0]}` has changed since freezing built it into the code"
        writes = (place for place, text in _lines_before(call.site) if _WRITES.search(text))
        mismatch.suspects = [_suspect(place, guess=True) for place in list(writes)[:1]]
    elif past.has_matched:
        mismatch.rule, mismatch.hints = "stale_code", [_STALE]
    else:
        mismatch.rule, mismatch.hints = "frozen_weight", [MAYBE_FROZEN]


def _lines_of(hook: Hook, site: tuple[Place, ...]) -> list[Suspect]:
    """The line that registered it, as far as the source tells, and its definition."""
    lines = [(place, text) for place, text in _lines_before(site) if _REGISTERS.search(text)]
    definition = hook.definition if hook.definition and user_code.is_user(hook.definition[0]) else None
    named = [
        place
        for place, text in lines
        if definition and (place[:2] == definition[:2] or re.search(rf"\b{re.escape(definition[2])}\b", text))
    ]
    places = named or [place for place, _ in lines]
    found = [_suspect(place, guess=len(places) > 1) for place in places[:1]]
    return found + ([_suspect(definition, guess=False)] if definition and not named else [])


def _lines_before(site: tuple[Place, ...]) -> Iterator[tuple[Place, str]]:
    """From the call backwards, then what a loop may have run below it, then the earlier cells and files."""
    starts = {path: line for path, line, _ in site[::-1]}
    for path in dict.fromkeys([*starts, *user_code.user_files()[::-1]]):
        lines = list(enumerate(linecache.getlines(path), 1))
        start = starts.get(path, len(lines))
        for number, text in (*lines[:start][::-1], *lines[start:]):
            yield (path, number, ""), text.partition("#")[0]


def _suspect(place: Place, *, guess: bool) -> Suspect:
    return Suspect(None, Origin((place,), None, "", guess), guess)
