"""The forward hooks that a call may meet, and the lists and dicts in which they keep what they see."""

from __future__ import annotations

import contextlib
import inspect
import types
from collections.abc import Iterator
from typing import Any, NamedTuple

import torch

from ipy_inductor import user_code
from ipy_inductor.bridge.recording.calls.kept_call import Arguments, Target, owner_of
from ipy_inductor.bridge.replay.paths import reachable
from ipy_inductor.diagnose.evidence import Place


class Hook(NamedTuple):
    number: int  # torch counts up as they are registered
    table: dict[int, Any]  # the module's own
    module: str  # "net.inner"
    definition: Place | None


def registered_so_far() -> int:
    return int(torch.utils.hooks.RemovableHandle.next_id)


def reached_by(target: Target, arguments: Arguments, namespace: dict[str, Any]) -> dict[str, Any]:
    """The modules and tensors that the call leads to, by the user's names where `namespace` has one."""
    owner = owner_of(target)
    name = next((name for name, one in list(namespace.items()) if one is owner and name[0] != "_"), None)
    given = {f"argument {key}": one for key, one in (*enumerate(arguments.args), *arguments.kwargs.items())}
    roots = {name or type(owner).__name__: owner, **given, **_variables_of(target)}
    return {
        one.name: one.value
        for one in reachable(roots)
        if issubclass(type(one.value), (torch.nn.Module, torch.Tensor))
    }


def on(modules: dict[str, torch.nn.Module]) -> list[Hook]:
    """The latest first."""
    found = {
        number: Hook(number, table, name, _definition(function))
        for name, module in modules.items()
        for table in (module._forward_pre_hooks, module._forward_hooks)
        for number, function in table.items()
    }
    return [found[number] for number in sorted(found, reverse=True)]


def stores_of(hooks: list[Hook]) -> dict[str, Any]:
    """A hook that only looks leaves the outputs as they are, so its absence shows only here."""
    return {
        name: value
        for hook in hooks
        if hook.definition and user_code.is_user(hook.definition[0])
        for name, value in _variables_of(hook.table[hook.number]).items()
        if isinstance(value, (list, dict))
    }


def _function(value: Any) -> types.FunctionType | None:
    for candidate in (value, *(getattr(value, part, None) for part in ("__func__", "func"))):
        if inspect.isfunction(candidate):
            return candidate
    call = inspect.getattr_static(type(value), "__call__", None)
    return call if inspect.isfunction(call) else None


def _definition(hook: Any) -> Place | None:
    function = _function(hook)
    return function and (function.__code__.co_filename, function.__code__.co_firstlineno, function.__name__)


def _variables_of(value: Any) -> dict[str, Any]:
    """The globals, the closure and the attributes of `self` that a function of the user's names."""
    function = None if isinstance(value, torch.nn.Module) else _function(value)
    if function is None or not user_code.is_user(function.__code__.co_filename):
        return {}
    names = list(_names_in(function.__code__))
    found = {name: function.__globals__[name] for name in names if name in function.__globals__}
    for name, cell in zip(function.__code__.co_freevars, function.__closure__ or (), strict=True):
        with contextlib.suppress(ValueError):  # it is empty
            found[name] = cell.cell_contents
    for name, owner in {"self": owner_of(value), **found}.items():
        if not isinstance(owner, (types.ModuleType, type)):
            fields = getattr(owner, "__dict__", {})
            found |= {f"{name}.{field}": fields[field] for field in names if field in fields}
    return found


def _names_in(code: types.CodeType) -> Iterator[str]:
    yield from code.co_names
    for constant in code.co_consts:
        if isinstance(constant, types.CodeType):
            yield from _names_in(constant)
