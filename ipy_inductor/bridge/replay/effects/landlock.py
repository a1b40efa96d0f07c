"""Have Linux deny what Python does not see: https://docs.kernel.org/userspace-api/landlock.html"""

from __future__ import annotations

import contextlib
import os
import struct
import sys
from collections.abc import Iterable, Mapping

from . import libc

_CREATE_RULESET, _ADD_RULE, _RESTRICT_SELF = 444, 445, 446
_ASK_VERSION, _PATH_BENEATH, _PR_SET_NO_NEW_PRIVS = 1, 1, 38

# The rights to withhold, by the version of Landlock that brought them.
_FILES = {
    1: 0b1_1111_1111_0010,  # write, remove, create
    2: 1 << 13,  # move to another folder
    3: 1 << 14,  # truncate
    9: 1 << 16,  # connect to a Unix socket
}
_NETWORK = {4: 1 << 1, 10: 1 << 3}  # connect by TCP; send by UDP
_SCOPES = {6: 0b11}  # reach an abstract Unix socket, or signal a process, outside


def version() -> int:
    """0 where there is none."""
    if sys.platform == "linux":
        with contextlib.suppress(OSError):
            return libc.call("syscall", _CREATE_RULESET, None, 0, _ASK_VERSION)
    return 0


def keep_signals_inside() -> None:
    if scopes := _known(_SCOPES):
        _restrict(0, 0, scopes, ())


def allow_only(writable: Iterable[str]) -> bool:
    """Whether it holds. The first version forbids every move between folders, which builds need."""
    if version() < 2:
        return False
    _restrict(_known(_FILES), _known(_NETWORK), _known(_SCOPES), writable)
    return True


def _known(rights: Mapping[int, int]) -> int:
    return sum(bits for since, bits in rights.items() if since <= version())


def _restrict(files: int, network: int, scopes: int, writable: Iterable[str]) -> None:
    """For this thread, and the threads and processes that it starts."""
    attributes = struct.pack("=QQQ", files, network, scopes)
    ruleset = libc.call("syscall", _CREATE_RULESET, attributes, len(attributes), 0)
    try:
        for folder in writable:
            descriptor = os.open(folder, os.O_RDONLY)
            libc.call("syscall", _ADD_RULE, ruleset, _PATH_BENEATH, struct.pack("=Qi", files, descriptor), 0)
            os.close(descriptor)
        libc.call("prctl", _PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0)
        libc.call("syscall", _RESTRICT_SELF, ruleset, 0)
    finally:
        os.close(ruleset)
