"""What torch's symbolic shapes know about a failure: which line constrained a size, and which made one unknown."""

from __future__ import annotations

import pathlib
import re
import sys
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING

from ipy_inductor import user_code
from ipy_inductor.diagnose.evidence import Dimension, Evidence, Origin, Place, ShapeGuard, Suspect, bound

from .frame_locals import Frames, if_still_there, locals_of

if TYPE_CHECKING:
    import torch
    from torch.fx.experimental.symbolic_shapes import ShapeEnv

_SHAPES = "experimental/symbolic_shapes.py"
_SYMBOL = re.compile(r"\b[a-z]+\d+\b")
_EQUAL_SYMBOLS = re.compile(r"Eq\((\w+\d), (\w+\d)\)")
_TAKEN_FOR_GRANTED = re.compile(r"Ne\([\w*]+, [01]\)")  # that a size is not 0 or 1
_SHORT_PLACE = re.compile(r"(?:^|  # )(\S+):(\d+) in (\S+)$")


def add_to(evidence: Evidence, frames: Frames, guards: Sequence[ShapeGuard]) -> None:
    """`guards` are those that a capture saw made, oldest first."""
    message = bound(evidence.root().message)
    solving = locals_of(frames, "_export/non_strict_utils.py", "produce_guards_and_solve_constraints")
    with if_still_there():
        # Export can fail while it works out the fixes to suggest, and then loses the violation itself.
        if solving and "Constraints violated" not in message and solving[0]["constraint_violation_error"]:
            evidence.masked = str(solving[0]["constraint_violation_error"])
    with if_still_there():
        if "Constraints violated" in message + evidence.masked:
            checking = [one["self"] for one in locals_of(frames, _SHAPES, "produce_guards_verbose")]
            for shapes in (checking or [one["shape_env"] for one in solving])[:1]:
                evidence.dimensions = list(_dimensions(shapes, guards))
    with if_still_there():
        for one in locals_of(frames, _SHAPES, "issue_guard")[-1:]:
            same = [guard for guard in guards if guard.expression == str(one["guard"].expr)]
            evidence.suspects += [Suspect(None, guard.origin, guess=True) for guard in same[:1]]
    with if_still_there():
        if "data-dependent expression" in message:
            evidence.unknown_from = _unknown_from(frames, message.partition("\n")[0])


def _dimensions(shapes: ShapeEnv, guards: Sequence[ShapeGuard]) -> Iterator[Dimension]:
    known = guards or [_guard_from_torch(guard) for guard in shapes.guards]
    for source in {*shapes.source_to_var, *shapes.source_name_to_debug_name}:
        symbols = {str(shapes.source_to_var.get(source))}
        for guard in known:  # of two equal symbols, later guards may name either
            if (equal := _EQUAL_SYMBOLS.fullmatch(guard.expression)) and symbols & set(equal.groups()):
                symbols |= set(equal.groups())
        own = [
            guard
            for guard in reversed(known)
            if symbols & set(_SYMBOL.findall(guard.expression))
            and guard.origin.stack
            and not _TAKEN_FOR_GRANTED.fullmatch(guard.expression)
        ]
        # A guard that a size differs from something fixes nothing, so the others come first.
        own.sort(key=lambda guard: guard.expression.startswith("Ne("))
        yield Dimension(
            source, shapes.source_name_to_debug_name.get(source, source), list(dict.fromkeys(own))
        )


def _guard_from_torch(guard: torch._guards.ShapeGuard) -> ShapeGuard:
    """With no capture to have seen it made, there is only the one frame that torch kept."""
    frame = guard.sloc.framework_loc
    is_users = hasattr(frame, "filename") and user_code.is_user(frame.filename)
    stack = ((frame.filename, frame.lineno, frame.name),) if is_users else ()
    return ShapeGuard(str(guard.expr), Origin(stack, None, "", guess=False))


def _unknown_from(frames: Frames, first_line: str) -> Place | None:
    """Torch notes where each end of a symbol's range was set, which at first is where the symbol was made."""
    names = set(_SYMBOL.findall(first_line))
    for one in locals_of(frames, _SHAPES, "_evaluate_expr")[:1]:
        for symbol, ends in one["self"].var_to_range_sloc.items():
            if str(symbol) in names and one["self"].is_unbacked_symint(symbol):
                text = ends.lower.maybe_user_loc
                if text and text == ends.upper.maybe_user_loc and (place := _SHORT_PLACE.search(text)):
                    return (file, int(place[2]), place[3]) if (file := _whole_path(place[1])) else None
    return None


def _whole_path(short: str) -> str | None:
    """Torch leaves out as much of a path as it shares with torch's own."""
    home = pathlib.Path(sys.modules["torch"].__file__ or "")
    installed = (str(folder / short) for folder in home.parents if (folder / short).is_file())
    users = (path for path in reversed(user_code.user_files()) if path.endswith(short))
    return next(installed, None) or next(users, None)
