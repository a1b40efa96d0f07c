"""The memory behind real tensors: a small storage goes inside the message, a large one by reference."""

from __future__ import annotations

import contextlib
import ctypes
import glob
import math
import mmap
import os
import pickle
import sys
import tempfile
import threading
import warnings
import weakref
from collections.abc import Iterable
from typing import NamedTuple

import psutil
import torch

from ipy_inductor.bridge import devices

from . import NoRoom, Uncarried, addresses, device_copies
from .reducing import Reduced, made_by

_ALIGNMENT = 64
_LARGE_BYTES = 1 << 20
# Python has the name only from 3.13. Without it, Linux refuses a private map that is larger than the memory.
_MAP_NORESERVE = 0x4000
_FILE_NAME = "ipy_inductor tensors"

_opened_ahead: dict[str, int] = {}
_alive: weakref.WeakSet[SharedCopies] = weakref.WeakSet()
_alive_lock = threading.Lock()


def storage_bytes(values: Iterable[object]) -> int:
    """The memory that whole copies of the real tensors among `values` would take."""
    return sum(views.size for views in _by_storage(values).values())


def reached_bytes(values: Iterable[object]) -> int:
    """What `SharedCopies.for_call` copies of them."""
    return sum(views.reached if views.is_sparse else views.size for views in _by_storage(values).values())


def bytes_of(storage: torch.UntypedStorage) -> memoryview:
    """With no copy if it is on the CPU."""
    size = storage.nbytes()
    if size and not storage.data_ptr():
        raise Uncarried("a tensor has no memory behind it")
    host = storage.cpu()
    memory = (ctypes.c_char * size).from_address(host.data_ptr()) if size else (ctypes.c_char * 0)()
    vars(memory)["owner"] = host
    return memoryview(memory).cast("B")


def reduce_storage(storage: torch.UntypedStorage) -> Reduced:
    data = pickle.PickleBuffer(bytes_of(storage))
    return made_by(_copy_of, data, storage.device, storage.data_ptr() % _ALIGNMENT)


def _copy_of(data: pickle.PickleBuffer, device: torch.device, misalignment: int) -> torch.UntypedStorage:
    size = memoryview(data).nbytes
    storage = _allocate(size, device, misalignment)
    if size:
        storage.copy_(torch.frombuffer(data, dtype=torch.uint8).untyped_storage())
    return storage


def _copy_on_device(
    shared: device_copies.Shared, device: torch.device, misalignment: int
) -> torch.UntypedStorage:
    storage = _allocate(shared.size, device, misalignment)
    device_copies.copy_into(storage, shared)
    return storage


def _allocate(size: int, device: torch.device, misalignment: int) -> torch.UntypedStorage:
    try:
        storage = torch.UntypedStorage(size + misalignment, device=device)
    except RuntimeError as error:
        if devices.is_out_of_memory(error):
            raise Uncarried(f"there is no memory left on {device} for a worker's copies") from error
        raise
    return storage[misalignment:] if misalignment else storage


class _Views(NamedTuple):
    """The tensors that share one storage."""

    size: int  # of the storage
    tensors: list[torch.Tensor]

    @property
    def reached(self) -> int:
        return sum(math.prod(_byte_layout(tensor)[0]) for tensor in self.tensors)

    @property
    def is_sparse(self) -> bool:
        """Whether copying the views alone is worth while. Other devices cannot leave memory unused."""
        is_large = self.size >= _LARGE_BYTES and bool(self.tensors) and self.tensors[0].is_cpu
        return is_large and 2 * self.reached < self.size

    @property
    def resident(self) -> int:
        """At most the memory that a copy of the views takes: each run of bytes costs whole pages."""
        total = 0
        for tensor in self.tensors:
            pages = 1
            for size, stride in zip(*_byte_layout(tensor), strict=True):
                pages *= min(size, size * stride // mmap.PAGESIZE + 2)
            total += pages * mmap.PAGESIZE
        return min(total, self.size)


def _by_storage(values: Iterable[object]) -> dict[int, _Views]:
    found: dict[int, _Views] = {}
    for value in values:
        if isinstance(value, torch.Tensor):
            try:
                storage = value.untyped_storage()
                found.setdefault(storage._cdata, _Views(int(storage.nbytes()), [])).tensors.append(value)
            except (RuntimeError, NotImplementedError):  # opaque or sparse
                found[id(value)] = _Views(value.numel() * value.element_size(), [])
    return found


def _byte_layout(tensor: torch.Tensor) -> tuple[list[int], list[int]]:
    """Sizes and strides that reach each of its bytes once, however it is expanded."""
    width = tensor.element_size()
    sizes = [
        size if stride else min(size, 1) for size, stride in zip(tensor.shape, tensor.stride(), strict=True)
    ]
    return [*sizes, width], [*(stride * width for stride in tensor.stride()), 1]


class SharedCopies:
    """Large storages, for every job that is sent with this object, from any thread.

    One on the CPU is copied when it is first sent, into a file that workers map copy-on-write. One on a GPU is
    only kept alive: a worker copies it at each load, so the kernel must leave it alone until the jobs are done.
    """

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._file: _File | None = None
        # By `_cdata`, which stays unique while the storage is kept.
        self._copies: dict[int, tuple[torch.UntypedStorage, Reduced]] = {}
        self._sparse: dict[int, _Views] = {}
        self._read_only: set[int] = set()
        self._on_gpus: dict[int, torch.UntypedStorage] = {}
        self._cuda_bytes: dict[int, int] = {}  # by the device's index
        self.is_tight = False  # the copies leave a GPU too little room to compare eager with compiled code
        self.ties_weights = False
        with _alive_lock:
            _alive.add(self)

    @classmethod
    def for_call(cls, values: Iterable[object]) -> SharedCopies:
        """For code that sees only these tensors. What they do not reach is zeros, and read-only stays so."""
        copies, storages = cls(), _by_storage(values)
        copies._sparse = {key: views for key, views in storages.items() if views.is_sparse}
        resident = sum(views.resident for views in copies._sparse.values())
        if resident and resident > psutil.virtual_memory().available // 2:
            raise Uncarried(f"its inputs are spread over {resident:,} bytes, too many for the free memory")
        tensors = [views.tensors[0] for views in storages.values() if views.tensors]
        copies._read_only = {tensor.untyped_storage()._cdata for tensor in read_only(tensors)}
        return copies

    def tie_weights(self) -> None:
        """From now on, large parameters of one size and dtype get one copy between them, which is the first one's."""
        with self._lock:
            self.ties_weights, self._on_gpus, self._cuda_bytes = True, {}, {}

    def may_tie(self, tensor: torch.Tensor) -> bool:
        is_weight = isinstance(tensor, torch.nn.Parameter)
        return self.ties_weights and is_weight and tensor.untyped_storage().nbytes() >= _LARGE_BYTES

    def reduce(self, storage: torch.UntypedStorage) -> Reduced:
        key = storage._cdata
        if device_copies.is_on_gpu(storage) and storage.nbytes() >= _LARGE_BYTES:
            self._keep_on_gpu(storage)
            shared = device_copies.share(storage)
            return made_by(_copy_on_device, shared, storage.device, storage.data_ptr() % _ALIGNMENT)
        if storage.device.type != "cpu" or (storage.nbytes() < _LARGE_BYTES and key not in self._read_only):
            return reduce_storage(storage)
        with self._lock:
            if key not in self._copies:
                self._file = self._file or _File()
                start = self._file.add(storage, self._sparse.get(key))
                mapping = self._file.read_only if key in self._read_only else self._file.copy_on_write
                self._copies[key] = (storage, Reduced(_part_of, (mapping, start, storage.nbytes())))
            return self._copies[key][1]

    @staticmethod
    def most_bytes_on(index: int) -> int:
        """The most that any job which may still be sent copies on this GPU."""
        with _alive_lock:
            return max((copies._cuda_bytes.get(index, 0) for copies in _alive), default=0)

    def _keep_on_gpu(self, storage: torch.UntypedStorage) -> None:
        if not storage.data_ptr():
            raise Uncarried("a tensor has no memory behind it")
        with self._lock:
            if storage._cdata in self._on_gpus:
                return
            if storage.device.type == "cuda":
                index = storage.device.index
                size = self._cuda_bytes.get(index, 0) + storage.nbytes()
                free = device_copies.free_bytes(index, devices.needed_to_run(size))
                if reason := devices.why_no_copies(size, free):
                    raise NoRoom(reason)
                self.is_tight |= free < devices.needed_to_run(size)
                self._cuda_bytes[index] = size
            self._on_gpus[storage._cdata] = storage


def read_only(tensors: Iterable[torch.Tensor]) -> list[torch.Tensor]:
    """Those that lie in memory which must not be written, such as `numpy.load(..., mmap_mode="r")` gives."""
    # What torch has allocated itself can be resized, and so written.
    strided = (one for one in tensors if one.layout == torch.strided and not one.is_nested)
    borrowed = [
        one for one in strided if one.is_cpu and one.numel() and not one.untyped_storage().resizable()
    ]
    regions = addresses.regions() if borrowed else []
    return [
        one for one in borrowed if (found := addresses.find(regions, one.data_ptr())) and not found.writable
    ]


class _Mapping:
    """Arrives as a map of the whole file: one for a job, since each costs a descriptor."""

    def __init__(self, path: str, *, writable: bool) -> None:
        self._path, self._writable = path, writable

    def __reduce__(self) -> Reduced:
        return made_by(_map, self._path, self._writable)


class _File:
    def __init__(self) -> None:
        if sys.platform == "linux":
            # Unlike /dev/shm, which is 64 MB in Docker, this has no limit and goes when the kernel does.
            self._descriptor = os.memfd_create(_FILE_NAME)
            path = f"/proc/{os.getpid()}/fd/{self._descriptor}"
            weakref.finalize(self, os.close, self._descriptor)
        else:
            self._descriptor, path = tempfile.mkstemp(prefix="ipy_inductor-tensors-")
            weakref.finalize(self, _remove, self._descriptor, path)
        self._size = 0
        self.copy_on_write, self.read_only = _Mapping(path, writable=True), _Mapping(path, writable=False)

    def add(self, storage: torch.UntypedStorage, views: _Views | None) -> int:
        """Copy all of it, or only `views`. Returns where it starts, which is aligned as the original is."""
        start: int = self._size + storage.data_ptr() % mmap.PAGESIZE
        # A vectorised read that runs over the end is harmless in the kernel, and must be so here.
        self._size += (storage.nbytes() // mmap.PAGESIZE + 3) * mmap.PAGESIZE
        os.ftruncate(self._descriptor, self._size)
        if views is None:
            with open(self._descriptor, "wb", closefd=False) as file:
                file.seek(start)
                file.write(bytes_of(storage))
            return start
        source = torch.frombuffer(bytes_of(storage), dtype=torch.uint8)
        memory = mmap.mmap(self._descriptor, self._size)
        target = torch.frombuffer(memory, dtype=torch.uint8, offset=start, count=storage.nbytes())
        for tensor in views.tensors:
            layout = (*_byte_layout(tensor), tensor.storage_offset() * tensor.element_size())
            target.as_strided(*layout).copy_(source.as_strided(*layout))
        return start


def _remove(descriptor: int, path: str) -> None:
    os.close(descriptor)
    with contextlib.suppress(OSError):
        os.remove(path)


def open_ahead(kernel_pid: int) -> None:
    """In a worker that is about to be confined, after which Linux hides the kernel's descriptors from it."""
    for path in glob.glob(f"/proc/{kernel_pid}/fd/*"):
        with contextlib.suppress(OSError):
            if os.readlink(path).startswith(f"/memfd:{_FILE_NAME}"):
                _opened_ahead[path] = os.open(path, os.O_RDONLY)


def _map(path: str, writable: bool) -> mmap.mmap:
    with open(os.dup(_opened_ahead[path]) if path in _opened_ahead else path, "rb") as file:
        if writable and sys.platform == "linux":
            return mmap.mmap(file.fileno(), 0, flags=mmap.MAP_PRIVATE | _MAP_NORESERVE)
        return mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_COPY if writable else mmap.ACCESS_READ)


def _part_of(memory: mmap.mmap, start: int, size: int) -> torch.UntypedStorage:
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # that the buffer is not writable
        return torch.frombuffer(memory, dtype=torch.uint8, offset=start, count=size).untyped_storage()
