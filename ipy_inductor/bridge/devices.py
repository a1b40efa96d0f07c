"""Decisions about GPUs. They take plain values, so that they can be tested without one."""

from __future__ import annotations

import re
from collections.abc import Iterable, Sequence

from ipy_inductor.worker.exceptions import text_of

# On a GPU that is fairly full, an idle worker keeps its context only for the next graph of the same step.
_CROWDED_SECONDS = 15.0
_CONTEXT_BYTES = 768 << 20
# Room for the copies of the inputs, and for the outputs and temporaries beside them.
_HEADROOM = 3

OUT_OF_MEMORY = "the worker ran out of memory, of which it has only what the kernel leaves"

_DEVICE_ERROR = re.compile(
    r"device-side assert|illegal memory access|illegal instruction|misaligned address"
    r"|unspecified launch failure|invalid program counter|hardware stack error"
)
_BAD_FORK = re.compile(r"re-initialize CUDA in forked|CUDA (driver |error: )initialization (error|failed)")
_NO_ROOM = re.compile(
    r"(CUDA|HIP|XPU|MPS backend)( error:| driver error:)? out of memory|\[CUDA\]: out of memory"
    r"|(CUBLAS|CUDNN|CUSOLVER|CUSPARSE)_STATUS_(ALLOC_FAILED|NOT_INITIALIZED)|CUFFT_ALLOC_FAILED"
    r"|CUDNN_STATUS_INTERNAL_ERROR_(DEVICE|HOST)_ALLOCATION_FAILED|CUDA_ERROR_OUT_OF_MEMORY"
)
_NO_HOST_MEMORY = re.compile(r"DefaultCPUAllocator: |std::bad_alloc|Cannot allocate memory")
_NO_GPU = re.compile(r"busy or unavailable|No CUDA GPUs are available")


def any_gpu(device_types: Iterable[str]) -> bool:
    return any(kind not in ("cpu", "meta") for kind in device_types)


def is_device_error(message: str) -> bool:
    """Such an error ruins the CUDA context of the process that meets it."""
    return _DEVICE_ERROR.search(message) is not None


def is_bad_fork(message: str) -> bool:
    return _BAD_FORK.search(message) is not None


def is_out_of_memory(error: BaseException) -> bool:
    """Whether it, or an error that it wraps, says that the GPU or the host had no memory left.

    A worker has only what the kernel leaves, so this says nothing about the code that it ran.
    """
    seen: list[BaseException] = []
    link: BaseException | None = error
    while link is not None and not any(link is one for one in seen):
        seen.append(link)
        kinds = {kind.__name__ for kind in type(link).__mro__}
        if kinds & {"MemoryError", "OutOfMemoryError"} or says_out_of_memory(text_of(link)):
            return True
        # Dynamo and Inductor wrap an error `from None`. Any other context may be one that was dealt with.
        wrapped = getattr(link, "inner_exception", None)
        link = wrapped if isinstance(wrapped, BaseException) else link.__cause__
    return False


def says_out_of_memory(message: str) -> bool:
    return any(pattern.search(message) for pattern in (_NO_ROOM, _NO_HOST_MEMORY))


def is_workers_own(message: str) -> bool:
    """The worker's second context, or its share of memory, failed. The kernel may well not."""
    return any(pattern.search(message) for pattern in (_BAD_FORK, _NO_ROOM, _NO_GPU))


def device_for_worker(current: int, with_context: Sequence[int]) -> int:
    """The kernel's current GPU, unless it has worked only on others: then nothing of the user's relies on it."""
    return current if current in with_context or not with_context else with_context[0]


def memory_is_needed(free_bytes: int, total_bytes: int, idle_seconds: float) -> bool:
    """Whether an idle worker should end, to give its context's memory back."""
    is_crowded = free_bytes < total_bytes // 4
    return free_bytes < _CONTEXT_BYTES or (is_crowded and idle_seconds > _CROWDED_SECONDS)


def needed_to_run(input_bytes: int) -> int:
    """About the GPU memory that a worker takes to run a graph on copies of its inputs."""
    return _CONTEXT_BYTES + _HEADROOM * input_bytes


def why_no_copies(input_bytes: int, free_bytes: int) -> str | None:
    needed = _CONTEXT_BYTES + input_bytes
    if needed <= free_bytes:
        return None
    return (
        f"a worker's copies of the tensors would need at least {needed >> 20} MiB of GPU memory, "
        f"and {free_bytes >> 20} MiB is free"
    )


def why_no_room(input_bytes: int, free_bytes: int) -> str | None:
    needed = needed_to_run(input_bytes)
    if needed <= free_bytes:
        return None
    return f"a trial would need about {needed >> 20} MiB of GPU memory, and {free_bytes >> 20} MiB is free"
