"""Reducers for tensors, real and fake, that keep layout, aliasing and alignment."""

from __future__ import annotations

import contextlib
import ctypes
import pickle
from typing import Any

import torch
from torch._subclasses.fake_tensor import FakeTensor
from torch.utils._mode_utils import no_dispatch

from . import Uncarried

_ALIGNMENT = 64
_FAKE_ATTRIBUTES = ("constant", "_is_param", "_is_inductor_static", "_dynamo_static_input_type")
_SIMPLE = (bool, int, str)

Reduced = tuple[Any, ...]


class Storage:
    """Stands for one storage, so that the tensors which share it still do after the trip."""

    def __init__(self, storage: torch.UntypedStorage) -> None:
        self.storage = storage

    def __reduce__(self) -> Reduced:
        storage, size = self.storage, self.storage.nbytes()
        if storage.device.type == "meta":
            return _meta_storage, (size,)
        misalignment = storage.data_ptr() % _ALIGNMENT
        if size and not storage.data_ptr():
            raise Uncarried("a tensor has no memory behind it")
        host = storage.cpu()
        memory: Any = (ctypes.c_char * size).from_address(host.data_ptr()) if size else (ctypes.c_char * 0)()
        memory.owner = host
        return _real_storage, (pickle.PickleBuffer(memory), storage.device, misalignment)


class TensorReducer:
    def __init__(self) -> None:
        self._storages: dict[int, Storage] = {}

    def __call__(self, tensor: torch.Tensor) -> Reduced:
        if isinstance(tensor, FakeTensor):
            return self._fake(tensor)
        if type(tensor) not in (torch.Tensor, torch.nn.Parameter):
            raise Uncarried(f"a tensor of the subclass {type(tensor).__name__} cannot be copied faithfully")
        flags = {name: value for name, value in vars(tensor).items() if isinstance(value, _SIMPLE)}
        finish = (type(tensor), tensor.requires_grad, flags)
        if tensor.is_mkldnn:  # the packing is lost: good for compiling against, not for running
            return _mkldnn, (tensor.detach().to_dense(), finish)
        if tensor._is_zerotensor():
            return _zeros, (tuple(tensor.shape), tensor.dtype, tensor.device, finish)
        if tensor.layout != torch.strided or tensor.is_quantized or tensor.is_nested:
            raise Uncarried("a sparse, quantized or nested tensor cannot be copied faithfully")
        return _real, (self._storage(tensor), _layout(tensor), finish)

    def _fake(self, tensor: FakeTensor) -> Reduced:
        if tensor.layout != torch.strided:
            raise Uncarried(f"the graph holds a tensor with the layout {tensor.layout}")
        attributes = {
            name: value for name in _FAKE_ATTRIBUTES if (value := vars(tensor).get(name)) is not None
        }
        base = tensor._base if tensor._is_view() and tensor._base.dtype == tensor.dtype else None
        return _fake, (
            tensor.fake_mode,
            self._storage(tensor),
            _layout(tensor),
            tensor.fake_device,
            base,
            tensor.requires_grad,
            attributes,
        )

    def _storage(self, tensor: torch.Tensor) -> Storage:
        storage = tensor.untyped_storage()
        return self._storages.setdefault(storage._cdata, Storage(storage))


def storage_bytes(values: Any) -> int:
    """The memory that copies of the real tensors among `values` would take."""
    sizes = {}
    for value in values:
        if isinstance(value, torch.Tensor):
            try:
                storage = value.untyped_storage()
                sizes[storage._cdata] = storage.nbytes()
            except (RuntimeError, NotImplementedError):  # opaque or sparse
                sizes[id(value)] = value.numel() * value.element_size()
    return int(sum(sizes.values()))


def _layout(tensor: torch.Tensor) -> Reduced:
    geometry = (tensor.storage_offset(), tuple(tensor.shape), tensor.stride())
    return tensor.dtype, geometry, tensor.is_conj(), tensor.is_neg()


def _over(storage: torch.UntypedStorage, layout: Reduced) -> torch.Tensor:
    dtype, geometry, conj, neg = layout
    tensor = torch.empty(0, dtype=dtype, device=storage.device).set_(storage, *geometry)
    torch._C._set_conj(tensor, conj)
    torch._C._set_neg(tensor, neg)
    return tensor


def _meta_storage(size: int | torch.SymInt) -> torch.UntypedStorage:
    with _without_guards(size.node.shape_env if isinstance(size, torch.SymInt) else None), no_dispatch():
        return torch.empty((size,), dtype=torch.uint8, device="meta").untyped_storage()


def _real_storage(data: Any, device: torch.device, misalignment: int) -> torch.UntypedStorage:
    size = memoryview(data).nbytes
    storage = torch.UntypedStorage(size + misalignment, device=device)
    if misalignment:
        storage = storage[misalignment:]
    if size:
        storage.copy_(torch.frombuffer(data, dtype=torch.uint8).untyped_storage())
    return storage


def _real(storage: torch.UntypedStorage, layout: Reduced, finish: Reduced) -> torch.Tensor:
    return _finished(_over(storage, layout), *finish)


def _mkldnn(dense: torch.Tensor, finish: Reduced) -> torch.Tensor:
    return _finished(dense.to_mkldnn(), *finish)


def _zeros(shape: Reduced, dtype: torch.dtype, device: torch.device, finish: Reduced) -> torch.Tensor:
    return _finished(torch._efficientzerotensor(shape, dtype=dtype, device=device), *finish)


def _finished(tensor: torch.Tensor, kind: type, requires_grad: bool, flags: dict[str, Any]) -> torch.Tensor:
    if kind is torch.nn.Parameter:
        tensor = torch.nn.Parameter(tensor, requires_grad)
    vars(tensor).update(flags)
    return tensor.requires_grad_(requires_grad)


def _fake(
    mode: Any,
    storage: torch.UntypedStorage,
    layout: Reduced,
    device: torch.device,
    base: FakeTensor | None,
    requires_grad: bool,
    attributes: dict[str, Any],
) -> FakeTensor:
    with _without_guards(mode.shape_env):
        if base is not None and base.requires_grad == requires_grad:
            # Inductor lays out a view's result differently, so it has to be a real view.
            offset, shape, stride = layout[1]
            with mode, torch.enable_grad():
                tensor = base.as_strided(shape, stride, offset)
            torch._C._set_conj(tensor, layout[2])
            torch._C._set_neg(tensor, layout[3])
        else:
            with no_dispatch():
                tensor = FakeTensor(mode, _over(storage, layout).requires_grad_(requires_grad), device)
    vars(tensor).update(attributes)
    return tensor


def _without_guards(shape_env: Any) -> contextlib.AbstractContextManager[Any]:
    return shape_env.suppress_guards() if shape_env else contextlib.nullcontext()
