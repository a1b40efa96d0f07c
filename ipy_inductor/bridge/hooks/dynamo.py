"""Hooks in Dynamo: each frame that it compiles, the errors that it swallows, and the first call."""

from __future__ import annotations

import contextlib
import sys
import threading
import traceback
from collections.abc import Callable, Iterator
from types import CodeType
from typing import TYPE_CHECKING, Any, Concatenate, cast

from ipy_inductor.bridge import patch_points
from ipy_inductor.bridge.patching import P, Patch, Patches, R
from ipy_inductor.bridge.recording.frames import Scope, read_variables
from ipy_inductor.bridge.recording.recorder import Recorder
from ipy_inductor.diagnose.evidence import Evidence, Origin
from ipy_inductor.diagnose.findings.frames import TracedFrame

from .common import hook, observed

if TYPE_CHECKING:
    from ipy_inductor.bridge.recording.calls.kept_call import KeptCall


@hook
def _handle_errors(recorder: Recorder, original: Callable[P, R], /, *args: P.args, **kwargs: P.kwargs) -> R:
    """What this swallows was either suppressed, or no more than a reason to run a frame eagerly."""
    known = list(recorder.incidents)
    result = original(*args, **kwargs)
    for incident in list(recorder.incidents):
        if incident.thread == threading.get_ident() and incident not in known:
            if {"Unsupported", "UserError"} & set(incident.evidence.chain[0].bases):
                recorder.incidents.remove(incident)
                _note_skip(recorder, incident.evidence)
            else:
                incident.evidence.handled = "suppressed"
    return result


def _note_skip(recorder: Recorder, evidence: Evidence) -> None:
    for frame in reversed(recorder.logbook.frames):
        if frame.call_site is evidence.call_site:
            frame.gave_up, frame.gave_up_at = evidence.chain[0].message, tuple(evidence.traced)
            return


@hook
def _compile_frame(
    recorder: Recorder,
    original: Callable[Concatenate[CodeType, P], R],
    code: CodeType,
    /,
    *args: P.args,
    **kwargs: P.kwargs,
) -> R:
    if recorder.timeline.activity:  # torch compiles some higher-order operators while it traces them
        return original(code, *args, **kwargs)
    with recorder.timeline.active() as activity:
        with recorder.shield("Following Dynamo"):
            recorder.traced = True
            activity.compile_id = str(kwargs.get("compile_id", "?"))
            activity.call_site = call_site()
            activity.function = (code.co_filename, code.co_firstlineno, code.co_name)
            activity.frame = TracedFrame(activity.function, activity.call_site)
            recorder.logbook.frames.append(activity.frame)
            recorder.timeline.enter_stage("trace")
        call = keep_call(recorder)
        try:
            return observed(recorder, lambda: original(code, *args, **kwargs))
        except BaseException:
            if call:
                call.raised = True
            raise
        finally:
            with recorder.shield("Reading a frame's variables"):
                if activity.frame:
                    read_variables(activity.frame, code, *cast("tuple[Scope, Scope]", args[:2]))


def keep_call(recorder: Recorder) -> KeptCall | None:
    with recorder.shield("Keeping the call"):
        return recorder.calls.keep_current()
    return None


def call_site() -> Origin:
    stack = traceback.walk_stack(sys._getframe(1))
    frames = [(frame.f_code.co_filename, line or 0, frame.f_code.co_name) for frame, line in stack]
    return Origin(tuple(reversed(frames)), None, "", guess=False)


@contextlib.contextmanager
def noting_first_call(recorder: Recorder) -> Iterator[None]:
    """Learn the backend of the first compiled function that is called, then get off the call path."""
    stack = contextlib.ExitStack()

    def called(original: Callable[[R], R], callback: R) -> R:
        chosen = original(callback)
        if callback:  # `torch.compiler.disable` passes None
            with recorder.shield("Hiding our hooks from Dynamo"):
                _never_trace(sys._getframe(1).f_code)
                recorder.backend = _backend_of(callback) if chosen else "eager, by torch.compiler.set_stance"
            keep_call(recorder)  # if it compiles nothing, there is no other chance
            stack.close()
            with recorder.shield("The journal"):
                recorder.observer.first_called()
        return chosen

    with stack:
        stack.enter_context(Patches(Patch(patch_points.CALLBACK_FROM_STANCE, called)).applied())
        yield


def _backend_of(callback: Any) -> str:
    while hasattr(callback, "_torchdynamo_orig_backend"):
        callback = callback._torchdynamo_orig_backend
    return str(getattr(callback, "compiler_name", None) or getattr(callback, "__name__", "unknown"))


def _never_trace(wrapper: CodeType) -> None:
    """After a graph break, a log call leads Dynamo into our hooks, which all start in this code."""
    frames = sys.modules["torch._C"]._dynamo.eval_frame
    skip = frames._FrameAction.SKIP
    frames.set_code_exec_strategy(wrapper, frames._FrameExecStrategy(skip, skip))


PATCHES = (
    Patch(patch_points.COMPILE_FRAME, _compile_frame),
    Patch(patch_points.HANDLE_FRAME_ERRORS, _handle_errors),
)
