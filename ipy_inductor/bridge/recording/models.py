"""The user's models in the frames of a failure: what their parts are called, and which are wrappers.

Everything is read from dicts, so that no property of the user's runs.
"""

from __future__ import annotations

import ast
import functools
import inspect
import pickle
import sys
import traceback
import types
from collections.abc import Iterable, Iterator, Sequence
from types import FrameType
from typing import TYPE_CHECKING, Any, TypeGuard

from ipy_inductor import user_code
from ipy_inductor.diagnose import messages, syntax
from ipy_inductor.diagnose.evidence import Wrapper

if TYPE_CHECKING:
    import torch

_MISSING = object()


def is_wrapper(value: object) -> bool:
    module = sys.modules.get("torch._dynamo.eval_frame")
    return module is not None and issubclass(type(value), module.OptimizedModule)


def original_of(model: Any) -> Any:
    return vars(model)["_modules"]["_orig_mod"] if is_wrapper(model) else model


def labels(paths: Iterable[str], frames: Sequence[FrameType]) -> dict[str, str]:
    """For the path "1", say, "`Sequential[1]`, a Linear"."""
    found = {}
    roots = list(_roots(frames))
    for path in paths:
        for root in roots:
            if (part := _submodule(root, path)) is not None:
                kind = type(part).__name__
                name = messages.module_path(f"{type(root).__name__}.{path}")
                found[path] = f"the {kind} `{name}`" if path[-1].isdigit() else f"`{name}`"
                break
    return found


def _roots(frames: Sequence[FrameType]) -> Iterator[torch.nn.Module]:
    """What a path may start from: the `self` of the frame that Dynamo compiles, or the model that is exported."""
    for frame in frames:
        if frame.f_code.co_name not in ("_compile", "_export") or not user_code.is_torch(
            frame.f_code.co_filename
        ):
            continue
        scope = frame.f_locals.get("locals") or {}
        arguments = scope["args"] if type(scope.get("args")) is tuple else ()
        for value in (frame.f_locals.get("mod"), scope.get("self"), scope.get("fn"), *arguments[:1]):
            model = value.__self__ if type(value) is types.MethodType else value
            if _is_module(model):
                yield original_of(model)


def _is_module(value: object) -> bool:
    return issubclass(type(value), sys.modules["torch"].nn.Module)


def _submodule(root: torch.nn.Module, path: str) -> Any:
    part: Any = root
    for name in path.split("."):
        part = original_of(vars(part)["_modules"].get(name))
        if part is None:
            return None
    return part


def wrappers_at(error: BaseException) -> list[Wrapper]:
    """What the statement that raised names, if it may be a result of compiling."""
    walked = traceback.walk_tb(error.__traceback__)
    outside = [(frame, line) for frame, line in walked if not user_code.is_runtime(frame.f_code.co_filename)]
    if not outside or "torch._dynamo.eval_frame" not in sys.modules:
        return []
    frame, line = outside[-1]
    place = (frame.f_code.co_filename, line, frame.f_code.co_name)
    found = []
    for node in syntax.variables_at(place):
        value, name = _value(node, frame), ast.unparse(node)
        if is_wrapper(value):
            model = original_of(value)
            found.append(Wrapper(name, "model", type(model).__name__, place, _has_key(model, error)))
        elif _is_compiled_function(value):
            original = inspect.unwrap(value, stop=lambda one: type(one) is not types.FunctionType)
            if type(original) is not types.FunctionType:
                found.append(Wrapper(name, "function", type(original).__name__, place))
        elif (
            isinstance(error, pickle.PicklingError) and _is_module(value) and _holds_compiled_function(value)
        ):
            found.append(Wrapper(name, "holder", type(value).__name__, place))
        elif value is None:
            found.append(Wrapper(name, "none", "", place))
    return found


def _is_compiled_function(value: object) -> TypeGuard[types.FunctionType]:
    return type(value) is types.FunctionType and "_torchdynamo_orig_callable" in vars(value)


def _holds_compiled_function(model: object) -> bool:
    """A wrapper, and a module that was compiled in place, leave theirs out when they are pickled."""
    parts = (part for part in sys.modules["torch"].nn.Module.modules(model) if not is_wrapper(part))
    return any(
        _is_compiled_function(value) and name != "_compiled_call_impl"
        for part in parts
        for name, value in vars(part).items()
    )


def _has_key(model: torch.nn.Module, error: BaseException) -> bool:
    if not (isinstance(error, KeyError) and error.args and type(error.args[0]) is str):
        return False
    return functools.reduce(_attribute, error.args[0].split("."), model) is not _MISSING


def _value(node: ast.expr, frame: FrameType) -> object:
    if isinstance(node, ast.Attribute):
        return _attribute(_value(node.value, frame), node.attr)
    name = ast.unparse(node)
    return frame.f_locals.get(name, frame.f_globals.get(name, _MISSING))


def _attribute(owner: object, name: str) -> object:
    try:
        own = object.__getattribute__(owner, "__dict__")
    except AttributeError:
        return _MISSING
    tables = [
        own,
        *(own.get(key, {}) for key in ("_modules", "_parameters", "_buffers") if _is_module(owner)),
    ]
    return next((table[name] for table in tables if name in table), _MISSING)
