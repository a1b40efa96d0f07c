"""What only a frame's variables tell: whose method it is, and the value that failed a guard."""

from __future__ import annotations

import ast
import inspect
import re
import reprlib
import sys
import types
from collections.abc import Mapping
from typing import Any

from ipy_inductor.diagnose.findings import guards
from ipy_inductor.diagnose.findings.frames import TracedFrame, is_model_wrapper

from . import history

Scope = Mapping[str, Any]


def read_variables(
    frame: TracedFrame, code: types.CodeType, frame_globals: Scope, frame_locals: Scope
) -> None:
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
        _spell_arguments(
            frame,
            code,
            getattr(type(owner), "forward", None) if owner is not None else wrapped,
            bound=owner is not None,
        )
    elif function := _decorated(code, frame_locals):
        frame.wraps = function.__name__
        _spell_arguments(frame, code, function, bound="self" in code.co_varnames[: code.co_argcount])
        if "self" in frame.spellings.values():
            owner = next(iter(frame_locals.get(_variadic(code)[0] or "", ())), None)
    frame.owner = None if owner is None else type(owner).__name__
    _compare_keywords(frame, code, frame_locals)
    if frame.guards:
        counted = [f"len({name})" for name in _variadic(code) if name]
        frame.is_called_differently = guards.parse(frame.guards[0]).subject in counted
        frame.value = _found_by(guards.parse(frame.guards[0]), {"G": frame_globals, **frame_locals})


def _variadic(code: types.CodeType) -> tuple[str | None, str | None]:
    """The names of `*args` and `**kwargs`."""
    names = inspect.getargs(code)
    return names.varargs, names.varkw


def _decorated(code: types.CodeType, frame_locals: Scope) -> types.FunctionType | None:
    """The one function that a decorator's wrapper closes over, to pass its arguments on."""
    closed = [frame_locals.get(name) for name in code.co_freevars]
    functions = [value for value in closed if type(value) is types.FunctionType]
    is_wrapper = all(_variadic(code)) or code.co_name.strip("_") in ("wrapper", "wrapped")
    return functions[0] if is_wrapper and len(functions) == 1 else None


def _spell_arguments(frame: TracedFrame, code: types.CodeType, function: object, *, bound: bool) -> None:
    """`bound` if the function's `self` is not among the wrapper's `*args`."""
    positional, _ = _variadic(code)
    while type(function) is types.FunctionType and "__wrapped__" in vars(function):
        function = vars(function)["__wrapped__"]
    if positional and type(function) is types.FunctionType:
        names = function.__code__.co_varnames[: function.__code__.co_argcount]
        skipped = max(code.co_argcount, 1 if bound else 0)
        frame.spellings |= {f"{positional}[{index}]": name for index, name in enumerate(names[skipped:])}


def _compare_keywords(frame: TracedFrame, code: types.CodeType, frame_locals: Scope) -> None:
    variable = _variadic(code)[1]
    given = frame_locals.get(variable or "")
    if type(given) is not dict:
        return
    names = [name for name in given if type(name) is str and name.isidentifier()]
    frame.spellings |= {f"{variable}[{name!r}]": name for name in names}
    before = history.keywords.get(frame.function, None)
    history.keywords.put(frame.function, names)
    guard = guards.code_of(frame.guards[0]) if frame.guards else ""
    if before is not None and re.search(rf"\b{variable}(?!\w|\[)|KeyError on {variable}\[", guard):
        frame.new_keywords = [name for name in names if name not in before]
        frame.dropped_keywords = [name for name in before if name not in names]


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
