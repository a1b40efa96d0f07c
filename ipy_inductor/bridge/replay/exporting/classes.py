"""The classes among a model's inputs and outputs that export cannot take apart."""

from __future__ import annotations

import dataclasses
import enum
import sys
from collections.abc import Iterator, Mapping
from types import FrameType
from typing import Any, Literal, NamedTuple

import torch
from torch.utils import _pytree as pytree

from .export_call import ExportCall

_PLAIN = (torch.Tensor, int, float, bool, str, type(None), enum.Enum, torch.dtype, torch.device)
_DEPTH = 6


class Unknown(NamedTuple):
    expression: str  # at the call of export
    imports: tuple[str, ...]  # that the expression needs
    full_name: str
    # By its fields as a dataclass, by all its attributes, or by the function that transformers has for its cache.
    way: Literal["fields", "attributes", "cache"]
    constants: tuple[str, ...] = ()  # the fields of an input whose values export builds into the program


@dataclasses.dataclass
class FindUnknown:
    """A visitor. It gives none unless all can be registered."""

    source: str  # of the call

    def __call__(self, frame: FrameType) -> list[Unknown]:
        if (call := ExportCall.at(frame, self.source)) is None:
            return []
        try:
            output = call.model(*call.args, **call.kwargs)
        except Exception:
            return []
        objects = {type(one): one for one in _unknown_in((call.args, call.kwargs, output), _DEPTH)}
        found = {
            kind: _described(one, {**frame.f_globals, **frame.f_locals}) for kind, one in objects.items()
        }
        constants = {type(one): _constants_of(one) for one in _unknown_in((call.args, call.kwargs), _DEPTH)}
        unknown = [one._replace(constants=constants.get(kind, ())) for kind, one in found.items() if one]
        return unknown if all(found.values()) else []


def _unknown_in(value: Any, depth: int) -> Iterator[Any]:
    for leaf in pytree.tree_leaves(value) if depth else ():
        if not isinstance(leaf, _PLAIN):
            yield leaf
            if not _is_cache(leaf):
                yield from _unknown_in(_fields(leaf), depth - 1)


def _fields(value: Any) -> dict[str, Any]:
    names = [one.name for one in dataclasses.fields(value)] if dataclasses.is_dataclass(value) else []
    return {**{name: getattr(value, name, None) for name in names}, **getattr(value, "__dict__", {})}


def _constants_of(value: Any) -> tuple[str, ...]:
    fields = {} if _is_cache(value) else _fields(value)
    return tuple(name for name, one in fields.items() if isinstance(one, (int, float, str, enum.Enum)))


def _is_cache(value: Any) -> bool:
    return (type(value).__module__, type(value).__name__) == ("transformers.cache_utils", "DynamicCache")


def _described(value: Any, names: Mapping[str, Any]) -> Unknown | None:
    kind = type(value)
    full_name = f"{kind.__module__}.{kind.__qualname__}"
    if _is_cache(value):
        return Unknown(kind.__name__, (), full_name, "cache")
    given = (
        {one.name for one in dataclasses.fields(value) if one.init}
        if dataclasses.is_dataclass(kind)
        else None
    )
    is_rebuilt = given == _fields(value).keys() and not hasattr(kind, "__post_init__")
    if not is_rebuilt and (
        callable(value)
        or not hasattr(value, "__dict__")
        or any("__new__" in vars(one) for one in kind.__mro__[:-1])
    ):
        return None
    way: Literal["fields", "attributes"] = "fields" if is_rebuilt else "attributes"
    outermost, dot, rest = kind.__qualname__.partition(".")
    home = getattr(sys.modules.get(kind.__module__), outermost, None)
    if name := next((name for name, one in names.items() if one is kind), None):
        return Unknown(name, (), full_name, way)
    # A worker has only those of the notebook's names that the cell reads.
    is_notebooks = kind.__module__ == names.get("__name__") and outermost not in names
    if (home is None and not is_notebooks) or "<locals>" in rest:
        return None
    if names.get(outermost) is home:
        return Unknown(f"{outermost}{dot}{rest}", (), full_name, way)
    return Unknown(full_name, (f"import {kind.__module__}",), full_name, way)
