"""What only a frame's variables tell: whose method it is, and the value that failed a guard."""

from __future__ import annotations

import ast
import inspect
import reprlib
import sys
import types
from collections.abc import Mapping
from typing import Any

from ipy_inductor.diagnose.findings import guards
from ipy_inductor.diagnose.findings.frames import TracedFrame, is_model_wrapper

from . import history

Scope = Mapping[str, Any]


def read_variables(frame: TracedFrame, frame_globals: Scope, frame_locals: Scope) -> None:
    """Before the frame runs."""
    owner = frame_locals.get("self")
    if is_model_wrapper(frame.function):
        wrapped, frame.wraps = frame_locals.get("fn"), "forward"
        owner = wrapped.__self__ if isinstance(wrapped, types.MethodType) else wrapped
        if isinstance(owner, sys.modules["torch"].nn.Module):
            frame.is_new_model = history.wrapped_models.get(id(owner)) is not owner
            history.wrapped_models[id(owner)] = owner
        else:
            owner, frame.wraps, frame.is_new_model = None, getattr(wrapped, "__name__", None), True
    elif frame.function[2].strip("_") in ("wrapper", "wrapped"):
        functions = [value for value in frame_locals.values() if type(value) is types.FunctionType]
        frame.wraps = functions[0].__name__ if len(functions) == 1 else None
    frame.owner = None if owner is None else type(owner).__name__
    if frame.guards:
        frame.value = _found_by(guards.parse(frame.guards[0]), {"G": frame_globals, **frame_locals})


def _found_by(guard: guards.Guard, scope: Scope) -> str | None:
    """Torch reports only what it expected. None if only the user's code, such as a property, could tell."""
    if guard.now or (guard.aspect == "identity" and guard.was is None):
        return None
    try:
        return _shown(_read(ast.parse(guard.subject, mode="eval").body, scope))
    except (SyntaxError, LookupError, AttributeError, TypeError):
        return None


def _read(node: ast.expr, scope: Scope) -> Any:
    match node:
        case ast.Name(name):
            return scope[name]
        case ast.Attribute(owner, name):
            holder = _read(owner, scope)
            value = inspect.getattr_static(holder, name)
            if isinstance(value, (types.MemberDescriptorType, types.GetSetDescriptorType)):
                return value.__get__(holder)
            if not hasattr(type(value), "__get__"):
                return value
        case ast.Subscript(owner, ast.Constant(key)):
            return _as_builtin("__getitem__", _read(owner, scope), key)
        case ast.Call(ast.Name("len"), [argument]):
            return _as_builtin("__len__", _read(argument, scope))
        case ast.Call(ast.Name("type"), [argument]):
            return type(_read(argument, scope))
        case ast.Call(ast.Attribute(owner, "size" | "stride" as method), []):
            torch = sys.modules["torch"]
            with torch._C.DisableTorchFunction():
                return getattr(torch.Tensor, method)(_read(owner, scope))
    raise LookupError(ast.dump(node))


def _as_builtin(method: str, container: Any, *arguments: Any) -> Any:
    """Past the methods of a subclass."""
    for kind in (dict, list, tuple, set):
        if issubclass(type(container), kind):
            return getattr(kind, method)(container, *arguments)
    raise LookupError(method)


def _shown(value: Any) -> str:
    if isinstance(value, type):
        return value.__name__
    return reprlib.repr(value) if _is_plain(value) else f"a {type(value).__name__}"


def _is_plain(value: Any) -> bool:
    torch = sys.modules["torch"]
    if type(value) in (tuple, list, torch.Size):
        return all(map(_is_plain, value))
    return value is None or type(value) in (bool, int, float, str, torch.dtype, torch.device)
