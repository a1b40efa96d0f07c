"""Expressions for the objects that some names lead to, such as `model.layers[0].weight`. None of their code is run."""

from __future__ import annotations

import collections
import contextlib
import functools
import itertools
import types
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

import torch

from ipy_inductor.bridge.carry import functions

_MAX_OBJECTS = 100_000
_MAX_ITEMS = 256
_FOREIGN_STEPS = 3  # through objects that are neither modules nor the user's
_LEAVES = (torch.Tensor, bool, int, float, str, bytes, type(None))
_CONTAINED = ("_parameters", "_buffers", "_modules")
_WRAPPED = ("_orig_mod", "_compiled_call_impl")


class Reached(NamedTuple):
    expression: str
    value: Any
    holder: Any  # None for a name itself

    @property
    def name(self) -> str:
        """The same whether or not a model on the way is wrapped by `torch.compile`."""
        return self.expression.replace("._orig_mod", "")


def reachable(roots: Mapping[str, Any]) -> Iterator[Reached]:
    """Shortest first. A tensor or a plain value comes once for each way to it."""
    waiting = collections.deque((Reached(name, value, None), 0) for name, value in list(roots.items()))
    seen: dict[int, Any] = {}
    while waiting and len(seen) < _MAX_OBJECTS:
        reached, foreign = waiting.popleft()
        value = reached.value
        if issubclass(type(value), _LEAVES):
            yield reached
        elif id(value) not in seen:
            seen[id(value)] = value
            yield reached
            is_known = issubclass(type(value), (torch.nn.Module, list, tuple, dict)) or _is_users(value)
            foreign += not is_known
            if foreign <= _FOREIGN_STEPS:
                parts = _parts(reached.expression, value)
                waiting += [(Reached(expression, part, value), foreign) for expression, part in parts]


def _is_users(value: Any) -> bool:
    is_code = issubclass(type(value), (type, types.FunctionType)) or type(value) is types.ModuleType
    return functions.is_users(value if is_code else type(value))


def _parts(name: str, value: Any) -> Iterator[tuple[str, Any]]:
    kind = type(value)
    if issubclass(kind, (list, tuple)):
        yield from ((f"{name}[{index}]", one) for index, one in enumerate(value[:_MAX_ITEMS]))
    elif issubclass(kind, dict):
        items = itertools.islice(dict.items(value), _MAX_ITEMS)
        yield from ((f"{name}[{key!r}]", one) for key, one in items if type(key) in (str, int))
    elif kind is types.FunctionType:
        yield from _parts_of_function(name, value)
    elif kind is types.MethodType:
        yield from ((f"{name}.__func__", value.__func__), (f"{name}.__self__", value.__self__))
    elif kind is functools.partial:
        yield from ((f"{name}.{part}", getattr(value, part)) for part in ("func", "args", "keywords"))
    elif issubclass(kind, type):
        yield from _parts_of_class(name, value) if _is_users(value) else ()
    elif issubclass(kind, types.ModuleType):
        fields = vars(value).items() if _is_users(value) else ()
        yield from ((f"{name}.{key}", one) for key, one in fields if not key.startswith("__"))
    else:
        yield from _parts_of_object(name, value)


def _parts_of_function(name: str, function: types.FunctionType) -> Iterator[tuple[str, Any]]:
    if "__wrapped__" in vars(function):
        yield f"{name}.__wrapped__", vars(function)["__wrapped__"]
    for index, cell in enumerate(function.__closure__ or () if _is_users(function) else ()):
        with contextlib.suppress(ValueError):  # it is empty
            yield f"{name}.__closure__[{index}].cell_contents", cell.cell_contents


def _parts_of_class(name: str, kind: type) -> Iterator[tuple[str, Any]]:
    for key, value in list(vars(kind).items()):
        if type(value) is staticmethod:
            yield f"{name}.{key}", value.__func__
        elif type(value) is classmethod:
            yield f"{name}.{key}.__func__", value.__func__
        elif type(value) is property:
            yield f"{name}.{key}.fget", value.fget
        elif type(value) is types.FunctionType or not key.startswith("__"):
            yield f"{name}.{key}", value
    yield from ((f"{name}.__bases__[{index}]", base) for index, base in enumerate(kind.__bases__))


def _parts_of_object(name: str, value: Any) -> Iterator[tuple[str, Any]]:
    try:
        fields = dict(object.__getattribute__(value, "__dict__"))
    except AttributeError:
        return
    is_users = _is_users(value)
    if issubclass(type(value), torch.nn.Module):
        own = {key: one for key, one in fields.items() if key not in _MODULES_OWN or key in _WRAPPED}
        fields = {key: one for part in _CONTAINED for key, one in fields.get(part, {}).items()} | own
    for key, part in fields.items():
        if key.isidentifier() and (is_users or key in _WRAPPED or not key.startswith("_")):
            yield f"{name}.{key}", part
        elif key.isdigit() and issubclass(type(value), (torch.nn.Sequential, torch.nn.ModuleList)):
            yield f"{name}[{key}]", part
        elif not key.startswith("_"):
            yield f"getattr({name}, {key!r})", part
    if is_users:
        yield f"type({name})", type(value)


_MODULES_OWN = vars(torch.nn.Module()).keys() - {"training"}
