"""Follow a file that a worker's raw output goes to."""

from __future__ import annotations

import os
import sys

_RECENT_CHARS = 8000
_CHUNK_BYTES = 1 << 22


class Tail:
    def __init__(self, path: str) -> None:
        self._path = path
        self._offset = 0
        self._partial = b""
        self.recent = ""

    def size(self) -> int:
        try:
            return os.path.getsize(self._path)
        except OSError:
            return 0

    def lines(self, until: int | None = None, *, flush: bool = False) -> list[str]:
        """The new whole lines up to byte `until`; with `flush`, an unfinished one too."""
        data = self._partial + self._read(until)
        cut = len(data) if flush or len(data) > _CHUNK_BYTES else data.rfind(b"\n") + 1
        text, self._partial = data[:cut].decode(errors="replace"), data[cut:]
        self.recent = (self.recent + text)[-_RECENT_CHARS:]
        return text.splitlines()

    def _read(self, until: int | None) -> bytes:
        try:
            size = min(self.size(), sys.maxsize if until is None else until) - self._offset
            if size <= 0:
                return b""
            with open(self._path, "rb") as file:
                file.seek(self._offset)
                if size <= 2 * _CHUNK_BYTES:
                    data = file.read(size)
                else:  # a flood must not hold up the checks for a timeout or an interrupt
                    data = file.read(_CHUNK_BYTES) + b"\n[%d bytes dropped]\n" % (size - 2 * _CHUNK_BYTES)
                    file.seek(self._offset + size - _CHUNK_BYTES)
                    data += file.read(_CHUNK_BYTES)
        except OSError:
            return b""
        self._offset += size
        return data
