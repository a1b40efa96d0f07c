"""Copy a CUDA storage to a worker on the device itself, through the driver's handles for other processes.

Torch's own sharing gives the storage a deleter that `record_stream` does not know, and keeps its memory for good if
the receiver is killed. A handle changes nothing in the kernel.
"""

from __future__ import annotations

import ctypes
import functools
import threading
from typing import NamedTuple

import torch

from . import Uncarried

LIBRARY = "libcuda.so.1"
_LAZY_PEER_ACCESS = 1  # the only flag that the driver takes
_given_up = threading.Event()


class NotOpened(Uncarried):
    """The worker may not use the kernel's memory, as under some container runtimes."""


class Shared(NamedTuple):
    """Valid while the kernel keeps the storage, and has its values for as long as the kernel leaves it alone."""

    handle: bytes  # of the whole allocation that torch has cut the storage from
    offset: int
    size: int


class _Handle(ctypes.Structure):
    _fields_ = (("reserved", ctypes.c_ubyte * 64),)


@functools.cache
def _driver(library: str) -> ctypes.CDLL | None:
    address, size = ctypes.c_ulonglong, ctypes.c_size_t
    try:
        driver = ctypes.CDLL(library)
        driver.cuMemGetAddressRange_v2.argtypes = (ctypes.POINTER(address), ctypes.POINTER(size), address)
        driver.cuIpcGetMemHandle.argtypes = (ctypes.POINTER(_Handle), address)
        driver.cuIpcOpenMemHandle_v2.argtypes = (ctypes.POINTER(address), _Handle, ctypes.c_uint)
        driver.cuMemcpyDtoD_v2.argtypes = (address, address, size)
        driver.cuIpcCloseMemHandle.argtypes = (address,)
    except (OSError, AttributeError):
        return None
    return driver


def give_up() -> None:
    """From now on, copies go through the host's memory."""
    _given_up.set()


def is_on_cuda(storage: torch.UntypedStorage) -> bool:
    """Torch calls AMD's GPUs "cuda" too."""
    return storage.device.type == "cuda" and not torch.version.hip


def share(storage: torch.UntypedStorage) -> Shared | None:
    """None where the driver has no handle for the memory, as with expandable segments or `cudaMallocAsync`."""
    if _given_up.is_set() or not is_on_cuda(storage) or (driver := _driver(LIBRARY)) is None:
        return None
    base, size, handle = ctypes.c_ulonglong(), ctypes.c_size_t(), _Handle()
    with torch.cuda.device(storage.device):
        torch.cuda.synchronize()  # also makes the device's context this thread's
        if driver.cuMemGetAddressRange_v2(base, size, storage.data_ptr()) or driver.cuIpcGetMemHandle(
            handle, base
        ):
            return None
    offset = storage.data_ptr() - base.value
    return (
        Shared(bytes(handle), offset, storage.nbytes()) if offset + storage.nbytes() <= size.value else None
    )


def copy_into(target: torch.UntypedStorage, shared: Shared) -> None:
    """The kernel's memory is closed again before any generated code runs, which could write anywhere."""
    driver, base = _driver(LIBRARY), ctypes.c_ulonglong()
    if driver is None:
        raise NotOpened("a worker cannot load CUDA's driver")
    with torch.cuda.device(target.device):
        torch.cuda.synchronize()
        if code := driver.cuIpcOpenMemHandle_v2(
            base, _Handle.from_buffer_copy(shared.handle), _LAZY_PEER_ACCESS
        ):
            raise NotOpened(f"a worker cannot open the kernel's GPU memory (error {code})")
        try:
            code = driver.cuMemcpyDtoD_v2(target.data_ptr(), base.value + shared.offset, shared.size)
            torch.cuda.synchronize()
        finally:
            driver.cuIpcCloseMemHandle(base)
    if code:
        raise NotOpened(f"a worker cannot copy the kernel's GPU memory (error {code})")
