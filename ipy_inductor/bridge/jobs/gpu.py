"""A worker's CUDA contexts: whether they still work, and when to give their memory back."""

from __future__ import annotations

import contextlib
from collections.abc import Iterable

import torch

from ipy_inductor.bridge import devices
from ipy_inductor.worker import link

# Only these are ever asked anything, since to ask a device is to make a context on it.
_used: set[int] = set()


def use(indices: Iterable[int]) -> None:
    _used.update(indices)


def synchronize() -> None:
    """Launches are asynchronous, so a device's errors show only now."""
    for index in sorted(_used):
        torch.cuda.synchronize(index)


def ruin() -> RuntimeError | None:
    """The error that every CUDA call now gives, if there is one. Errors that leave a context usable come once."""
    with contextlib.suppress(RuntimeError):
        synchronize()
        return None
    try:
        synchronize()
    except RuntimeError as error:
        return error
    return None


def after_job() -> None:
    if ruin():
        link.retire()
    elif _used:
        with contextlib.suppress(RuntimeError):
            torch.cuda.empty_cache()
        link.leave_when(_memory_is_needed)


def _memory_is_needed(idle_seconds: float) -> bool:
    """Asked here and not in the kernel, where a call from another thread could break a CUDA graph's capture."""
    with contextlib.suppress(Exception):  # not every driver says
        memories = [torch.cuda.mem_get_info(index) for index in _used]
        return any(devices.memory_is_needed(free, total, idle_seconds) for free, total in memories)
    return False
