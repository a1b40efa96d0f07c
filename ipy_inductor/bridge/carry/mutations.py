"""Bring back what the user's passes did to the user's objects: a counter, a list of what they saw."""

from __future__ import annotations

import contextlib
import types
from collections.abc import Sequence
from typing import Any, NamedTuple

from . import functions

# Pairs of a key and a value. An attribute's or a global's key is its name, a closure cell's is its index.
_Contents = list[tuple[Any, object]]


class Mutation(NamedTuple):
    position: int  # among the originals
    contents: _Contents


class MutationWatch:
    def __init__(self, originals: Sequence[object]) -> None:
        self._originals = originals
        self._before = [_contents(value) for value in originals]

    def mutations(self) -> list[Mutation]:
        found = []
        for position, (value, before) in enumerate(zip(self._originals, self._before, strict=True)):
            after = _contents(value)
            if isinstance(value, (list, dict, set)):
                if _identities(before) != _identities(after):
                    found.append(Mutation(position, after))
                continue
            # The worker has only a part of a function's globals, so names are only ever set.
            old = dict(before)
            if assigned := [(key, new) for key, new in after if key not in old or old[key] is not new]:
                found.append(Mutation(position, assigned))
        return found


def apply(originals: Sequence[object], mutations: list[Mutation]) -> None:
    for position, contents in mutations:
        value = originals[position]
        if isinstance(value, list):
            value[:] = [item for _, item in contents]
        elif isinstance(value, (dict, set)):
            value.clear()
            value.update(dict(contents))
        else:
            for key, item in contents:
                _assign(value, key, item)


def _assign(owner: object, key: str | int, value: object) -> None:
    if isinstance(key, int):
        assert isinstance(owner, types.FunctionType) and owner.__closure__
        owner.__closure__[key].cell_contents = value
    elif isinstance(owner, types.FunctionType):
        owner.__globals__[key] = value
    elif isinstance(owner, type):
        setattr(owner, key, value)
    else:
        vars(owner)[key] = value


def _identities(contents: _Contents) -> list[int]:
    return [id(part) for pair in contents for part in pair]


def _contents(value: object) -> _Contents:
    if isinstance(value, list):
        return [(None, item) for item in value]
    if isinstance(value, dict):
        return list(value.items())
    if isinstance(value, set):
        return [(item, None) for item in value]
    fields: _Contents = []
    if isinstance(value, types.FunctionType):
        fields += value.__globals__.items()
        for index, cell in enumerate(value.__closure__ or ()):
            with contextlib.suppress(ValueError):
                fields.append((index, cell.cell_contents))
    elif isinstance(value, (type, types.SimpleNamespace)) or functions.is_users(type(value)):
        fields += getattr(value, "__dict__", {}).items()
    return [(key, item) for key, item in fields if not str(key).startswith(("__", "_abc_"))]
