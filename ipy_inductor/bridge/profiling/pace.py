"""How fast the machine itself is just now.

A virtual machine's host slows it for many seconds at a time, which no counter in it shows. That would look like a
difference between two versions that are timed one after the other.
"""

from __future__ import annotations

import statistics
import time
from collections.abc import Callable

import torch

_SIZE, _PRODUCTS = 384, 5
_SLOWED = 1.35  # the processor's clock alone moves a pace by a fifth


def meter() -> Callable[[], float]:
    """The result gives the seconds of a fixed piece of work, which no setting of precision changes."""
    with torch.inference_mode(False):
        matrix, product = torch.ones(2, _SIZE, _SIZE, dtype=torch.float64, device="cpu")

    def once() -> float:
        start = time.perf_counter()
        torch.mm(matrix, matrix, out=product)
        return time.perf_counter() - start

    return lambda: statistics.median(once() for _ in range(_PRODUCTS))


def is_slowed(pace: float, usual: float) -> bool:
    return pace > _SLOWED * usual
