"""Keep a value without keeping alive the models in it that the user can still delete."""

from __future__ import annotations

import collections
import functools
import io
import pickle
import types
import weakref
from collections.abc import Callable, Container, Iterable
from typing import Any, Generic, TypeVar

import torch

from ipy_inductor.bridge.carry import Uncarried, attributes
from ipy_inductor.bridge.carry.reducing import Reduced

from . import reachable

Value = TypeVar("Value")

_BUILT_IN = (tuple, list, dict)
_PICKLED_AS_THEY_ARE = (
    *_BUILT_IN, set, frozenset, collections.deque, functools.partial, types.SimpleNamespace,
)  # fmt: skip
_FUNCTION_FIELDS = ("__name__", "__qualname__", "__module__", "__defaults__", "__kwdefaults__", "__dict__")


class Holding(Generic[Value]):
    """A model that the user can reach is held weakly, and any other strongly, since it has only us.

    A bound method, list, closure or other temporary around such a model would keep it alive. Those are taken
    apart and made again for `get`, with pickle as the means: all else goes into that pickle as a reference.
    """

    def __init__(self, value: Value) -> None:
        self._recipe = b""  # empty while the value is held whole
        self._strong: list[Any] = [value]
        self._weak: list[weakref.ref[Any]] = []
        self._when_gone: list[Callable[[], None]] = []
        self._why_dropped: str | None = None

    @property
    def is_gone(self) -> bool:
        return bool(self._why_dropped) or any(reference() is None for reference in self._weak)

    def get(self) -> Value:
        """Raises Uncarried if a model in it is gone."""
        if self._why_dropped:
            raise Uncarried(self._why_dropped)
        strong, weak = list(self._strong), [reference() for reference in self._weak]
        if any(one is None for one in weak):
            raise Uncarried("its model or optimizer has been deleted")
        value: Value = _Assembler(self._recipe, strong, weak).load() if self._recipe else strong[0]
        return value

    def drop(self, reason: str) -> None:
        self._why_dropped = reason
        _release(self._strong, self._when_gone, None)

    def when_gone(self, release: Callable[[], None]) -> None:
        self._when_gone.append(release)

    def models(self) -> list[object]:
        """The outermost ones. None once one of them is gone."""
        return [] if self.is_gone else _models_in([self.get()])

    def own_parameters(self) -> list[torch.nn.Parameter]:
        """Those that it keeps alive."""
        found = reachable.walk(self._strong, reachable.is_namespace)
        return [one for one, _ in found if issubclass(type(one), torch.nn.Parameter)]

    def loosen(self, roots: Iterable[object]) -> None:
        """From now on, hold weakly the models that `roots` lead to, and only those."""
        if self.is_gone:
            return
        value = self.get()
        reached = _reached(roots, _models_in([value]))
        seen, leading = _paths_to_models(value, reached)
        if not leading:
            self._recipe, self._strong, self._weak = b"", [value], []
            return
        splitter = _Splitter(seen, leading, reached)
        splitter.dump(value)
        # A temporary optimizer's state, say, is of no use without the model.
        release = functools.partial(_release, splitter.strong, self._when_gone)
        self._recipe, self._strong = splitter.file.getvalue(), splitter.strong
        self._weak = [weakref.ref(one, release) for one in splitter.weak]


def _release(strong: list[object], others: list[Callable[[], None]], _: object) -> None:
    strong.clear()
    for release in others:
        release()


def _models_in(values: list[object]) -> list[object]:
    found = reachable.walk(values, lambda one: reachable.is_model(one) or reachable.is_namespace(one))
    return [one for one, _ in found if reachable.is_model(one)]


def _reached(roots: Iterable[object], models: list[object]) -> dict[int, object]:
    """What the roots lead to, as far as it takes to find all the models."""
    missing, reached = set(map(id, models)), {}
    for one, _ in reachable.walk(roots) if missing else ():
        reached[id(one)] = one
        missing.discard(id(one))
        if not missing:
            break
    return reached


def _paths_to_models(value: object, reached: Container[int]) -> tuple[dict[int, object], set[int]]:
    """All that is in the value, and the ids of the reached models in it and of whatever leads to them."""

    def is_end(one: object) -> bool:
        return reachable.is_model(one) and id(one) in reached

    seen: dict[int, object] = {}
    holders: dict[int, list[int]] = collections.defaultdict(list)
    for one, inside in reachable.walk([value], lambda one: is_end(one) or reachable.is_namespace(one)):
        seen[id(one)] = one
        for part in inside:
            holders[id(part)].append(id(one))
    leading: set[int] = set()
    pending = [key for key, one in seen.items() if is_end(one)]
    while pending:
        if (key := pending.pop()) not in leading:
            leading.add(key)
            pending += holders[key]
    return seen, leading


class _Splitter(pickle.Pickler):
    def __init__(self, seen: Container[int], leading: Container[int], reached: Container[int]) -> None:
        self.file = io.BytesIO()
        super().__init__(self.file, protocol=5)
        self._seen, self._leading, self._reached = seen, leading, reached
        self.strong: list[object] = []
        self.weak: list[object] = []

    def persistent_id(self, value: object) -> int | None:
        """A position in `strong` or, if negative, the complement of one in `weak`."""
        kind, key = type(value), id(value)
        if key in self._leading:
            if key in self._reached and kind.__weakrefoffset__ and kind is not types.MethodType:
                self.weak.append(value)
                return -len(self.weak)
            if _can_be_made_again(kind):
                return None
        elif kind in _BUILT_IN and key not in self._seen and value:  # a reducer has made it just now
            return None
        self.strong.append(value)
        return len(self.strong) - 1

    def reducer_override(self, value: Any) -> Any:
        kind = type(value)
        if kind is types.MethodType:
            return Reduced(kind, (value.__func__, value.__self__))
        if kind is types.CellType:
            return Reduced(kind, ()).then(_set_fields, {"cell_contents": value.cell_contents})
        if kind is types.FunctionType:
            fields = {name: getattr(value, name) for name in _FUNCTION_FIELDS}
            # A dict that the walk has not seen would be copied, and globals must stay themselves.
            make = functools.partial(types.FunctionType, value.__code__, value.__globals__, None, None)
            return Reduced(make, (value.__closure__,)).then(_set_fields, fields)
        return NotImplemented if issubclass(kind, _PICKLED_AS_THEY_ARE) else attributes.reduce(value)


def _can_be_made_again(kind: type) -> bool:
    if hasattr(kind, "__del__"):  # it would run for the original, and again for each copy
        return False
    of_code = kind in (types.MethodType, types.CellType, types.FunctionType)
    return of_code or issubclass(kind, _PICKLED_AS_THEY_ARE) or attributes.has_only_attributes(kind)


def _set_fields(owner: object, fields: dict[str, object]) -> None:
    for name, value in fields.items():
        setattr(owner, name, value)


class _Assembler(pickle.Unpickler):
    def __init__(self, recipe: bytes, strong: list[object], weak: list[object]) -> None:
        super().__init__(io.BytesIO(recipe))
        self._strong, self._weak = strong, weak

    def persistent_load(self, position: int) -> object:
        return self._strong[position] if position >= 0 else self._weak[~position]
