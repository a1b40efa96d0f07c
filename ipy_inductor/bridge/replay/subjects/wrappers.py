"""Stand between the user's code and each function that it has given to `torch.compile`.

The same source then runs in eager or compiled, its wrappers have their usual types, and each call can be seen.
"""

from __future__ import annotations

import contextlib
import dataclasses
import functools
import sys
import traceback
import types
from collections.abc import Callable, Iterator
from typing import Any, Literal, cast

import torch
from torch._dynamo import eval_frame

from ipy_inductor import user_code
from ipy_inductor.bridge import patch_points
from ipy_inductor.bridge.patching import Patch
from ipy_inductor.bridge.recording.calls.kept_call import (
    Arguments,
    CompileArguments,
    Target,
    as_given,
    owner_of,
)
from ipy_inductor.bridge.replay.branches import tracing
from ipy_inductor.diagnose.evidence import Place

# The modules that lie between a caller of `torch.compile` and the making of the wrapper.
_ON_THE_WAY = ("torch", "torch._dynamo", "torch._dynamo.eval_frame", "torch.nn.modules.module")


@dataclasses.dataclass(eq=False)
class Wrapper:
    target: Target  # the function or the module
    eager: Target
    compiled: Target
    fullgraph: bool
    keywords: dict[str, str]  # as source
    made_at: Place | None  # None if it was made before the replay
    observed: Target | None = None  # what the user's code holds
    # Or the call of an exported program or a package, or the making of one.
    role: Literal["compiled", "exported", "exporting"] = "compiled"
    was_called: bool = False

    @property
    def name(self) -> str:
        return getattr(self.target, "__name__", type(self.target).__name__)

    @property
    def identity(self) -> int:
        """The same for the wrappers that a loop makes anew at each turn."""
        is_function = isinstance(self.target, types.FunctionType)
        return id(self.target.__code__ if is_function else owner_of(self.target))

    @property
    def model(self) -> torch.nn.Module | None:
        """That was compiled, or whose method was."""
        owner = owner_of(self.target)
        return owner if isinstance(owner, torch.nn.Module) else None


class Wrappers:
    """Lasts as long as the worker. `on_call` makes each outermost call."""

    def __init__(self) -> None:
        self.on_call: Callable[[Wrapper, Arguments], Any] = lambda wrapper, given: wrapper.eager(
            *given.args, **given.kwargs
        )
        self.compiles = False
        self.made: list[Wrapper] = []
        self.is_inside = False
        Patch(patch_points.MAKE_WRAPPER, self._make).apply()

    @contextlib.contextmanager
    def inside(self) -> Iterator[None]:
        """No call in the block is an outermost one."""
        before, self.is_inside = self.is_inside, True
        try:
            yield
        finally:
            self.is_inside = before

    def call(self, wrapper: Wrapper, given: Arguments) -> Any:
        if self.is_inside:
            return wrapper.compiled(*given.args, **given.kwargs)
        with self.inside():
            return self.on_call(wrapper, given)

    def _make(self, original: Callable[..., Any], context: Any, function: Target) -> Any:
        compiled = original(context, function)
        is_wanted = isinstance(context, eval_frame.OptimizeContext) and not context.export
        if not is_wanted or type(compiled) is not types.FunctionType:
            return compiled
        place = _maker()
        # `torch.cond` compiles in eager too, and so does the look at a branch's sides.
        if user_code.is_torch(place[0]) or place[0] == tracing.__file__:
            return compiled
        eager = vars(compiled)["__wrapped__"]
        made_at = None if user_code.is_runtime(place[0]) else place
        wrapper = Wrapper(as_given(eager), eager, compiled, context.fullgraph, _keywords(context), made_at)

        @functools.wraps(compiled)
        def observed(*args: Any, **kwargs: Any) -> Any:
            if self.is_inside:
                return (compiled if self.compiles else eager)(*args, **kwargs)
            self.is_inside = True
            try:
                return self.on_call(wrapper, Arguments(args, kwargs))
            finally:
                self.is_inside = False

        # Dynamo goes by these to the function itself, when it meets a wrapper while tracing.
        vars(observed).update(__wrapped__=eager, _torchdynamo_wrapper_id=id(observed))
        eval_frame.skip_code(cast(types.FunctionType, observed).__code__)
        wrapper.observed = observed
        self.made.append(wrapper)
        return observed


def _keywords(context: eval_frame.OptimizeContext) -> dict[str, str]:
    """Those that differ from the defaults. A backend that is a function goes by its name."""
    given = CompileArguments.of(context)
    values = {
        "fullgraph": given.fullgraph or None,
        "dynamic": given.dynamic,
        "options": given.options or None,
    }
    keywords = {name: repr(value) for name, value in values.items() if value is not None}
    if given.backend != "inductor":
        keywords["backend"] = getattr(given.backend, "__name__", repr(given.backend))
    return keywords


def _maker() -> Place:
    for frame, line in traceback.walk_stack(sys._getframe(2)):
        is_ours = frame.f_globals.get("__name__") in (__name__, Patch.__module__)
        if not is_ours and frame.f_globals.get("__name__") not in _ON_THE_WAY:
            return frame.f_code.co_filename, line, frame.f_code.co_name
    return torch.__file__, 0, ""
