"""Objects that belong to a process: locks, weak references, progress bars, threads and their like."""

from __future__ import annotations

import contextvars
import functools
import logging
import queue
import sys
import threading
import weakref
from typing import Any

from .. import functions
from ..reducing import Reduced, made_by

# Pickle would copy these, and the copy would wait for ever, or close or kill what is the kernel's.
_STAY = (
    ("threading", "Thread"),
    ("subprocess", "Popen"),
    ("psutil", "Process"),
    ("multiprocessing.process", "BaseProcess"),
    ("multiprocessing.connection", "_ConnectionBase"),
    ("multiprocessing.managers", "BaseProxy"),
    ("concurrent.futures._base", "Executor"),
    ("asyncio.events", "AbstractEventLoop"),
    ("socket", "socket"),
    ("IPython.core.interactiveshell", "InteractiveShell"),
    ("ipywidgets", "Widget"),
    ("wandb.sdk.wandb_run", "Run"),
)
_EVENT_WRITERS = (
    ("tensorboard.summary.writer.event_file_writer", "EventFileWriter"),
    ("tensorboardX.event_file_writer", "EventFileWriter"),
)
_LOCKS = {type(threading.Lock()): "Lock", type(threading.RLock()): "RLock"}
_BAR_SETTINGS = ("iterable", "desc", "total", "unit", "disable")


def must_stay(value: Any) -> bool:
    is_served = issubclass(type(value), queue.Queue) and bool(
        value.not_empty._waiters or value.not_full._waiters
    )
    return is_served or _is_one_of(value, *_STAY)


def reduce(value: Any, kept: list[object]) -> Reduced | None:
    """`kept` is a list that lives as long as the copies do."""
    kind = type(value)
    if kind in _LOCKS:
        return made_by(_lock, _LOCKS[kind])
    if _is_one_of(value, *(("multiprocessing.synchronize", name) for name in _LOCKS.values())):
        return made_by(_lock, kind.__name__)
    if kind is threading.local:
        return Reduced(kind, ()).then(_fill_local, dict(vars(value)))
    if kind is contextvars.ContextVar:
        return made_by(_variable, value.name, _value_in(value))
    if kind is functools._lru_cache_wrapper and _is_users_cache(value):
        return made_by(_cached, value.__wrapped__, value.cache_parameters())
    if issubclass(kind, logging.FileHandler):  # it may open its file again, with "w"
        return made_by(logging.NullHandler)
    if _is_one_of(value, *_EVENT_WRITERS):
        return made_by(_NoEvents, value.get_logdir())
    if _is_one_of(value, ("tqdm.std", "tqdm")) and kind.__module__.startswith("tqdm."):
        settings = {name: getattr(value, name) for name in _BAR_SETTINGS if hasattr(value, name)}
        return made_by(_bar, {**settings, "initial": value.n})
    return _reduce_weak(value, kept)


def _is_one_of(value: object, *classes: tuple[str, str]) -> bool:
    found = (vars(sys.modules[module]).get(name) for module, name in classes if sys.modules.get(module))
    return any(one in type(value).__mro__ for one in found)


def _is_users_cache(cache: Any) -> bool:
    return bool(hasattr(cache.__wrapped__, "__code__") and functions.is_users(cache.__wrapped__))


def _reduce_weak(value: Any, kept: list[object]) -> Reduced | None:
    kind = type(value)
    if kind in (weakref.ref, weakref.WeakMethod):
        return made_by(_weak, kind, value(), kept)
    if kind in weakref.ProxyTypes:
        return made_by(_weak, weakref.proxy, value.__reduce_ex__.__self__, kept)
    if kind in (weakref.WeakKeyDictionary, weakref.WeakValueDictionary):
        return Reduced(kind, ()).then(_fill_weak, (list(value.items()), kept))
    if kind is weakref.WeakSet:
        return Reduced(kind, ()).then(_fill_weak, (list(value), kept))
    return None


def _weak(make: Any, referent: object, kept: list[object]) -> object:
    if referent is None:
        return weakref.ref(set[None]())  # dead at once
    # What keeps it alive in the kernel may not have come along.
    kept.append(referent)
    return make(referent)


def _fill_weak(container: Any, state: tuple[list[object], list[object]]) -> None:
    items, kept = state
    kept.append(items)
    container.update(items)


def _fill_local(local: threading.local, names: dict[str, object]) -> None:
    vars(local).update(names)


def _lock(name: str) -> object:
    return getattr(threading, name)()


def _value_in(variable: contextvars.ContextVar[Any]) -> dict[str, object]:
    try:
        return {"default": variable.get()}
    except LookupError:
        return {}


def _variable(name: str, default: dict[str, object]) -> object:
    return contextvars.ContextVar(name, **default)


def _cached(function: Any, parameters: dict[str, Any]) -> object:
    return functools.lru_cache(**parameters)(function)


class _NoEvents:
    """For TensorBoard's writer, whose thread stays in the kernel."""

    def __init__(self, folder: str) -> None:
        self._folder = folder

    def get_logdir(self) -> str:
        return self._folder

    def _ignore(self, *_: object) -> None:
        pass

    add_event = flush = close = reopen = _ignore


class _Nowhere:
    def write(self, text: str) -> int:
        return len(text)

    def flush(self) -> None:
        pass


def _bar(settings: dict[str, object]) -> object:
    return functions.global_named("tqdm.std", "tqdm")(file=_Nowhere(), **settings)
