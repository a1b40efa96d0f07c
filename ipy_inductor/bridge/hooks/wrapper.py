"""Notice a cell that compiles a model and then goes round the wrapper.

A call of the wrapper passes no hook here. Only a statement that calls a method or a submodule through the wrapper
is watched, once, and only until it shows whether the model's `forward` runs compiled.
"""

from __future__ import annotations

import sys
import traceback
import types
from collections.abc import Callable
from types import FrameType
from typing import TYPE_CHECKING, Any

from ipy_inductor import user_code
from ipy_inductor.bridge import patch_points
from ipy_inductor.bridge.patching import Patch
from ipy_inductor.bridge.recording import models
from ipy_inductor.bridge.recording.recorder import Recorder
from ipy_inductor.diagnose import syntax
from ipy_inductor.diagnose.evidence import Place
from ipy_inductor.diagnose.findings.bypassed import Detour

from .common import hook

if TYPE_CHECKING:
    import torch

_FEATURE = patch_points.WRAPPER_ATTRIBUTE.feature
_MAX_EVENTS = 100_000  # calls and returns; `generate` reaches the model in far fewer


@hook
def _attribute(recorder: Recorder, original: Callable[..., Any], wrapper: torch.nn.Module, name: str) -> Any:
    value = original(wrapper, name)
    if not name.startswith("_") and issubclass(
        type(value), (types.MethodType, sys.modules["torch"].nn.Module)
    ):
        with recorder.shield(_FEATURE):
            _watch_if_called(recorder, models.original_of(wrapper), name, value)
    return value


@hook
def _created(recorder: Recorder, original: Callable[..., None], /, *args: Any, **kwargs: Any) -> None:
    original(*args, **kwargs)
    with recorder.shield(_FEATURE):
        frames = (frame for frame, _ in traceback.walk_stack(sys._getframe()))
        caller = next((one for one in frames if not user_code.is_runtime(one.f_code.co_filename)), None)
        if (
            caller
            and user_code.is_user(caller.f_code.co_filename)
            and syntax.discards_compile(_place(caller))
        ):
            model = type(models.original_of(args[0])).__name__
            recorder.detours[_place(caller), None] = Detour(model, None, (_place(caller),))


def _watch_if_called(recorder: Recorder, model: torch.nn.Module, name: str, value: object) -> None:
    caller = sys._getframe()
    while caller.f_back and user_code.is_ours(caller.f_code.co_filename):
        caller = caller.f_back
    key = (_place(caller), name)
    if key in recorder.detours:
        return
    recorder.detours[key] = None
    # A profiler keeps its place, and code that Dynamo is evaluating has gone round nothing.
    if sys.getprofile() or sys.modules["torch._C"]._dynamo.eval_frame.get_eval_frame_callback():
        return
    if not user_code.is_runtime(key[0][0]) and (lines := syntax.lines_calling(key[0], name)):
        sys.setprofile(_Watch(recorder, model, name, value, caller, lines))


class _Watch:
    """A profile function, which takes itself off as soon as it knows."""

    def __init__(
        self,
        recorder: Recorder,
        model: torch.nn.Module,
        name: str,
        value: object,
        caller: FrameType,
        lines: range,
    ) -> None:
        self._detours, self._caller, self._lines = recorder.detours, caller, lines
        self._parts = {id(part) for part in sys.modules["torch"].nn.Module.modules(model)}
        stack = tuple(_place(frame) for frame, _ in traceback.walk_stack(caller))[::-1]
        self._detour = Detour(type(model).__name__, name, stack)
        self._value, self._events = value, 0

    def __call__(self, frame: FrameType, event: str, argument: object) -> None:
        self._events += 1
        function = frame.f_code.co_name if event == "call" else None
        if (
            function == "forward"
            and id(frame.f_locals.get("self")) in self._parts
            and self._is_under_the_call(frame)
        ):
            self._detours[self._detour.stack[-1], self._detour.attribute] = self._detour
            sys.setprofile(None)
        elif (
            function == "compile_wrapper"  # what it calls was compiled in some other way
            or self._caller.f_lineno not in self._lines
            or (event == "return" and frame is self._caller)
            or self._events > _MAX_EVENTS
        ):
            sys.setprofile(None)

    def _is_under_the_call(self, frame: FrameType) -> bool:
        """The statement may call the model in other ways too."""
        while frame.f_back and frame.f_back is not self._caller:
            frame = frame.f_back
        if isinstance(self._value, types.MethodType):
            return frame.f_code is getattr(self._value.__func__, "__code__", None)
        return frame.f_locals.get("self") is self._value


def stop_watching() -> None:
    if isinstance(sys.getprofile(), _Watch):
        sys.setprofile(None)


def _place(frame: FrameType) -> Place:
    return frame.f_code.co_filename, frame.f_lineno, frame.f_code.co_name


PATCHES = (Patch(patch_points.WRAPPER_ATTRIBUTE, _attribute), Patch(patch_points.WRAPPER_CREATED, _created))
