"""The pickler for everything that crosses between kernel and worker."""

from __future__ import annotations

import contextlib
import enum
import functools
import gc
import io
import itertools
import marshal
import pickle
import sys
import threading
import types
import weakref
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import cloudpickle
import sympy
import torch
from torch._library.custom_ops import CustomOpDef
from torch._subclasses.fake_tensor import FakeTensorMode
from torch.fx.experimental.symbolic_shapes import ShapeEnv
from torch.utils._config_module import SubConfigProxy

from . import (
    Uncarried,
    finalizers,
    functions,
    fx_graphs,
    operators,
    shapes,
    storages,
    tensors,
    triton_kernels,
)
from .imports import Imports
from .reducing import Reduced, made_by

Pickled = tuple[bytes, Sequence[pickle.PickleBuffer | bytearray]]  # a pickle and its out-of-band buffers

_INDUCTOR = ("torch._inductor",)
_CONTAINERS = (list, dict, set, bytearray)
# Of the rest, these cannot change, or only refer to what can.
_UNCHANGING = (
    str, bytes, int, float, complex, tuple, frozenset, range, slice, enum.Enum, property, staticmethod, classmethod,
    types.BuiltinFunctionType, types.MethodType, types.CodeType, types.CellType, types.ModuleType,
    types.MappingProxyType, torch.dtype, torch.device, CustomOpDef, SubConfigProxy,
    torch._ops.OperatorBase, torch._ops.OpOverloadPacket,
)  # fmt: skip
# A pass that holds one of these, or a method of it, means the process's own.
_OF_THE_PROCESS = (
    ("random", "_inst"),
    ("numpy.random.mtrand", "_rand"),
    ("torch", "default_generator"),
    ("os", "environ"),
)
_HAS_OWN_REDUCER = (
    str, bytes, int, float, tuple, frozenset, type(None), type, enum.Enum, types.FunctionType,
    types.BuiltinFunctionType, types.ModuleType, sympy.Basic, torch.dtype,
    torch._ops.OperatorBase, torch._ops.OpOverloadPacket,
)  # fmt: skip
_NOT_THE_USERS = ("ipy_inductor.", "typing", "torch._ops")
_ENUMERATIONS = (torch.memory_format, torch.layout, torch.qscheme)
# cloudpickle's list of modules that go by value belongs to the whole process.
_registering = threading.RLock()


class _Global(NamedTuple):
    module: str
    name: str
    value: object  # kept, so that its id is not reused


@functools.lru_cache(maxsize=1)
def _inductors_globals(module_count: int) -> dict[int, _Global]:
    """Tables and sentinels that both processes have, by id. A pass that mentions one means the worker's.

    The argument is the cache's key: look again only after an import.
    """
    found: dict[int, _Global] = {}
    for name, module in functions.loaded_modules(_INDUCTOR):
        for attribute, value in list(vars(module).items()):
            if not (attribute.startswith("__") or issubclass(type(value), _HAS_OWN_REDUCER)):
                found.setdefault(id(value), _Global(name, attribute, value))
    return found


def name_in_process(value: object) -> tuple[str, str] | None:
    if not isinstance(value, (str, int, tuple)):
        for module, name in _OF_THE_PROCESS:
            if module in sys.modules and vars(sys.modules[module]).get(name) is value:
                return module, name
    return None


@contextlib.contextmanager
def _collector_paused() -> Iterator[None]:
    """A large graph's many small parts set off a collection of the whole kernel, which finds none of them dead."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()


class Packer(cloudpickle.Pickler):
    """Pickles a series of values with one memo, so that they can be loaded, and acted on, one by one.

    `builtin` names the operators that the receiver has (None: all). `known` maps the ids of objects that
    the receiver has to their positions in its list of them. Large tensors go through `copies`, if given.
    """

    def __init__(
        self,
        builtin: frozenset[str] | None,
        *,
        runnable: bool = False,
        known: Mapping[int, int] | None = None,
        copies: storages.SharedCopies | None = None,
    ) -> None:
        self._file = io.BytesIO()
        self._buffers: list[pickle.PickleBuffer] = []
        super().__init__(self._file, protocol=5, buffer_callback=self._buffers.append)
        self._builtin, self._runnable, self._known = builtin, runnable, known or {}
        self._globals = _inductors_globals(len(functions.loaded_modules(_INDUCTOR)))
        self._tensor = tensors.TensorReducer(copies)
        self._by_value: list[types.ModuleType] = []
        self._stand_ins: dict[int, functions.NameOnly] = {}
        self._scopes = functions.SharedScopes()
        self._watching = False
        self.watched: dict[int, object] = {}  # all that was met in values added with `watch`
        # What must be itself again on the way back: the user's objects, real tensors, shape state.
        self.originals: dict[int, object] = {}
        self.has_user_code = False
        self.imports = Imports()

    def add(self, value: object, what: str, *, watch: bool = False) -> None:
        """`what` names the value in the reason if it fails. With `watch`, its mutable parts are originals too."""
        self._watching = watch
        try:
            with self._user_modules_by_value(), _collector_paused():
                self.dump(value)
        except Uncarried:
            raise
        except Exception as error:
            raise Uncarried(f"{what} cannot be sent to a worker: {type(error).__name__}: {error}") from error
        finally:
            self._watching = False

    def pickled(self) -> Pickled:
        return self._file.getvalue(), self._buffers

    def is_users(self, thing: type | types.FunctionType | types.ModuleType) -> bool:
        """And so goes by value."""
        return functions.is_users(thing)

    def persistent_id(self, value: object) -> int | tuple[str, str] | None:
        key = id(value)
        if key in self._known:
            return self._known[key]
        if key in self._globals:
            return self._globals[key][:2]
        if self._watching:
            if name := name_in_process(value):
                return name
            self.watched[key] = value
            if isinstance(value, _CONTAINERS):
                self.originals[key] = value
        return None

    def reducer_override(self, value: Any) -> Any:
        kind = type(value)
        if issubclass(kind, (type, types.FunctionType)):
            return self._reduce_code(value)
        if issubclass(kind, sympy.Basic):
            return NotImplemented
        if issubclass(kind, torch.Tensor):
            if kind in (torch.Tensor, torch.nn.Parameter):
                self.originals[id(value)] = value
            return self._tensor(value)
        if kind in (torch.SymInt, torch.SymFloat, torch.SymBool):
            return shapes.reduce_symbol(value)
        if issubclass(kind, (ShapeEnv, FakeTensorMode)):
            self.originals[id(value)] = value
            return shapes.reduce_shape_env(value) if kind is ShapeEnv else shapes.reduce_fake_mode(value)
        if self._watching and not (
            issubclass(kind, _UNCHANGING) or kind.__module__.startswith(_NOT_THE_USERS)
        ):
            self.originals[id(value)] = value
        return self._reduce_graph_part(value) or self._reduce_other(value)

    def _reduce_graph_part(self, value: object) -> Reduced | None:
        kind = type(value)
        if issubclass(kind, torch._ops.OpOverload):
            return operators.reduce_overload(value, self._builtin, self._runnable)
        if issubclass(kind, torch._ops.OpOverloadPacket):
            return operators.reduce_packet(value, self._builtin)
        if issubclass(kind, torch._ops.HigherOrderOperator):
            return operators.reduce_higher_order(value)
        if issubclass(kind, (torch._ops._OpNamespace, torch._ops._Ops)):
            return operators.reduce_namespace(value)
        if kind is CustomOpDef:
            return operators.reduce_custom_op(value)
        if issubclass(kind, torch.fx.GraphModule):
            return fx_graphs.reduce_module(value)
        if kind is torch.fx.Graph:
            # A graph that a pass has kept comes back with its module.
            return fx_graphs.reduce_graph(value, self._name_only, with_owner=self._builtin is None)
        if kind is torch.fx.Node:
            return fx_graphs.reduce_node(value)
        return None

    def _reduce_other(self, value: Any) -> Any:
        kind = type(value)
        if kind is types.CodeType:
            # Its file name says whose line failed, and cloudpickle drops it:
            # https://github.com/cloudpipe/cloudpickle/pull/560
            return made_by(marshal.loads, marshal.dumps(value))
        if kind is Imports:
            self.imports = Imports(self.imports.packages | value.packages)
        if kind in _ENUMERATIONS:
            return getattr, (torch, str(value).removeprefix("torch."))
        if kind is itertools.count:
            return shapes.reduce_counter(value)
        if kind is not types.ModuleType and issubclass(kind, types.ModuleType):  # config modules, backends
            return made_by(functions.module_named, value.__name__)
        if kind is SubConfigProxy:
            return SubConfigProxy, (value._config, value._prefix)
        if issubclass(kind, (torch.ScriptObject, weakref.ref)) or kind.__name__ == "FakeScriptObject":
            raise Uncarried(f"a {kind.__name__} object lives only in the kernel")
        if triton_kernels.is_jit_function(value):
            return triton_kernels.reduce_jit_function(value)
        if kind is types.ModuleType and self.is_users(value):
            self._send_by_value(value)
            if self._builtin is not None and value.__name__ != "__main__":
                self.originals[id(value)] = value
                return self._scopes.module(value)
        return self._reduce_object(value)

    def _reduce_object(self, value: Any) -> Any:
        if self._builtin is not None and finalizers.has_finalizer(value):
            return finalizers.disarmed(value, self._as_its_class_says(value))
        return NotImplemented

    def _as_its_class_says(self, value: Any) -> Any:
        reducer = self.dispatch_table.get(type(value))
        return reducer(value) if reducer else value.__reduce_ex__(5)

    def _reduce_code(self, value: type | types.FunctionType) -> Any:
        module = functions.defining_module(value)
        if self.is_users(value):
            self.originals[id(value)] = value
            self._send_by_value(module)
            reduced = super().reducer_override(value)
            if isinstance(value, types.FunctionType) and reduced is not NotImplemented:
                return self._scopes.function(value, Reduced(*reduced))
            return reduced
        if module and not functions.found_by_name(value):
            if isinstance(value, types.FunctionType):
                if self._watching:
                    self.originals[id(value)] = value
                return functions.reduce_closure(value, module)
            if reduced := functions.reduce_generated_class(value):
                return reduced
        return super().reducer_override(value)

    def _name_only(self, thing: Any) -> object:
        module = getattr(thing, "__module__", None) or "torch"
        if id(thing) in self.originals or not hasattr(thing, "__name__"):
            return thing if isinstance(thing, (str, type, types.FunctionType)) else str(thing)
        if module.partition(".")[0] in ("torch", "_operator") and (
            not isinstance(thing, (type, types.FunctionType)) or functions.found_by_name(thing)
        ):
            return thing
        return self._stand_ins.setdefault(id(thing), functions.NameOnly(thing))

    def _send_by_value(self, module: types.ModuleType | None) -> None:
        self.has_user_code = True
        if module and module.__name__ not in {"__main__", *cloudpickle.list_registry_pickle_by_value()}:
            cloudpickle.register_pickle_by_value(module)
            self._by_value.append(module)

    @contextlib.contextmanager
    def _user_modules_by_value(self) -> Iterator[None]:
        with _registering:
            try:
                yield
            finally:
                while self._by_value:
                    cloudpickle.unregister_pickle_by_value(self._by_value.pop())


class Unpacker(pickle.Unpickler):
    def __init__(self, pickled: Pickled, known: Sequence[object] = ()) -> None:
        super().__init__(io.BytesIO(pickled[0]), buffers=pickled[1])
        self._known = known

    def persistent_load(self, reference: int | tuple[str, str]) -> object:
        return self._known[reference] if isinstance(reference, int) else functions.global_named(*reference)


class Serializer:
    """Carries values either way between two processes that hold matching lists of originals."""

    def __init__(self, originals: Sequence[object]) -> None:
        self.originals = originals
        self._positions = {id(value): position for position, value in enumerate(originals)}

    def pack(self, value: object) -> Pickled:
        packer = Packer(None, known=self._positions)
        packer.add(value, "the compiler's result")
        data, buffers = packer.pickled()
        return data, [bytearray(buffer) for buffer in buffers]

    def unpack(self, pickled: Pickled) -> Any:
        return Unpacker(pickled, self.originals).load()
