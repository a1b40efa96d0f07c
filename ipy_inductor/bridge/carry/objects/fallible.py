"""Load an object as its class says, and make it a stand-in if that fails in the worker."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from .. import attributes
from . import stand_ins
from .stand_ins import Absent, StandIn

_REDUCED_LENGTH = 6


def guarded(value: object, reduced: tuple[Any, ...]) -> tuple[Any, ...]:
    padded = reduced + (None,) * (_REDUCED_LENGTH - len(reduced))
    make, arguments, state, items, pairs, set_state = padded
    if items is not None or pairs is not None:  # pickle would put them into the stand-in
        return reduced
    whole_state = None if state is None else (set_state, state)
    return _make, (type(value).__name__, make, arguments), whole_state, None, None, _fill


def _make(kind: str, make: Callable[..., object], arguments: tuple[object, ...]) -> object:
    try:
        with stand_ins.loading():
            return make(*arguments)
    except Exception as error:  # the user's code, or a library's
        return stand_ins.make(_absent(kind, error))


def _fill(value: object, whole_state: tuple[Callable[[object, Any], None] | None, object]) -> None:
    if issubclass(type(value), StandIn):
        return
    set_state, state = whole_state
    try:
        with stand_ins.loading():
            (set_state or _set_as_pickle_does)(value, state)
    except Exception as error:
        try:  # others refer to it already
            object.__setattr__(value, "__class__", stand_ins.class_for(_absent(type(value).__name__, error)))
        except TypeError:
            raise error from None
        vars(value).clear()


def _set_as_pickle_does(value: Any, state: Any) -> None:
    """But by the class alone: a `__getattr__` that passes on to an attribute recurses while there is none."""
    if hasattr(type(value), "__setstate__"):
        value.__setstate__(state)
        return
    names, slots = state if isinstance(state, tuple) else (state, None)
    attributes.fill(value, (names or {}, slots or {}))


def _absent(kind: str, error: Exception) -> Absent:
    return Absent(kind, why=f"{type(error).__name__}: {error}")
