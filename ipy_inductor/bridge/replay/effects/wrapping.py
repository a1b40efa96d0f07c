"""Put wrappers in the place of Python's own functions, in a way that Dynamo takes as it takes those."""

from __future__ import annotations

import functools
import sys
import types
from collections.abc import Callable, Iterator, Mapping
from typing import Any

Function = Callable[..., Any]

# These keep such functions in their classes and in default arguments too.
_HOARDERS = ("glob", "pathlib", "tempfile")


class Wrapper:
    """Calls `hook` with the original first. Like a builtin, and unlike a function, it never becomes a method."""

    _torchdynamo_disable = True

    def __init__(self, original: Function, hook: Function) -> None:
        functools.update_wrapper(self, original, updated=())
        self._call = functools.partial(hook, original)

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        return self._call(*args, **kwargs)

    def __reduce__(self) -> str:
        name: str = vars(self)["__name__"]
        return name


def wrap_everywhere(hooks: Mapping[Function, Function]) -> None:
    """Also where a module has taken one under a name of its own, as `tarfile` does with `open`."""
    wrappers = {id(original): Wrapper(original, hook) for original, hook in hooks.items()}
    modules = [one for one in list(sys.modules.values()) if type(one) is types.ModuleType]
    for owner in (*modules, *_hoarding_classes()):
        for name, value in list(vars(owner).items()):
            inner = value.__func__ if type(value) is staticmethod else value
            if id(inner) in wrappers:
                setattr(owner, name, wrappers[id(inner)])
            elif isinstance(owner, type) and type(inner) is types.FunctionType and inner.__defaults__:
                inner.__defaults__ = tuple(wrappers.get(id(one), one) for one in inner.__defaults__)
    for name, able in vars(sys.modules["os"]).items():
        if name.startswith("supports_") and isinstance(able, set):
            able.update([wrappers[id(one)] for one in able if id(one) in wrappers])


def hide_from_dynamo(*functions: Function) -> None:
    """Or it would try to compile them, and all that they call, after a graph break."""
    frames = sys.modules["torch"]._C._dynamo.eval_frame
    skip = frames._FrameExecStrategy(frames._FrameAction.SKIP, frames._FrameAction.SKIP)
    for function in functions:
        frames.set_code_exec_strategy(function.__code__, skip)


def _hoarding_classes() -> Iterator[type]:
    for name in _HOARDERS:
        members = vars(sys.modules[name]).values() if name in sys.modules else ()
        yield from (one for one in list(members) if isinstance(one, type) and one.__module__ == name)
