"""Bring back what passes did to the objects that went with them. Any other change is a reason for doubt."""

from __future__ import annotations

import collections
import contextlib
import dataclasses
import functools
import io
import random
import sys
import types
import zlib
from collections.abc import Iterable, Sequence
from typing import Any

import torch
from torch._subclasses.fake_tensor import FakeTensorMode
from torch.fx.experimental.symbolic_shapes import ShapeEnv

from .. import Uncarried, functions
from ..fingerprints import describe
from ..pickling import Packer
from .namespaces import are_identical

# A subclass is filled by the methods of the first of these that it derives from, never by its own.
_CONTAINERS = (collections.OrderedDict, dict, list, collections.deque, bytearray, set)
_CODE = (type, types.FunctionType, types.ModuleType)
_Fields = dict[str | int, object]  # a closure's cells are numbered


@dataclasses.dataclass
class Mutation:
    position: int  # among the originals
    assigned: _Fields = dataclasses.field(default_factory=dict)
    deleted: list[str | int] = dataclasses.field(default_factory=list)
    items: list[object] | None = None  # of a container; a dict's keys and values alternate
    state: object = None  # an array's values, a stream's text, a generator's state

    def apply(self, originals: Sequence[Any]) -> None:
        value = originals[self.position]
        for key, item in self.assigned.items():
            _assign(value, key, item)
        for key in self.deleted:
            _delete(value, key)
        if self.items is not None:
            _fill(value, self.items)
        if self.state is not None:
            _set_state(value, self.state)


class MutationWatch:
    """In the worker. Tensors are watched only `with_tensors`, since that reads all their bytes."""

    def __init__(self, originals: Sequence[object], *, with_tensors: bool) -> None:
        self._originals = originals
        skipped = (ShapeEnv, FakeTensorMode) if with_tensors else (ShapeEnv, FakeTensorMode, torch.Tensor)
        watched = {n: value for n, value in enumerate(originals) if not isinstance(value, skipped)}
        self._before = {n: _Snapshot(value) for n, value in watched.items() if _can_be_restored(value)}
        self._digests = {n: self._digest(watched[n]) for n in watched.keys() - self._before.keys()}

    def mutations(self) -> list[Mutation]:
        """Raises Uncarried if something changed that cannot be brought back."""
        for position, digest in self._digests.items():
            if self._digest(self._originals[position]) != digest:
                raise Uncarried(_changed(self._originals[position]))
        found = (
            before.mutation(position, self._originals[position]) for position, before in self._before.items()
        )
        return [mutation for mutation in found if mutation]

    @functools.cached_property
    def _watched_apart(self) -> dict[int, int]:
        kinds = (*_CODE, *_with_state(), ShapeEnv, FakeTensorMode, torch.Tensor)
        return {id(value): n for n, value in enumerate(self._originals) if isinstance(value, kinds)}

    def _digest(self, value: object) -> int:
        packer = Packer(None, known=self._watched_apart)
        packer.add(value, f"the {type(value).__name__} that a pass holds")
        data, buffers = packer.pickled()
        return functools.reduce(lambda digest, part: zlib.crc32(part, digest), buffers, zlib.crc32(data))


class _Snapshot:
    def __init__(self, value: object) -> None:
        self._fields, self._items, self._form = _fields(value), _items(value), _form(value)
        self._state = describe(_state(value))

    def mutation(self, position: int, value: object) -> Mutation | None:
        now, before = _Snapshot(value), self._fields
        if now._form != self._form:
            raise Uncarried(_changed(value))
        mutation = Mutation(
            position,
            {key: new for key, new in now._fields.items() if key not in before or before[key] is not new},
            [key for key in before if key not in now._fields],
            None if are_identical(now._items, self._items) else now._items,
            None if now._state == self._state else _state(value),
        )
        is_changed = mutation.assigned or mutation.deleted or mutation.items is not None
        return mutation if is_changed or mutation.state is not None else None


def _changed(value: object) -> str:
    return f"a pass changed an object of type {type(value).__name__} in a way that cannot be brought back from a worker"


def _with_state() -> tuple[type, ...]:
    """The classes whose `__setstate__` works on an object in use."""
    numpy = sys.modules.get("numpy.random")
    generators = (numpy.BitGenerator, numpy.RandomState) if numpy else ()
    return (io.StringIO, io.BytesIO, random.Random, torch.Generator, *generators)


def _is_array(value: Any) -> bool:
    numpy = sys.modules.get("numpy")
    return bool(numpy and type(value) is numpy.ndarray and not value.dtype.hasobject)


def _can_be_restored(value: object) -> bool:
    kinds = (*_CODE, *_CONTAINERS, *_with_state(), torch.Tensor, types.SimpleNamespace, functools.partial)
    if isinstance(value, kinds) or _is_array(value):
        return True
    # Pickle takes an ordinary object apart into its fields. What has its own way may keep state elsewhere.
    kind = type(value)
    chooses_state = getattr(kind, "__getstate__", None) is not getattr(object, "__getstate__", None)
    return (
        kind.__reduce__ is object.__reduce__
        and kind.__reduce_ex__ is object.__reduce_ex__
        and (not chooses_state or isinstance(value, torch.nn.Module) or dataclasses.is_dataclass(value))
    )


def _slots(kind: type) -> dict[str, types.MemberDescriptorType]:
    return {
        name: slot
        for base in kind.__mro__
        if "__slots__" in vars(base)
        for name, slot in vars(base).items()
        if isinstance(slot, types.MemberDescriptorType)
    }


def _fields(value: object) -> _Fields:
    fields: _Fields = dict(getattr(value, "__dict__", {}))
    for name, slot in _slots(type(value)).items():
        with contextlib.suppress(AttributeError):
            fields[name] = slot.__get__(value)
    if isinstance(value, types.FunctionType):
        # A library's globals are not copies, and are watched where they are.
        if functions.defining_module(value) is None:
            fields.update({f"{_GLOBAL}{name}": item for name, item in value.__globals__.items()})
        for index, cell in enumerate(value.__closure__ or ()):
            with contextlib.suppress(ValueError):
                fields[index] = cell.cell_contents
    return {
        key: item for key, item in fields.items() if not str(key).removeprefix(_GLOBAL).startswith(_PYTHONS)
    }


_GLOBAL = "global "  # before the names of a function's globals, to tell them from its attributes
_PYTHONS = ("__", "_abc_")


def _assign(owner: object, key: str | int, value: object) -> None:
    if isinstance(key, int):
        _cell(owner, key).cell_contents = value
    elif isinstance(owner, type):
        setattr(owner, key, value)
    elif slot := _slots(type(owner)).get(key):
        slot.__set__(owner, value)
    else:
        _namespace(owner, key)[key.removeprefix(_GLOBAL)] = value


def _delete(owner: object, key: str | int) -> None:
    if isinstance(key, int):
        with contextlib.suppress(ValueError):
            del _cell(owner, key).cell_contents
    elif isinstance(owner, type):
        delattr(owner, key)
    elif slot := _slots(type(owner)).get(key):
        slot.__delete__(owner)
    else:  # the functions of one module all report it
        _namespace(owner, key).pop(key.removeprefix(_GLOBAL), None)


def _cell(function: object, index: int) -> types.CellType:
    assert isinstance(function, types.FunctionType) and function.__closure__
    return function.__closure__[index]


def _namespace(owner: object, key: str) -> dict[str, object]:
    return (
        owner.__globals__
        if isinstance(owner, types.FunctionType) and key.startswith(_GLOBAL)
        else vars(owner)
    )


def _base(value: object) -> Any:
    return next((base for base in _CONTAINERS if isinstance(value, base)), None)


def _items(value: object) -> list[object]:
    if isinstance(value, dict):
        return [part for pair in _base(value).items(value) for part in pair]
    return list(base.__iter__(value)) if (base := _base(value)) else []


def _fill(value: Any, items: list[object]) -> None:
    base = _base(value)
    base.clear(value)
    if isinstance(value, dict):
        for key, item in zip(items[::2], items[1::2], strict=True):
            base.__setitem__(value, key, item)
    else:
        (base.update if base is set else base.extend)(value, items)


def _form(value: Any) -> Iterable[object]:
    """What has to stay as it is."""
    if isinstance(value, torch.Tensor):
        layout = () if value.is_mkldnn else (value.stride(), value.storage_offset())
        return value.shape, value.dtype, value.requires_grad, value.grad is None, layout
    if isinstance(value, io.IOBase):
        return (value.closed,)
    return (value.shape, value.dtype) if _is_array(value) else (type(value),)


def _state(value: Any) -> object:
    """Never the original itself, which would come back as the kernel's."""
    if isinstance(value, torch.Tensor):
        return None if value.is_mkldnn or value.is_meta or value._is_zerotensor() else value.detach()
    if _is_array(value):
        return value.view()
    is_closed = isinstance(value, io.IOBase) and value.closed
    return value.__reduce_ex__(4)[2] if isinstance(value, _with_state()) and not is_closed else None


def _set_state(value: Any, state: Any) -> None:
    if isinstance(value, torch.Tensor):
        with torch.utils._python_dispatch._disable_current_modes(), torch.no_grad():
            value.untyped_storage().copy_(state.untyped_storage())
            torch.autograd.graph.increment_version(value)
    elif _is_array(value):
        value[...] = state
    else:
        value.__setstate__(state)
