"""Pickle's reduce value, built so that the type checker sees the call that it stands for."""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple, ParamSpec

_P = ParamSpec("_P")


class Reduced(NamedTuple):
    """How to make an object again: `make(*arguments)`, then `set_state(it, state)`."""

    make: Callable[..., object]
    arguments: tuple[object, ...]
    state: object = None
    list_items: None = None
    dict_items: None = None
    set_state: Callable[..., None] | None = None

    def then(self, set_state: Callable[..., None], state: object) -> Reduced:
        """For parts that can refer to the object itself, which must exist before they are loaded."""
        return self._replace(state=state, set_state=set_state)


def made_by(make: Callable[_P, object], *arguments: _P.args, **keywords: _P.kwargs) -> Reduced:
    assert not keywords, "pickle passes arguments by position"
    return Reduced(make, arguments)
