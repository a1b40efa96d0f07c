"""Which objects lead to which, found without running any of their code."""

from __future__ import annotations

import collections
import gc
import types
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import torch

from ipy_inductor.bridge.carry import functions

# A namespace can hold a whole data set. What lies beyond these counts as not reached.
_MAX_OBJECTS = 100_000
_MAX_ITEMS = 10_000
_CONTAINERS = (list, tuple, dict, set, frozenset, collections.deque)
_NOT_ENTERED = (torch.Tensor, BaseException, types.FrameType, types.TracebackType, types.CodeType)
# These lead to the whole process, and so to all that we hold ourselves.
_MACHINERY = ("ipy_inductor", "IPython", "ipykernel", "_pytest", "logging", "torch._dynamo")


def is_model(value: object) -> bool:
    """Or a part of one, or its optimizer: what the user deletes to get memory back."""
    return issubclass(type(value), (torch.nn.Module, torch.nn.Parameter, torch.optim.Optimizer))


def walk(
    roots: Iterable[object], stops_at: Callable[[object], bool] = lambda value: False
) -> Iterator[tuple[object, list[object]]]:
    """Each object once, nearest first, with the objects that it holds."""
    seen = {id(root): root for root in roots}
    queue = collections.deque(seen.values())
    while queue:
        value = queue.popleft()
        inside = [] if len(seen) > _MAX_OBJECTS or stops_at(value) else _inside(value)
        yield value, inside
        for part in inside:
            if id(part) not in seen:
                seen[id(part)] = part
                queue.append(part)


def is_namespace(value: object) -> bool:
    return issubclass(type(value), (type, types.ModuleType))


def values_in(names: Iterable[tuple[str, object]]) -> list[object]:
    """Without what Python and Dynamo put into a namespace."""
    return [value for name, value in list(names) if not str(name).startswith("__")]


def _inside(value: Any) -> list[object]:
    kind = type(value)
    if kind is types.FunctionType:
        parts = [*(value.__closure__ or ()), value.__defaults__, value.__kwdefaults__, vars(value)]
    elif is_namespace(value):
        parts = values_in(vars(value).items()) if functions.is_users(value) else []
    elif kind in _CONTAINERS:
        parts = gc.get_referents(value) if len(value) <= _MAX_ITEMS else []
    elif issubclass(kind, _NOT_ENTERED) or (
        str(kind.__module__).startswith(_MACHINERY) and not is_model(value)
    ):
        parts = []
    else:
        parts = gc.get_referents(value)
    return list(filter(gc.is_tracked, parts))
