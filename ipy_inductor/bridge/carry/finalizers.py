"""A worker's copy of an object never runs its `__del__`, which would clear away what is the original's."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from ipy_inductor.worker import link

# A worker ends without finalizing anything, so to keep a copy is enough.
_copies: list[object] = []


def has_finalizer(value: object) -> bool:
    """Python's own streams only close themselves, but that of a subclass calls its `close`."""
    return hasattr(type(value), "__del__") and type(value).__module__ != "_io"


def disarmed(value: object, reduced: Any) -> Any:
    """`reduced` is pickle's reduce value for it."""
    if isinstance(reduced, str) or not has_finalizer(value):
        return reduced
    return (_kept_for_good, reduced[:2], *reduced[2:])


def _kept_for_good(make: Callable[..., object], arguments: tuple[object, ...]) -> object:
    _copies.append(make(*arguments))
    if link.attached():
        link.retire()
    return _copies[-1]
