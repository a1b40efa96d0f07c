"""Pickle the user's objects once, so that any number of workers can each load them any number of times.

Every load is a new copy of the model, the arguments and the user's globals. Large tensors are mapped, not copied.
"""

from __future__ import annotations

import builtins
import dataclasses
import pickle
import random
import sys
import types
from collections.abc import Callable, Iterable, Iterator
from typing import Any, NamedTuple

import torch
from torch._dynamo.eval_frame import DisableContext, OptimizedModule

from ipy_inductor.bridge.carry import Uncarried, functions
from ipy_inductor.bridge.carry.imports import Imports
from ipy_inductor.bridge.carry.objects import libraries
from ipy_inductor.bridge.carry.objects.packer import ObjectPacker
from ipy_inductor.bridge.carry.pickling import Serializer, Unpacker
from ipy_inductor.bridge.carry.reducing import Reduced, made_by
from ipy_inductor.bridge.carry.state import Baseline
from ipy_inductor.bridge.carry.storages import SharedCopies
from ipy_inductor.bridge.jobs.base import TorchJob
from ipy_inductor.bridge.recording.calls.kept_call import (
    CompileArguments,
    as_given,
)

from . import patched_functions

_CONTENTS = "the model or an argument"


class ListOperators(TorchJob[frozenset[str]]):
    """Those that a worker has of itself. The others are packed with their kernels."""

    def perform(self, serializer: Serializer) -> frozenset[str]:
        return Baseline.of_this_process().operators


class _Binding(NamedTuple):
    """An attribute to set once all else is loaded."""

    owner: type | types.ModuleType
    name: str
    value: Any


@dataclasses.dataclass
class Loaded:
    value: Any
    module: types.ModuleType  # stands for the namespace, and has the names that were asked for
    tensors: list[torch.Tensor]  # all that these can reach, in the same order at each load
    owners: list[type | types.ModuleType]  # the user's classes and modules


@dataclasses.dataclass
class Packed:
    data: bytes
    buffers: list[bytes]
    imports: Imports
    modules: dict[int, types.ModuleType] = dataclasses.field(default_factory=dict)  # made by the first load
    kept: list[object] = dataclasses.field(default_factory=list)  # what the latest load refers to weakly
    was_loaded: bool = False

    @classmethod
    def of(
        cls,
        value: Any,
        builtin: frozenset[str],
        copies: SharedCopies,
        *,
        namespace: dict[str, Any] | None = None,
        names: Iterable[str] = (),
        mentioned: Iterable[str] = (),
    ) -> Packed:
        """`value`, and those `names` of a cell's `namespace`. Raises Uncarried.

        `builtin` names the operators that a worker has. `mentioned` are the words of source that will run there: they
        may name the user's modules, and what is in those.
        """
        mentioned = list(mentioned)
        packer = _CallPacker(builtin, copies, set(mentioned))
        module = packer.stand_in_for(namespace) if namespace is not None else None
        packer.add((value, module, patched_functions.in_this_process(), packer.imported()), _CONTENTS)
        for name in names:
            assert namespace is not None
            packer.name_next(name, namespace[name])
            packer.add([(module, name, namespace[name])], f"`{name}`")
        while bindings := list(packer.new_bindings()):
            packer.add(bindings, _CONTENTS)
        packer.add(None, _CONTENTS)
        packer.add((packer.tensors, packer.classes, packer.kept), _CONTENTS)
        data, buffers = packer.pickled()
        return cls(data, [bytes(buffer) for buffer in buffers], Imports.among((*packer.by_name, *mentioned)))

    def load(self) -> Loaded:
        """In a worker. The user's classes and modules are the same at each load, so only the latest can be run."""
        buffers = [pickle.PickleBuffer(bytearray(buffer)) for buffer in self.buffers]
        unpacker = Unpacker((self.data, buffers), [_Loader(self.modules)])
        try:
            with torch.inference_mode(False), torch.utils._python_dispatch._disable_current_modes():
                value, module, patched, _ = unpacker.load()
                for function in patched if not self.was_loaded else ():  # a change may patch it again
                    function.install()
                self.was_loaded = True
                for bindings in iter(unpacker.load, None):
                    for binding in bindings:
                        setattr(*binding)
                tensors, classes, self.kept = unpacker.load()
                return Loaded(value, module, tensors, [*classes, *self.modules.values()])
        except Uncarried:
            raise
        except Exception as error:  # unpickling runs the user's code, and imports their libraries
            raise Uncarried(f"it did not load in a worker: {type(error).__name__}: {error}") from error


@dataclasses.dataclass
class _Loader:
    modules: dict[int, types.ModuleType]

    def module(self, key: int, fields: dict[str, Any]) -> types.ModuleType:
        """Dynamo finds a function's globals by importing their module, which cloudpickle's lack."""
        module = self.modules.setdefault(key, types.ModuleType(""))
        vars(module).clear()  # of what an earlier run has left
        vars(module).update({"__name__": "__main__", **fields}, __builtins__=vars(builtins), __spec__=None)
        sys.modules[module.__name__] = module
        return module


# Stands in the pickle for the loader of each load.
_LOADER = _Loader({})


class _CallPacker(ObjectPacker):
    def __init__(self, builtin: frozenset[str], copies: SharedCopies, mentioned: set[str]) -> None:
        super().__init__(builtin, {id(_LOADER): 0}, copies)
        self._scopes = functions.SharedScopes(lambda key, names: made_by(_Loader.module, _LOADER, key, names))
        self.classes: list[type] = []  # the user's
        self._names = mentioned  # that the user's code mentions
        self._users_modules: list[types.ModuleType] = []
        self._library_owners: dict[int, type | types.ModuleType] = {}
        self._bound: set[tuple[int, str]] = set()

    def stand_in_for(self, namespace: dict[str, Any]) -> object:
        """It arrives as the module of the functions that have these globals."""
        return self._scopes._module_of(namespace)

    def imported(self) -> list[types.ModuleType]:
        """The user's modules that an `import` of a mentioned name would find loaded."""
        loaded = sys.modules.copy().items()
        named = [
            one for name, one in loaded if name != "__main__" and self._names.issuperset(name.split("."))
        ]
        return [one for one in named if type(one) is types.ModuleType and self.is_users(one)]

    def new_bindings(self) -> Iterator[_Binding]:
        """What the code so far names in the user's modules, and what the user has changed in its libraries."""
        self._library_owners.update((id(owner), owner) for owner in self.libraries.new_owners())
        for owner in [*self._users_modules, *self._library_owners.values()]:
            for name, value in list(vars(owner).items()):
                if (id(owner), name) not in self._bound and self._is_wanted(owner, name, value):
                    self._bound.add((id(owner), name))
                    self.name_next(name, value)
                    yield _Binding(owner, name, value)

    def _is_wanted(self, owner: type | types.ModuleType, name: str, value: Any) -> bool:
        if id(owner) not in self._library_owners:
            return name in self._names and not name.startswith("__")
        if type(value) is types.FunctionType:
            return self.is_patch(value)
        # One that is not installed may be the user's own, with globals that they have set.
        return functions.is_users(owner) and libraries.is_data(owner, name, value)

    def reducer_override(self, value: Any) -> Any:
        kind = type(value)
        if kind is types.CodeType:
            self._names.update(_names_in(value))
        if kind is types.ModuleType and self.is_users(value):
            self._users_modules.append(value)
            return self._scopes.empty_module(value)
        if reduced := _reduce_wrapper(value, self.is_users) or _reduce_random_function(value):
            return reduced
        if kind is types.FunctionType and self.is_users(value):
            self._users_modules += filter(self.is_users, functions.modules_imported_by(value))
        elif issubclass(kind, type) and self.is_users(value):
            self.classes.append(value)
        elif issubclass(kind, type) and issubclass(value, torch.nn.Module) and functions.found_by_name(value):
            for owner in filter(None, (value, functions.defining_module(value))):
                self._library_owners[id(owner)] = owner
        return super().reducer_override(value)


def _names_in(code: types.CodeType) -> Iterator[str]:
    yield from code.co_names
    for constant in code.co_consts:
        if isinstance(constant, types.CodeType):
            yield from _names_in(constant)
        elif isinstance(constant, str):  # for `getattr`
            yield constant


def _reduce_wrapper(value: Any, is_users: Callable[[types.ModuleType], bool]) -> Reduced | None:
    """What `torch.compile` and `torch.compiler.disable` return holds Dynamo's live state."""
    if issubclass(type(value), OptimizedModule):
        target, context = value._orig_mod, value.dynamo_ctx
    elif type(value) is types.FunctionType and value.__code__.co_filename == _EVAL_FRAME:
        cells = dict(zip(value.__code__.co_freevars, value.__closure__ or (), strict=True))
        if not {"fn", "self"} <= cells.keys():
            return None
        target, context = cells["fn"].cell_contents, cells["self"].cell_contents
        # What `Module.compile` has made is part of the module, and must not go through its `__call__` again.
        if getattr(as_given(target), "_compiled_call_impl", None) is value:
            target = as_given(target)._call_impl  # type: ignore[attr-defined]
        else:
            target = as_given(target)
        home = sys.modules.get(value.__module__)
        if home and not is_users(home) and functions.found_by_name(value):
            return None  # in a library, where a worker finds it with its decorator
    else:
        return None
    if isinstance(context, DisableContext):
        return made_by(torch.compiler.disable, target)
    return made_by(CompileArguments.wrap, CompileArguments.of(context), target)


_EVAL_FRAME = torch._dynamo.eval_frame.__file__


def _reduce_random_function(value: Any) -> Reduced | None:
    """These are methods of a hidden generator, and pickle would copy that."""
    if type(value) in (types.MethodType, types.BuiltinMethodType):
        for module in filter(None, (random, sys.modules.get("numpy.random"))):
            if getattr(module, name := value.__name__, None) is value:
                return made_by(getattr, module, name)
    return None
