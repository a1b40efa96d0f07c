"""Take back what a script has patched into its libraries, or registered with them.

Or its next run would wrap a function twice, or be told that a name is taken.
"""

from __future__ import annotations

import collections
import contextlib
import functools
import importlib.machinery
import sys
import types
from collections.abc import Callable, Container
from typing import Any

from ipy_inductor import user_code
from ipy_inductor.bridge import patch_points
from ipy_inductor.bridge.patching import Patch

_MISSING = object()
_MAX_LAYERS = 8  # of wrappers around a function


class Libraries:
    """Remembers each one's modules as they were when loaded, with their classes and their tables."""

    def __init__(self) -> None:
        self._owners: dict[int, tuple[type | dict[Any, Any], dict[Any, Any]]] = {}
        for module in list(sys.modules.values()):
            self._remember(module)
        Patch(patch_points.LOAD_MODULE, self._load).apply()

    def take_back(self, users_modules: Container[str]) -> None:
        for owner, before in list(self._owners.values()):
            for key, value in list(_contents(owner).items()):
                old = before.get(key, _MISSING)
                if value is not old and _is_users(value, users_modules):
                    _put(owner, key, old)

    def _load(
        self, original: Callable[..., types.ModuleType], spec: importlib.machinery.ModuleSpec
    ) -> types.ModuleType:
        module = original(spec)
        self._remember(module)
        return module

    def _remember(self, module: object) -> None:
        if not issubclass(type(module), types.ModuleType):
            return
        names = object.__getattribute__(module, "__dict__")  # a lazy module would load
        file = names.get("__file__")
        if isinstance(file, str) and (user_code.is_user(file) or user_code.is_ours(file)):
            return
        inside = (
            one
            for one in list(names.values())
            if type(one) in (dict, collections.OrderedDict) or issubclass(type(one), type)
        )
        for owner in (names, *inside):
            if id(owner) not in self._owners:
                self._owners[id(owner)] = owner, dict(_contents(owner))


def _contents(owner: type | dict[Any, Any]) -> Any:
    return owner if isinstance(owner, dict) else vars(owner)


def _put(owner: type | dict[Any, Any], key: Any, value: object) -> None:
    with contextlib.suppress(AttributeError, TypeError):
        if isinstance(owner, dict) and value is _MISSING:
            del owner[key]
        elif isinstance(owner, dict):
            owner[key] = value
        elif value is _MISSING:
            type.__delattr__(owner, key)
        else:
            type.__setattr__(owner, key, value)


def _is_users(value: Any, modules: Container[str]) -> bool:
    """A function or a class of theirs, a wrapper around one, or an instance."""
    for _ in range(_MAX_LAYERS):
        kind = type(value)
        if kind is types.FunctionType:
            if user_code.is_user(value.__code__.co_filename):
                return True
            value = vars(value).get("__wrapped__")
        elif kind in (staticmethod, classmethod, types.MethodType):
            value = value.__func__
        elif kind in (functools.partial, functools.partialmethod):
            value = value.func
        elif kind is property:
            value = value.fget
        else:
            module = vars(value if issubclass(kind, type) else kind).get("__module__")
            return isinstance(module, str) and module in modules
    return False
