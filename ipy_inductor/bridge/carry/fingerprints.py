"""Names for functions and operators that are equal in two processes when the things themselves are."""

from __future__ import annotations

import collections
import contextlib
import contextvars
import enum
import functools
import logging
import os
import sys
import types
import zlib
from collections.abc import Iterator
from typing import Any

import torch
from torch.utils._ordered_set import OrderedSet

from ipy_inductor import user_code

from .storages import bytes_of

_DEPTH = 4
_DESCRIBED_DEPTH = 6
_SELF_DESCRIBING = {str, bytes, int, float, bool, type(None), torch.dtype, torch.device}
_CODE = (type, types.FunctionType, types.BuiltinFunctionType)
_OPERATORS = (torch._ops.OperatorBase, torch._ops.OpOverloadPacket)


def fingerprint(thing: Any, depth: int = _DEPTH, *, names: bool = True) -> str:
    """`names` counts the strings in closures: they tell lowerings apart, but elsewhere can be caches."""
    kind = type(thing)
    if issubclass(kind, _OPERATORS):
        return f"{kind.__name__} {thing}"
    if kind is types.FunctionType:
        name = f"{os.path.basename(thing.__code__.co_filename)}:{thing.__code__.co_firstlineno}"
    elif issubclass(kind, (type, types.BuiltinFunctionType, types.MethodDescriptorType)):
        name = f"{getattr(thing, '__module__', '')}.{thing.__qualname__}"
    elif kind in _SELF_DESCRIBING or issubclass(kind, enum.Enum):
        return repr(thing)
    else:
        name = kind.__qualname__
    inner = [fingerprint(part, depth - 1) for part in parts_of(thing) if depth and (names or callable(part))]
    return f"{name}({','.join(inner)})" if inner else name


def is_foreign(thing: object, depth: int = _DEPTH, *, libraries: bool = True) -> bool:
    """Whether the user's code is in it or, with `libraries`, that of an installed package other than torch."""
    if type(thing) is types.FunctionType:
        if (user_code.is_foreign if libraries else user_code.is_user)(thing.__code__.co_filename):
            return True
    elif _is_users_module((thing if issubclass(type(thing), type) else type(thing)).__module__):
        return True
    return depth > 0 and any(is_foreign(part, depth - 1, libraries=libraries) for part in parts_of(thing))


def _is_users_module(name: object) -> bool:
    file = getattr(sys.modules.get(name), "__dict__", {}).get("__file__") if isinstance(name, str) else None
    return name in ("unittest.mock", "__main__") or (isinstance(file, str) and user_code.is_user(file))


def describe(thing: Any, depth: int = _DESCRIBED_DEPTH, *, objects: bool = False) -> str:
    """A fingerprint that covers the contents of tables and arrays and, with `objects`, of all other objects."""
    kind = type(thing)
    if kind in _SELF_DESCRIBING or issubclass(kind, (*_CODE, *_OPERATORS, enum.Enum)) or not depth:
        return fingerprint(thing, 1)
    inner = functools.partial(describe, depth=depth - 1, objects=objects)
    if issubclass(kind, (dict, types.MappingProxyType)):
        return f"{{{','.join(sorted(f'{inner(key)}:{inner(item)}' for key, item in list(thing.items())))}}}"
    if issubclass(kind, (set, frozenset, OrderedSet)):
        return f"{{{','.join(sorted(map(inner, thing)))}}}"
    if issubclass(kind, (list, tuple, collections.deque)):
        return f"[{','.join(map(inner, thing))}]"
    if kind in (torch.Tensor, torch.nn.Parameter) and thing.layout == torch.strided and not thing.is_meta:
        return f"{thing.dtype}{thing.shape}{zlib.crc32(bytes_of(thing.untyped_storage()))}"
    if kind.__module__ == "numpy" and hasattr(thing, "tobytes") and not thing.dtype.hasobject:
        return f"{thing.dtype}{thing.shape}{zlib.crc32(thing.tobytes())}"
    return fingerprint(thing, 1) + (inner(_state_of(thing)) if objects else "")


def _state_of(thing: object) -> object:
    if isinstance(thing, logging.Logger):  # its level is carried, and its handlers are the kernel's
        return thing.name
    if isinstance(thing, contextvars.ContextVar):
        return thing.get(None)
    if (
        isinstance(thing, (types.ModuleType, property, staticmethod, classmethod))
        or type(thing).__module__ == "typing"
    ):
        return None
    with contextlib.suppress(Exception):  # a lock, for one, has nothing to tell
        reduced = thing.__reduce_ex__(4)
        return (
            reduced
            if isinstance(reduced, str)
            else [list(one) if isinstance(one, Iterator) else one for one in reduced[1:]]
        )
    return getattr(thing, "__dict__", None)


def parts_of(thing: Any) -> Iterator[object]:
    """The functions that a wrapper or a closure is built on."""
    kind = type(thing)
    if kind is types.FunctionType:
        for cell in thing.__closure__ or ():
            with contextlib.suppress(ValueError):
                if callable(cell.cell_contents) or type(cell.cell_contents) is str:
                    yield cell.cell_contents
    elif kind is functools.partial:
        yield from (thing.func, *thing.args, *thing.keywords.values())
    elif kind in (staticmethod, classmethod, types.MethodType):
        yield thing.__func__
    elif kind is property:
        yield thing.fget
    elif kind is functools._lru_cache_wrapper:
        yield thing.__wrapped__
    elif hasattr(kind, "__dataclass_fields__"):  # such as a device's backend
        yield from filter(callable, getattr(thing, "__dict__", {}).values())
