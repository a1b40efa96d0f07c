"""Wrap torch's internals for a while, without importing them and without depending on their being there."""

from __future__ import annotations

import contextlib
import dataclasses
import functools
import importlib.abc
import importlib.machinery
import sys
import threading
import types
from collections.abc import Callable, Iterator, Sequence
from typing import Any, ParamSpec, TypeVar

from .patch_points import PatchPoint

# The parameters and the result of a function that a hook passes through.
P = ParamSpec("P")
R = TypeVar("R")

_ORIGINAL = "_ipy_inductor_original"
_lock = threading.RLock()


@dataclasses.dataclass(eq=False)
class Patch:
    point: PatchPoint
    hook: Callable[..., Any]  # called with the original, then the arguments

    @contextlib.contextmanager
    def applied(self) -> Iterator[None]:
        undo = self.apply()
        try:
            yield
        finally:
            undo()

    def apply(self) -> Callable[[], None]:
        """Imports the module if need be. Returns the function that undoes it."""
        if self.point.module not in sys.modules:
            importlib.import_module(self.point.module)
        owner, attribute, found = self.point.resolve()
        descriptor = type(found) if isinstance(found, (classmethod, staticmethod)) else None
        function, hook = found.__func__ if descriptor else found, self.hook
        live = True

        @functools.wraps(function)
        def wrapper(*args: Any, **kwargs: Any) -> Any:
            # Someone may still hold the wrapper after it has been taken out.
            return hook(function, *args, **kwargs) if live else function(*args, **kwargs)

        if hasattr(function, "cache_clear"):
            vars(wrapper)["cache_clear"] = function.cache_clear
        mark(wrapper, found)
        replacement = descriptor(wrapper) if descriptor else wrapper
        setattr(owner, attribute, replacement)

        def undo() -> None:
            nonlocal live
            live = False
            if vars(owner).get(attribute) is replacement:
                setattr(owner, attribute, found)

        return undo


def mark(wrapper: Callable[..., object], stands_for: object) -> None:
    vars(wrapper)[_ORIGINAL] = (id(wrapper), stands_for)


def unmark(wrapper: Callable[..., object]) -> None:
    vars(wrapper).pop(_ORIGINAL, None)


def original(value: Any) -> Any:
    """What one of our wrappers stands for; anything else as it is."""
    while True:
        function = value.__func__ if type(value) in (classmethod, staticmethod) else value
        marked = vars(function).get(_ORIGINAL) if type(function) is types.FunctionType else None
        if marked is None or marked[0] != id(function):  # `functools.wraps` copies the mark
            return value
        value = marked[1]


class Patches(importlib.abc.MetaPathFinder):
    """Patches that are in place while anyone uses them, each from the moment its module is loaded."""

    def __init__(self, *patches: Patch) -> None:
        self.patches = patches
        self.missing: dict[str, str] = {}  # feature -> the name that torch lacks
        self._users = 0
        self._undo: list[Callable[[], None]] = []
        self._waiting: list[Patch] = []

    @contextlib.contextmanager
    def applied(self) -> Iterator[None]:
        self.acquire()
        try:
            yield
        finally:
            self.release()

    def acquire(self) -> None:
        with _lock:
            self._users += 1
            if self._users == 1:
                self.missing = {}
                self._waiting = list(self.patches)
                for module in {patch.point.module for patch in self.patches} & sys.modules.keys():
                    self._loaded(module)
                if self._waiting:
                    sys.meta_path.insert(0, self)

    def release(self) -> None:
        with _lock:
            self._users -= 1
            if not self._users:
                self._waiting = []
                if self in sys.meta_path:
                    sys.meta_path.remove(self)
                while self._undo:
                    self._undo.pop()()

    def find_spec(
        self, fullname: str, path: Sequence[str] | None, target: types.ModuleType | None = None
    ) -> importlib.machinery.ModuleSpec | None:
        if not any(patch.point.module == fullname for patch in self._waiting):
            return None
        later = [one for one in sys.meta_path[sys.meta_path.index(self) + 1 :] if hasattr(one, "find_spec")]
        spec = next(filter(None, (finder.find_spec(fullname, path, target) for finder in later)), None)
        if spec and spec.loader:
            loader, execute = spec.loader, spec.loader.exec_module

            def execute_then_patch(module: types.ModuleType) -> None:
                vars(loader).pop("exec_module", None)
                execute(module)
                self._loaded(fullname)

            vars(loader)["exec_module"] = execute_then_patch
        return spec

    def _loaded(self, module: str) -> None:
        with _lock:
            for patch in [patch for patch in self._waiting if patch.point.module == module]:
                self._waiting.remove(patch)
                try:
                    self._undo.append(patch.apply())
                except Exception:  # whatever torch has put there, its import must go on
                    self.missing[patch.point.feature] = str(patch.point)
