"""Names for functions and operators that are equal in two processes when the things themselves are."""

from __future__ import annotations

import contextlib
import functools
import os
import types
from collections.abc import Iterator
from typing import Any

import torch

from ipy_inductor import user_code

_DEPTH = 4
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
    elif kind in (str, int, float, bool):
        return repr(thing)
    else:
        name = kind.__qualname__
    inner = [fingerprint(part, depth - 1) for part in _parts(thing) if depth and (names or callable(part))]
    return f"{name}({','.join(inner)})" if inner else name


def is_foreign(thing: object, depth: int = _DEPTH, *, libraries: bool = True) -> bool:
    """Whether the user's code is in it or, with `libraries`, that of an installed package other than torch."""
    if type(thing) is types.FunctionType:
        if (user_code.is_foreign if libraries else user_code.is_user)(thing.__code__.co_filename):
            return True
    elif type(thing).__module__ in ("unittest.mock", "__main__"):
        return True
    return depth > 0 and any(is_foreign(part, depth - 1, libraries=libraries) for part in _parts(thing))


def _parts(thing: Any) -> Iterator[object]:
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
