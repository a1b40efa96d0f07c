"""Tell the cost of fresh memory from that of the code.

Glibc hands freed memory back to the system or keeps it, by the chance of what else is on its heap. The same step can
therefore take several times as long in one process as in another.
"""

from __future__ import annotations

import platform
from collections.abc import Sequence
from typing import Literal

from ipy_inductor.bridge.replay.effects import libc

from .stopwatch import Tally

Freed = Literal["kept", "returned"]  # what becomes of the memory that a step has freed

_MUCH_IN_SYSTEM = 0.1  # of the processor time
_FRESH_BYTES_A_SECOND = 1e9  # a page fault in a virtual machine takes up to 4 µs
_M_TRIM_THRESHOLD, _M_MMAP_MAX = -1, -4  # from malloc.h
_NO_TRIMMING = 2_000_000_000
# Gives a new process what `keep_freed_memory` gives this one.
KEEPING_FREED_MEMORY = {"MALLOC_TRIM_THRESHOLD_": str(_NO_TRIMMING), "MALLOC_MMAP_MAX_": "0"}


def are_costly(tallies: Sequence[Tally]) -> bool:
    """In the steps of one side."""
    system = sum(one.system_seconds for one in tallies)
    return system > _MUCH_IN_SYSTEM * (system + sum(one.user_seconds for one in tallies))


def could_be_costly(peak_bytes: int, step_seconds: float) -> bool:
    """If each step had to get all its memory anew."""
    return peak_bytes / _FRESH_BYTES_A_SECOND > _MUCH_IN_SYSTEM * step_seconds


def can_be_steered() -> bool:
    return platform.libc_ver()[0] == "glibc"


def keep_freed_memory() -> None:
    """For the rest of this process."""
    libc.call("mallopt", _M_TRIM_THRESHOLD, _NO_TRIMMING)
    libc.call("mallopt", _M_MMAP_MAX, 0)


def return_freed_memory() -> None:
    libc.call("malloc_trim", 0)
