"""Copy a storage on a GPU to a worker: on the device through the driver's handles, or else piece by piece.

Torch's own sharing gives the storage a deleter that `record_stream` does not know, and keeps its memory for good if
the receiver is killed. A handle changes nothing in the kernel. It cannot be opened read-only, so a worker always
takes a copy.
"""

from __future__ import annotations

import ctypes
import dataclasses
import functools
import weakref
from typing import NamedTuple

import torch

from ipy_inductor.worker import link
from ipy_inductor.worker.messages import Question

from . import Uncarried

LIBRARY = "libcuda.so.1"
PIECE_BYTES = 32 << 20
_LAZY_PEER_ACCESS = 1  # the only flag that the driver takes
_shared: weakref.WeakValueDictionary[int, torch.UntypedStorage] = weakref.WeakValueDictionary()


class _Place(NamedTuple):
    handle: bytes  # of the whole allocation that torch has cut the storage from
    offset: int


class Shared(NamedTuple):
    """Valid while the kernel keeps the storage, and has its values for as long as the kernel leaves it alone."""

    key: int
    size: int
    place: _Place | None


@dataclasses.dataclass
class Piece(Question[bytearray]):
    """Asks the kernel for a part of a storage that it has shared."""

    key: int
    start: int
    stop: int

    def read(self) -> bytearray | None:
        """None if the storage is gone, or its device no longer works."""
        storage, data = _shared.get(self.key), bytearray(self.stop - self.start)
        if storage is None or storage.nbytes() < self.stop:
            return None
        try:
            with torch.utils._python_dispatch._disable_current_modes(), torch._C.DisableTorchFunction():
                _over(data).copy_(storage[self.start : self.stop])
        except RuntimeError:
            return None
        return data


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


def is_on_gpu(storage: torch.UntypedStorage) -> bool:
    return storage.device.type not in ("cpu", "meta")


def is_on_cuda(storage: torch.UntypedStorage) -> bool:
    """Torch calls AMD's GPUs "cuda" too."""
    return storage.device.type == "cuda" and not torch.version.hip


def free_bytes(index: int, wanted: int) -> int:
    """What other processes can have of a GPU. If that is too little, torch gives up its unused blocks first."""
    if torch.cuda.mem_get_info(index)[0] < wanted:
        torch.cuda.empty_cache()
    return int(torch.cuda.mem_get_info(index)[0])


def share(storage: torch.UntypedStorage) -> Shared:
    _shared[storage._cdata] = storage
    return Shared(storage._cdata, storage.nbytes(), _place_of(storage))


def _place_of(storage: torch.UntypedStorage) -> _Place | None:
    """None where the driver has no handle for the memory, as with expandable segments or `cudaMallocAsync`."""
    if not is_on_cuda(storage) or (driver := _driver(LIBRARY)) is None:
        return None
    base, size, handle = ctypes.c_ulonglong(), ctypes.c_size_t(), _Handle()
    with torch.cuda.device(storage.device):
        torch.cuda.synchronize()  # also makes the device's context this thread's
        if driver.cuMemGetAddressRange_v2(base, size, storage.data_ptr()) or driver.cuIpcGetMemHandle(
            handle, base
        ):
            return None
    offset = storage.data_ptr() - base.value
    return _Place(bytes(handle), offset) if offset + storage.nbytes() <= size.value else None


def copy_into(target: torch.UntypedStorage, shared: Shared) -> None:
    if shared.place and _copied_on_device(target, shared.place, shared.size):
        return
    for start in range(0, shared.size, PIECE_BYTES):
        stop = min(start + PIECE_BYTES, shared.size)
        if (data := link.ask(Piece(shared.key, start, stop))) is None:
            raise Uncarried("a tensor on the GPU can no longer be read")
        target[start:stop].copy_(_over(data))


def _copied_on_device(target: torch.UntypedStorage, place: _Place, size: int) -> bool:
    """Some container runtimes forbid it.

    The kernel's memory is closed again before any generated code runs, which could write anywhere.
    """
    driver, base = _driver(LIBRARY), ctypes.c_ulonglong()
    if driver is None:
        return False
    with torch.cuda.device(target.device):
        torch.cuda.synchronize()
        if driver.cuIpcOpenMemHandle_v2(base, _Handle.from_buffer_copy(place.handle), _LAZY_PEER_ACCESS):
            return False
        try:
            failed = driver.cuMemcpyDtoD_v2(target.data_ptr(), base.value + place.offset, size)
            torch.cuda.synchronize()
        finally:
            driver.cuIpcCloseMemHandle(base)
    return not failed


def _over(data: bytearray) -> torch.UntypedStorage:
    return torch.frombuffer(data, dtype=torch.uint8).untyped_storage()
