"""Know a saved program or a package again, under another name or in a buffer."""

from __future__ import annotations

import contextlib
import hashlib
import os
from collections.abc import Iterator
from typing import Any

_TAIL_BYTES = 1 << 16  # a zip file ends with the checksums of what is in it


def is_path(file: object) -> bool:
    return isinstance(file, (str, os.PathLike))


@contextlib.contextmanager
def position_kept(file: Any) -> Iterator[None]:
    position = None if is_path(file) else file.tell()
    try:
        yield
    finally:
        if position is not None:
            file.seek(position)


def fingerprint(file: Any) -> bytes:
    """Of a path or an open file. Raises OSError if there is none."""
    if not is_path(file) and not file.readable():
        file.flush()
        file = file.name
    with position_kept(file), open(file, "rb") if is_path(file) else contextlib.nullcontext(file) as stream:
        stream.seek(max(stream.seek(0, os.SEEK_END) - _TAIL_BYTES, 0))
        return hashlib.sha256(stream.read()).digest()
