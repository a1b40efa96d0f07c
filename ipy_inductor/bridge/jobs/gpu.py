"""A worker's CUDA contexts: whether they still work, and when to give their memory back."""

from __future__ import annotations

import contextlib
import time
from collections.abc import Iterable

import torch

from ipy_inductor.bridge import devices
from ipy_inductor.bridge.carry import Uncarried
from ipy_inductor.worker import link


def in_use() -> list[int]:
    """The GPUs on which this process has a context. To ask any other for anything is to make one there."""
    if not torch.cuda.is_initialized():
        return []
    return [index for index in range(torch.cuda.device_count()) if torch._C._cuda_hasPrimaryContext(index)]


def for_worker() -> int:
    """Called in the kernel."""
    return devices.device_for_worker(torch.cuda.current_device(), in_use())


def make_current(index: int) -> None:
    # To set a device is to make a context on it, and a model on "cuda:1" leaves GPU 0 current.
    if torch.cuda.current_device() != index:
        torch.cuda.set_device(index)


def start(indices: Iterable[int]) -> None:
    """Make the contexts now, so that trouble with them is not taken for the job's."""
    for index in indices:
        try:
            torch.cuda.synchronize(index)
        except RuntimeError as error:
            raise Uncarried(f"a worker cannot use the GPU ({str(error).partition(chr(10))[0]})") from error


def synchronize() -> None:
    """Launches are asynchronous, so a device's errors show only now."""
    for index in in_use():
        torch.cuda.synchronize(index)


def clock() -> float:
    """For timing. Torch's own timer waits only for the current device."""
    synchronize()
    return time.perf_counter()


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


def cause_of(error: Exception) -> Exception:
    """After a bad index, the first error is often that of a later call of cuBLAS or cuDNN."""
    if (cause := ruin()) is None:
        return error
    cause.__suppress_context__ = True
    return cause.with_traceback(error.__traceback__)


def after_job() -> None:
    if ruin():
        link.retire()
    elif in_use():
        with contextlib.suppress(RuntimeError):
            torch.cuda.empty_cache()
        link.leave_when(_memory_is_needed)


def _memory_is_needed(idle_seconds: float) -> bool:
    """Asked here and not in the kernel, where a call from another thread could break a CUDA graph's capture."""
    with contextlib.suppress(Exception):  # not every driver says
        memories = [torch.cuda.mem_get_info(index) for index in in_use()]
        return any(devices.memory_is_needed(free, total, idle_seconds) for free, total in memories)
    return False
