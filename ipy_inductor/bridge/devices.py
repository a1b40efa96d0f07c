"""Decisions about GPUs. They take plain values, so that they can be tested without one."""

from __future__ import annotations

import re
from collections.abc import Iterable

# On a GPU that is fairly full, an idle worker keeps its context only for the next graph of the same step.
_CROWDED_SECONDS = 15.0
_CONTEXT_BYTES = 768 << 20
# Room for the copies of the inputs, and for the outputs and temporaries beside them.
_HEADROOM = 3

_DEVICE_ERROR = re.compile(
    r"device-side assert|illegal memory access|illegal instruction|misaligned address"
    r"|unspecified launch failure|invalid program counter|hardware stack error"
)
_BAD_FORK = re.compile(r"re-initialize CUDA in forked|CUDA (driver |error: )initialization (error|failed)")
_NO_ROOM = re.compile(
    r"(CUDA|HIP|XPU)( error:)? out of memory|\[CUDA\]: out of memory|busy or unavailable"
    r"|(CUBLAS|CUDNN)_STATUS_(ALLOC_FAILED|NOT_INITIALIZED)|No CUDA GPUs are available"
)


def any_gpu(device_types: Iterable[str]) -> bool:
    return any(kind not in ("cpu", "meta") for kind in device_types)


def is_device_error(message: str) -> bool:
    """Such an error ruins the CUDA context of the process that meets it."""
    return _DEVICE_ERROR.search(message) is not None


def is_bad_fork(message: str) -> bool:
    return _BAD_FORK.search(message) is not None


def is_workers_own(message: str) -> bool:
    """The worker's second context, or its share of memory, failed. The kernel may well not."""
    return is_bad_fork(message) or _NO_ROOM.search(message) is not None


def memory_is_needed(free_bytes: int, total_bytes: int, idle_seconds: float) -> bool:
    """Whether an idle worker should end, to give its context's memory back."""
    is_crowded = free_bytes < total_bytes // 4
    return free_bytes < _CONTEXT_BYTES or (is_crowded and idle_seconds > _CROWDED_SECONDS)


def why_no_room(input_bytes: int, free_bytes: int) -> str | None:
    needed = _CONTEXT_BYTES + _HEADROOM * input_bytes
    if needed <= free_bytes:
        return None
    return f"a trial would need about {needed >> 20} MiB of GPU memory, and {free_bytes >> 20} MiB is free"
