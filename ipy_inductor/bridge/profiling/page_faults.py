"""Tell the cost of fresh memory from that of the code.

Glibc hands freed memory back to the system or keeps it, by the chance of what else is on its heap. The same step can
therefore take several times as long in one process as in another.
"""

from __future__ import annotations

import platform
from collections.abc import Sequence

from ipy_inductor.bridge.replay.effects import libc

from .stopwatch import Tally

_MUCH_IN_SYSTEM = 0.1  # of the processor time
_M_TRIM_THRESHOLD, _M_MMAP_MAX = -1, -4  # from malloc.h
_NO_TRIMMING = 2_000_000_000
# Gives a new process what `keep_freed_memory` gives this one.
KEEPING_FREED_MEMORY = {"MALLOC_TRIM_THRESHOLD_": str(_NO_TRIMMING), "MALLOC_MMAP_MAX_": "0"}


def are_costly(tallies: Sequence[Tally]) -> bool:
    """In the steps of one side."""
    system = sum(one.system_seconds for one in tallies)
    return system > _MUCH_IN_SYSTEM * (system + sum(one.user_seconds for one in tallies))


def keep_freed_memory() -> bool:
    """For the rest of this process. False where that is not possible."""
    if platform.libc_ver()[0] != "glibc":
        return False
    return bool(
        libc.call("mallopt", _M_TRIM_THRESHOLD, _NO_TRIMMING) and libc.call("mallopt", _M_MMAP_MAX, 0)
    )
