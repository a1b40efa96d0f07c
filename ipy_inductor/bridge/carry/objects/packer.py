"""The pickler for what a replay runs on. One object that cannot be copied costs only that object."""

from __future__ import annotations

import pickle
import sys
import types
from typing import Any

import torch
from torch._subclasses.fake_tensor import FakeTensor

from ipy_inductor import user_code

from .. import Uncarried, finalizers, functions, storages
from ..pickling import Packer, name_in_process
from . import fallible, files, of_the_process, of_torch, stand_ins
from .libraries import Libraries

_CODE = (type, types.FunctionType, types.ModuleType, types.CodeType)


class ObjectPacker(Packer):
    """A reducer that raises loses the whole pickle, so each object is reduced here, where that can be caught."""

    def __init__(self, builtin: frozenset[str], known: dict[int, int], copies: storages.SharedCopies) -> None:
        super().__init__(builtin, runnable=True, known=known, copies=copies)
        self.libraries = Libraries()
        self.tensors: list[torch.Tensor] = []
        self.kept: list[object] = []  # whoever loads must keep its copy of this for as long as the others
        self.by_name: set[str] = set()  # the modules that a worker will import
        self._tables: list[dict[Any, Any]] = []  # in which to look for an object's name

    def is_users(self, thing: type | types.FunctionType | types.ModuleType) -> bool:
        return functions.is_users(thing) and not self.libraries.has(functions.defining_module(thing))

    def is_patch(self, function: types.FunctionType) -> bool:
        """Of one that is found in a library: it is the user's, or they have given it new code."""
        path = function.__code__.co_filename
        is_as_imported = path == function.__globals__.get("__file__")
        return user_code.is_user(path) and (self.is_users(function) or not is_as_imported)

    def name_next(self, name: str, value: object) -> None:
        """For a value that will be added outside any dict."""
        self._tables.append({name: value})

    def persistent_id(self, value: object) -> int | tuple[str, str] | None:
        if type(value) is dict:
            self._tables.append(value)
        return name_in_process(value) or super().persistent_id(value)

    def reducer_override(self, value: Any) -> Any:
        kind = type(value)
        if issubclass(kind, (type, types.FunctionType, types.ModuleType)) and (
            home := functions.defining_module(value)
        ):
            self.by_name.add(home.__name__)
        if kind is types.FunctionType and not self.is_users(value) and self.is_patch(value):
            return functions.reduce_closure(value, sys.modules[value.__globals__["__name__"]])
        if issubclass(kind, _CODE) or str(kind.__module__).startswith("ipy_inductor.bridge."):
            return super().reducer_override(value)
        if of_the_process.must_stay(value):
            return stand_ins.reduce(value, self._name_of(value))
        try:
            return self._reduce(value)
        except (RecursionError, MemoryError):
            raise
        except Exception as error:  # from the class's own code, whatever that is
            is_bare_refusal = isinstance(error, (TypeError, NotImplementedError))
            return stand_ins.reduce(value, self._name_of(value), None if is_bare_refusal else str(error))

    def _reduce(self, value: Any) -> Any:
        kind = type(value)
        if issubclass(kind, torch.Tensor) and not issubclass(kind, FakeTensor):
            return self._reduce_tensor(value)
        if reduced := files.reduce(value) or of_the_process.reduce(value, self.kept):
            return fallible.guarded(value, reduced)
        if issubclass(kind, torch.ScriptObject):  # a quantized layer's weights, say
            return self._reduce_object(value)
        return super().reducer_override(value)

    def _reduce_tensor(self, tensor: torch.Tensor) -> Any:
        if of_torch.is_computed(tensor):
            return of_torch.reduce_computed(tensor)
        reduced = of_torch.reduce_tensor(tensor, self._tensor)
        self.tensors.append(tensor)
        return reduced

    def _reduce_object(self, value: Any) -> Any:
        reduced = of_torch.reduce(value) or self._as_its_class_says(value)
        if not isinstance(reduced, str):
            return fallible.guarded(value, finalizers.disarmed(value, reduced))
        # The name of a global, which must lead to it in a worker too.
        pickle.dumps(value)
        home = functions.defining_module(value)
        if home and self.is_users(home):
            raise Uncarried("it can only be found by its name")
        return reduced

    def _name_of(self, value: object) -> str | None:
        for table in reversed(self._tables):
            for name, held in list(table.items()):
                is_inside = type(held) in (list, tuple) and any(item is value for item in held)
                if type(name) is str and (held is value or is_inside):
                    return name
        return None
