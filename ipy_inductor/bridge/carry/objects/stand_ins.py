"""What a replay gets in place of an object that cannot be copied. It does nothing until the code uses it."""

from __future__ import annotations

import contextlib
import dataclasses
import threading
from collections.abc import Iterator
from typing import Any, NamedTuple, NoReturn

import torch

from ipy_inductor.worker import link
from ipy_inductor.worker.messages import Event

from .. import Uncarried
from ..reducing import Reduced, made_by

_OPERATORS = (
    "add", "sub", "mul", "matmul", "truediv", "floordiv", "mod", "pow", "and", "or", "xor", "lshift", "rshift",
)  # fmt: skip
# Python looks these up on the class.
_SPECIAL = frozenset(
    f"__{name}__"
    for name in (
        "call", "iter", "next", "reversed", "len", "bool", "contains", "getitem", "setitem", "delitem", "enter",
        "exit", "aenter", "aexit", "aiter", "anext", "await", "int", "float", "index", "neg", "fspath", "array",
        *_OPERATORS, *(f"r{name}" for name in _OPERATORS),
    )
)  # fmt: skip

_thread = threading.local()


@dataclasses.dataclass
class StandInUsed(Event):
    """Ends the job: the code, or Dynamo, could catch the exception and go on to a result that means nothing."""

    reason: str


class Absent(NamedTuple):
    """All that a worker knows of the object."""

    kind: str
    name: str | None = None  # of the variable or attribute that has it
    why: str | None = None
    attributes: frozenset[str] | None = None  # None: it may have any

    @classmethod
    def of(cls, value: object, name: str | None, why: str | None) -> Absent:
        kind = type(value)
        attributes = {attribute for base in kind.__mro__ for attribute in vars(base)}
        with contextlib.suppress(AttributeError):
            attributes.update(object.__getattribute__(value, "__dict__"))
        return cls(kind.__name__, name, why, frozenset(attributes))

    @property
    def reason(self) -> str:
        what = f"`{self.name}`, a {self.kind} object" if self.name else f"a {self.kind} object"
        return f"the code uses {what} that cannot be copied to a worker" + (
            f" ({self.why})" if self.why else ""
        )


class StandIn:
    """Each has a class of its own, with the attributes of the one that it stands for."""


def reduce(value: object, name: str | None, why: str | None = None) -> Reduced:
    return made_by(make, Absent.of(value, name, why))


def make(absent: Absent) -> object:
    return class_for(absent)()


def class_for(absent: Absent) -> type:
    reason, names = absent.reason, _SPECIAL if absent.attributes is None else absent.attributes
    has_any = absent.attributes is None or "__getattr__" in names
    # Dynamo and others ask any object for marks of their own, which is no use of it.
    known = frozenset(name for name in names if not name.startswith("__"))

    def use(*args: object, **kwargs: object) -> NoReturn:
        refuse(reason)

    def get(_: object, attribute: str) -> NoReturn:
        if attribute in known or (has_any and not attribute.startswith("_")):
            refuse(reason)
        raise AttributeError(attribute)

    members: dict[str, Any] = dict.fromkeys(_SPECIAL & names, use)
    members.update(__getattr__=get, __repr__=lambda _: f"<{absent.kind} that stayed in the kernel>")
    return type(absent.kind, (StandIn,), members)


def refuse(reason: str) -> NoReturn:
    _tell_kernel(reason)
    raise Uncarried(reason)


@torch.compiler.assume_constant_result  # so that Dynamo calls it while tracing, and does not just follow it
def _tell_kernel(reason: str) -> None:
    if link.attached() and not getattr(_thread, "is_loading", False):
        link.emit(StandInUsed(reason))


@contextlib.contextmanager
def loading() -> Iterator[None]:
    """An object that needs a stand-in in order to load becomes one itself, and has not been used."""
    before, _thread.is_loading = getattr(_thread, "is_loading", False), True
    try:
        yield
    finally:
        _thread.is_loading = before
