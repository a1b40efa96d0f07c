"""See the start and the result of a call of compiled code, whenever its wrapper was made.

Nothing stands between the caller and torch's wrapper, so Dynamo sees the same frames as without a check.
"""

from __future__ import annotations

import sys
import traceback
from collections.abc import Callable
from types import FrameType
from typing import Any

from ipy_inductor import user_code
from ipy_inductor.bridge import patch_points
from ipy_inductor.bridge.patching import Patch, Patches, R

# These lie between the caller of a compiled module and its wrapper.
_ON_THE_WAY = ("torch.nn.modules.module", "torch._dynamo.eval_frame")


def noting_starts(started: Callable[[FrameType], None]) -> Patches:
    """`started` gets the frame of torch's wrapper, before any of the user's function has run."""

    def hook(original: Callable[[], R]) -> R:
        frame = sys._getframe(2)
        if frame.f_code.co_name == "compile_wrapper":
            started(frame)
        return original()

    return Patches(Patch(patch_points.START_CALL, hook))


def callers_of(wrapper: FrameType) -> list[tuple[FrameType, int]] | None:
    """Outermost first. None within another compiled call, and where torch compiles by itself, as for `cond`."""
    callers = list(traceback.walk_stack(wrapper.f_back))
    if any(frame.f_code.co_name == "compile_wrapper" for frame, _ in callers):
        return None
    files = (one.f_code.co_filename for one, _ in callers if one.f_globals.get("__name__") not in _ON_THE_WAY)
    return None if user_code.is_torch(next(files, "")) else callers[::-1]


def why_no_result(wrapper: FrameType) -> str | None:
    if sys.gettrace() is not None:
        return "a debugger or another tracer is attached"
    if not isinstance(wrapper.f_locals.get("cleanups"), list):
        return "this release of torch does not show a call's result"
    return None


def on_end(wrapper: FrameType, ended: Callable[[], None], returned: Callable[[Any], None]) -> None:
    """`returned` follows `ended` unless the call raised. What it raises comes out of the call."""
    handled = sys.exc_info()[1]

    def trace(frame: FrameType, event: str, value: Any) -> None:
        if event == "return":
            sys.settrace(None)
            frame.f_trace = None
            returned(value)

    def last_cleanup() -> None:
        ended()
        if sys.exc_info()[1] is handled and sys.gettrace() is None:
            # Python shows a frame's result only to a tracer. This one lasts for the wrapper's last few lines.
            sys._getframe(1).f_trace = trace
            sys.settrace(lambda frame, event, value: None)

    wrapper.f_locals["cleanups"].append(last_cleanup)
