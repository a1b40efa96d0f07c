"""Linux's calls for which Python has no function."""

from __future__ import annotations

import ctypes
import os


def call(name: str, *arguments: int | str | bytes | None) -> int:
    """Raises OSError, as the functions of `os` do."""
    function = getattr(ctypes.CDLL(None, use_errno=True), name)
    result: int = function(*map(_for_c, arguments))
    if result < 0:
        number = ctypes.get_errno()
        raise OSError(number, os.strerror(number))
    return result


def _for_c(value: int | str | bytes | None) -> ctypes.c_long | bytes | None:
    if isinstance(value, int):
        return ctypes.c_long(value)
    return os.fsencode(value) if isinstance(value, str) else value
