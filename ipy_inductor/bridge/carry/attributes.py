"""Copy an object by its attributes, whatever its class says about pickling."""

from __future__ import annotations

import contextlib
import types
from collections.abc import Iterator

from .reducing import Reduced, made_by

_State = tuple[dict[str, object], dict[str, object]]  # what is in `__dict__`, and in slots


def has_only_attributes(kind: type) -> bool:
    """No base of it keeps anything in native code."""
    native = next(
        base.__new__ for base in kind.__mro__ if isinstance(base.__new__, types.BuiltinFunctionType)
    )
    return native is object.__new__ and kind.__module__ != "builtins"


def reduce(value: object) -> Reduced:
    return made_by(blank, type(value)).then(fill, state_of(value))


def state_of(value: object) -> _State:
    slots = {}
    for slot in _slots(type(value)):
        with contextlib.suppress(AttributeError):
            slots[slot.__name__] = slot.__get__(value)
    return dict(vars(value)) if type(value).__dictoffset__ else {}, slots


def blank(kind: type) -> object:
    return object.__new__(kind)


def fill(value: object, state: _State) -> None:
    if state[0]:
        object.__getattribute__(value, "__dict__").update(state[0])
    for name, content in state[1].items():
        object.__setattr__(value, name, content)


def _slots(kind: type) -> Iterator[types.MemberDescriptorType]:
    for base in kind.__mro__:
        if "__slots__" in vars(base):
            yield from (one for one in vars(base).values() if isinstance(one, types.MemberDescriptorType))
