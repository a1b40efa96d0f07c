"""Hooks in Dynamo: each frame that it compiles, the errors that it swallows, and the first call."""

from __future__ import annotations

import contextlib
import sys
import threading
import traceback
from collections.abc import Iterator
from types import CodeType
from typing import Any

from ipy_inductor.bridge.patching import Patch, Patches
from ipy_inductor.bridge.recording.recorder import Recorder
from ipy_inductor.diagnose.evidence import Origin

from .common import Original, hook, observed


@hook
def _handle_errors(recorder: Recorder, original: Original, /, *args: Any, **kwargs: Any) -> Any:
    """What this swallows was either suppressed, or no more than a reason to run a frame eagerly."""
    known = list(recorder.incidents)
    result = original(*args, **kwargs)
    for incident in list(recorder.incidents):
        if incident.thread == threading.get_ident() and not any(incident is one for one in known):
            if {"Unsupported", "UserError"} & {kind.__name__ for kind in type(incident.error).__mro__}:
                recorder.incidents.remove(incident)
            else:
                incident.handled = "suppressed"
    return result


@hook
def _compile_frame(recorder: Recorder, original: Original, /, *args: Any, **kwargs: Any) -> Any:
    if recorder.activity:  # torch compiles some higher-order operators while it traces them
        return original(*args, **kwargs)
    with recorder.active() as activity:
        with recorder.shield("Following Dynamo"):
            recorder.traced = True
            activity.compile_id = str(kwargs.get("compile_id", "?"))
            activity.call_site = call_site()
            activity.function = (args[0].co_filename, args[0].co_firstlineno, args[0].co_name)
            recorder.enter_stage("trace")
        return observed(recorder, lambda: original(*args, **kwargs))


def call_site() -> Origin:
    stack = traceback.walk_stack(sys._getframe(1))
    frames = [(frame.f_code.co_filename, line or 0, frame.f_code.co_name) for frame, line in stack]
    return Origin(tuple(reversed(frames)), None, "", guess=False)


@contextlib.contextmanager
def noting_first_call(recorder: Recorder) -> Iterator[None]:
    """Learn the backend of the first compiled function that is called, then get off the call path."""
    stack = contextlib.ExitStack()

    def called(original: Original, callback: Any) -> Any:
        chosen = original(callback)
        if callback:  # `torch.compiler.disable` passes None
            while hasattr(callback, "_torchdynamo_orig_backend"):
                callback = callback._torchdynamo_orig_backend
            name = getattr(callback, "compiler_name", None) or getattr(callback, "__name__", "unknown")
            recorder.backend = name if chosen else "eager, by torch.compiler.set_stance"
            with recorder.shield("Hiding our hooks from Dynamo"):
                _never_trace(sys._getframe(1).f_code)
            stack.close()
        return chosen

    with stack:
        stack.enter_context(
            Patches(Patch("torch._dynamo.eval_frame", "_callback_from_stance", called, "")).applied()
        )
        yield


def _never_trace(wrapper: CodeType) -> None:
    """After a graph break, a log call leads Dynamo into our hooks, which all start in this code."""
    frames = sys.modules["torch._C"]._dynamo.eval_frame
    skip = frames._FrameAction.SKIP
    frames.set_code_exec_strategy(wrapper, frames._FrameExecStrategy(skip, skip))


_MODULE = "torch._dynamo.convert_frame"
PATCHES = (
    Patch(_MODULE, "_compile", _compile_frame, "Following Dynamo"),
    Patch(_MODULE, "ConvertFrame.__call__", _handle_errors, "Telling suppressed errors from caught ones"),
)
