"""A list that keeps its start and its end."""

from __future__ import annotations

import collections
from typing import Generic, TypeVar

Item = TypeVar("Item")


class Bounded(Generic[Item]):
    """Half of each limit goes to the first items and half to the latest."""

    def __init__(self, max_items: int, max_size: int) -> None:
        self._max_items, self._max_size = max_items // 2, max_size // 2
        self._head: list[Item] = []
        self._tail: collections.deque[tuple[Item, int]] = collections.deque()
        self._head_size = self._tail_size = 0
        self.dropped = 0

    def add(self, item: Item, size: int) -> None:
        if not self._tail and len(self._head) < self._max_items and self._head_size < self._max_size:
            self._head.append(item)
            self._head_size += size
            return
        self._tail.append((item, size))
        self._tail_size += size
        while len(self._tail) > 1 and (len(self._tail) > self._max_items or self._tail_size > self._max_size):
            self._tail_size -= self._tail.popleft()[1]
            self.dropped += 1

    def items(self) -> list[Item]:
        return [*self._head, *(item for item, _ in self._tail)]
