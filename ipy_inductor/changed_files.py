"""The user's files that have changed since they were imported. Their text is no longer that of the code that runs."""

from __future__ import annotations

import contextlib
import functools
import importlib.machinery
import linecache
import os
import sys
import types
import warnings
from collections.abc import Iterator
from pathlib import Path

import psutil

from ipy_inductor import user_code

_COARSE_CLOCK = 2.0  # seconds by which a file's time, or a process's, may be off


@contextlib.contextmanager
def hidden() -> Iterator[list[str]]:
    """Gives their paths. In the block they read as empty, so that nothing is quoted from them or edited."""
    modules = (sys.modules.get(name) for name in _users_modules(tuple(sys.modules)))
    paths = [vars(one)["__file__"] for one in modules if type(one) is types.ModuleType and has_changed(one)]
    for path in paths:
        linecache.cache[path] = (0, None, [], path)
    try:
        yield paths
    finally:
        for path in paths:
            linecache.cache.pop(path, None)


def notice(path: str) -> str:
    return (
        f"{path} has changed since it was imported, so its lines are neither shown nor edited. "
        "Where torch's own message quotes it, that is the new text. Reload the module, or restart the kernel."
    )


@functools.lru_cache(maxsize=1)  # every captured cell asks, and torch has thousands of modules
def _users_modules(loaded: tuple[str, ...]) -> list[str]:
    return [name for name in loaded if _is_users(sys.modules.get(name))]


def _is_users(module: object) -> bool:
    """And Python compiled it as it stood, which pytest does not."""
    names = vars(module) if type(module) is types.ModuleType else {}
    path = names.get("__file__")
    is_plain = type(names.get("__loader__")) is importlib.machinery.SourceFileLoader
    return is_plain and isinstance(path, str) and user_code.is_user(path)


def has_changed(module: types.ModuleType) -> bool:
    """A file that is newer than this process may still have the functions that were imported from it."""
    path = vars(module).get("__file__")
    if not (isinstance(path, str) and path.endswith(".py") and os.path.exists(path)):
        return False
    status = os.stat(path)
    if status.st_mtime < psutil.Process().create_time() - _COARSE_CLOCK:
        return False
    written = _codes_in(path, status.st_mtime_ns, status.st_size)
    owners = [module, *(one for one in list(vars(module).values()) if issubclass(type(one), type))]
    values = (value for owner in owners for value in list(vars(owner).values()))
    codes = (function.__code__ for value in values for function in _functions_behind(value))
    return any(code.co_filename == path and code not in written for code in codes)


def _functions_behind(value: object) -> Iterator[types.FunctionType]:
    """With those that decorators have wrapped."""
    if type(value) in (staticmethod, classmethod):
        value = value.__func__  # type: ignore[attr-defined]
    value = value.fget if type(value) is property else value
    while type(value) is types.FunctionType:
        yield value
        value = vars(value).get("__wrapped__")


@functools.lru_cache(maxsize=256)
def _codes_in(path: str, time: int, size: int) -> frozenset[types.CodeType]:
    """Code objects are equal if their instructions, names, constants and lines are. `time` and `size` are the key."""
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # the user saw them at the import
            waiting = [compile(Path(path).read_bytes(), path, "exec", dont_inherit=True)]
    except (OSError, SyntaxError, ValueError):
        return frozenset()
    for code in waiting:
        waiting += [one for one in code.co_consts if isinstance(one, types.CodeType)]
    return frozenset(waiting)
