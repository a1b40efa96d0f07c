"""The little that outlives a capture, because torch finishes or runs a graph cells later."""

from __future__ import annotations

import collections
import weakref
from typing import TYPE_CHECKING, Generic, TypeVar

if TYPE_CHECKING:
    import torch

    from ipy_inductor.diagnose.evidence import LineMap, Place

    from .captured_graph import CapturedGraph
    from .timeline import Activity

Key = TypeVar("Key")
Value = TypeVar("Value")


class Latest(Generic[Key, Value]):
    def __init__(self, size: int) -> None:
        self._size = size
        self._items: collections.OrderedDict[Key, Value] = collections.OrderedDict()

    def put(self, key: Key, value: Value) -> None:
        self._items[key] = value
        self._items.move_to_end(key)
        if len(self._items) > self._size:
            self._items.popitem(last=False)

    def get(self, key: Key, default: Value) -> Value:
        return self._items.get(key, default)

    def discard(self, key: Key) -> None:
        self._items.pop(key, None)

    def clear(self) -> None:
        self._items.clear()


line_maps: Latest[str, LineMap] = Latest(64)  # by the key of the generated module
awaiting_backward: Latest[int | None, Activity] = Latest(32)  # by Inductor's id for the pair
keywords: Latest[Place, list[str] | None] = Latest(256)  # in `**kwargs`, when each function was last compiled
# Those of torch's own modules that were compiled, by id
wrapped_models: weakref.WeakValueDictionary[int, torch.nn.Module] = weakref.WeakValueDictionary()
# For --check in a later cell, by their names. The last report keeps them alive, and so does checked code.
captured_graphs: weakref.WeakValueDictionary[str, CapturedGraph] = weakref.WeakValueDictionary()


def clear() -> None:
    line_maps.clear()
    awaiting_backward.clear()
    keywords.clear()
    wrapped_models.clear()
    captured_graphs.clear()
