"""Which addresses this process has mapped. Only Linux tells."""

from __future__ import annotations

import bisect
import sys
from pathlib import Path
from typing import NamedTuple


class Region(NamedTuple):
    start: int
    end: int
    writable: bool


def regions() -> list[Region]:
    """In order of address."""
    if sys.platform != "linux":
        return []
    found = []
    for line in Path("/proc/self/maps").read_bytes().splitlines():
        span, permissions, _ = line.split(b" ", 2)
        start, end = span.split(b"-")
        found.append(Region(int(start, 16), int(end, 16), b"w" in permissions))
    return found


def find(among: list[Region], address: int) -> Region | None:
    index = bisect.bisect_right(among, address, key=lambda region: region.start)
    return among[index - 1] if index and address < among[index - 1].end else None
