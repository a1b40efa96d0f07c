"""Free what a script has left in memory, so that a worker has room to run it again."""

from __future__ import annotations

import ast
import gc
import linecache
import sys
import traceback
from collections.abc import Iterable, Iterator
from typing import Any, NoReturn

import tblib
import torch

from ipy_inductor.bridge.carry import Uncarried, functions
from ipy_inductor.bridge.carry.storages import storage_bytes

from . import reachable
from .call_list import CallList

_TRIFLE_BYTES = 1 << 20
_WITH_FRAMES = {"_torch_dynamo_tracer_output", "first_useful_frame"}  # attributes of torch's exceptions
_TOO_LARGE = (
    "its tensors were freed to make room for the search, being more than InductorMagics.max_trial_bytes"
)


class _Freed:
    """In a variable's place, so that a kept call which needs it gives the true reason."""

    def __reduce__(self) -> NoReturn:
        raise Uncarried(_TOO_LARGE)


def free(calls: CallList, error: BaseException | None, max_bytes: int) -> None:
    """`error` is what ended the script. Its traceback can still be printed."""
    _free_variables(calls, max_bytes)
    _free_frames(error)
    torch._dynamo.reset()  # its caches hold models too
    gc.collect()
    if torch.cuda.is_initialized():
        torch.cuda.empty_cache()


def _free_variables(calls: CallList, max_bytes: int) -> None:
    """The calls stay if they fit in `max_bytes`, and so do the globals that functions read, as far as they fit too."""
    kept = _tensors_in([call.holding.get() for call in calls if not call.holding.is_gone])
    fits = _size(kept.values()) <= max_bytes
    for call in calls:
        _ = call.module_count  # the search's budget goes by it, so it is counted while the model is there
        if fits:
            call.holding.loosen([])  # the names that kept its model alive are about to go
        else:
            call.holding.drop(_TOO_LARGE)
    if not fits:
        kept.clear()
    for names in _users_namespaces():
        read = _read_by_functions(names.get("__file__", "")) if calls and fits else set()
        for name, value in list(names.items()):
            if name.startswith("__") or reachable.is_namespace(value):
                continue
            own = {key: one for key, one in _tensors_in([value]).items() if key not in kept}
            if (size := _size(own.values())) <= _TRIFLE_BYTES:
                continue
            if name in read and _size(kept.values()) + size <= max_bytes:
                kept |= own
            else:
                names[name] = _Freed()


def _free_frames(error: BaseException | None) -> None:
    waiting, seen = [error], set[int]()
    while waiting:
        if (one := waiting.pop()) is not None and id(one) not in seen:
            seen.add(id(one))
            waiting += [one.__cause__, one.__context__]
            for name in vars(one).keys() & _WITH_FRAMES:
                vars(one)[name] = None
            if one.__traceback__:
                traceback.clear_frames(one.__traceback__)  # Python 3.10 has it on its stack too
                # A copy of its files and lines, since even a frame that is cleared holds its function.
                one.__traceback__ = tblib.Traceback(one.__traceback__).as_traceback()


def _users_namespaces() -> Iterator[dict[str, Any]]:
    for module in list(sys.modules.values()):
        if type(module) is type(sys) and "__file__" in vars(module) and functions.is_users(module):
            yield vars(module)


def _tensors_in(values: Iterable[object]) -> dict[int, Any]:
    """And NumPy's arrays, which the garbage collector does not list."""
    found: dict[int, Any] = {}
    for value, _ in reachable.walk(values, reachable.is_namespace):
        is_plain = issubclass(type(value), (dict, list, tuple)) or type(value).__module__ != "builtins"
        parts = gc.get_referents(value) if is_plain and not reachable.is_namespace(value) else []
        found |= {id(one): one for one in (value, *parts) if _is_data(one)}
    return found


def _is_data(value: object) -> bool:
    numpy = sys.modules.get("numpy")
    return issubclass(type(value), torch.Tensor) or (numpy is not None and type(value) is numpy.ndarray)


def _size(data: Iterable[Any]) -> int:
    data = list(data)
    return storage_bytes(data) + sum(one.nbytes for one in data if not isinstance(one, torch.Tensor))


def _read_by_functions(path: str) -> set[str]:
    try:
        tree = ast.parse("".join(linecache.getlines(path)))
    except (SyntaxError, ValueError):  # the file has changed since it was loaded
        return set()
    bodies = (node for node in ast.walk(tree) if isinstance(node, (ast.FunctionDef, ast.Lambda)))
    return {node.id for body in bodies for node in ast.walk(body) if isinstance(node, ast.Name)}
