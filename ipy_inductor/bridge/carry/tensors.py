"""Reducers for tensors, real and fake, that keep layout, aliasing and alignment."""

from __future__ import annotations

import contextlib
from typing import Any, NamedTuple

import torch
from torch._subclasses.fake_tensor import FakeTensor, FakeTensorMode
from torch.fx.experimental.symbolic_shapes import ShapeEnv
from torch.utils._mode_utils import no_dispatch

from . import Uncarried, storages
from .reducing import Reduced, made_by

# Among them the symbols that `item` and `nonzero` have given before, and must give again.
_FAKE_ATTRIBUTES = (bool, int, float, str, torch.SymInt, torch.SymFloat, torch.SymBool)
_SIMPLE = (bool, int, str)


class _Layout(NamedTuple):
    dtype: torch.dtype
    offset: int | torch.SymInt
    shape: tuple[int | torch.SymInt, ...]
    stride: tuple[int | torch.SymInt, ...]
    conj: bool
    neg: bool

    @classmethod
    def of(cls, tensor: torch.Tensor) -> _Layout:
        geometry = (tensor.storage_offset(), tuple(tensor.shape), tensor.stride())
        return cls(tensor.dtype, *geometry, tensor.is_conj(), tensor.is_neg())

    def over(self, storage: torch.UntypedStorage) -> torch.Tensor:
        tensor = torch.empty(0, dtype=self.dtype, device=storage.device)
        return self.with_bits(tensor.set_(storage, self.offset, self.shape, self.stride))

    def with_bits(self, tensor: torch.Tensor) -> torch.Tensor:
        torch._C._set_conj(tensor, self.conj)
        torch._C._set_neg(tensor, self.neg)
        return tensor


class _Traits(NamedTuple):
    """What a real tensor has besides its values."""

    is_parameter: bool
    requires_grad: bool
    flags: dict[str, bool | int | str]

    def given_to(self, tensor: torch.Tensor) -> torch.Tensor:
        if self.is_parameter:
            tensor = torch.nn.Parameter(tensor, self.requires_grad)
        vars(tensor).update(self.flags)
        return tensor.requires_grad_(self.requires_grad)


class Storage:
    """Stands for one storage, so that the tensors which share it still do after the trip."""

    def __init__(self, storage: torch.UntypedStorage, copies: storages.SharedCopies | None) -> None:
        self._storage, self._copies = storage, copies

    def __reduce__(self) -> Reduced:
        if self._storage.device.type == "meta":
            return made_by(_meta_storage, self._storage.nbytes())
        return (self._copies.reduce if self._copies else storages.reduce_storage)(self._storage)


class _Tied(NamedTuple):
    """Arrives on the memory of `first`. Torch does not see that, so it compiles the same graph."""

    first: Storage

    def __reduce__(self) -> Reduced:
        return made_by(_alias, self.first)


class TensorReducer:
    def __init__(self, copies: storages.SharedCopies | None) -> None:
        self._copies = copies
        self._storages: dict[int, Storage | _Tied] = {}
        self._weights: dict[tuple[int, torch.dtype, torch.device], Storage] = {}

    def __call__(self, tensor: torch.Tensor) -> Reduced:
        if isinstance(tensor, FakeTensor):
            return self._fake(tensor)
        if type(tensor) not in (torch.Tensor, torch.nn.Parameter):
            raise Uncarried(f"a tensor of the subclass {type(tensor).__name__} cannot be copied faithfully")
        flags = {name: value for name, value in vars(tensor).items() if isinstance(value, _SIMPLE)}
        traits = _Traits(type(tensor) is torch.nn.Parameter, tensor.requires_grad, flags)
        if tensor.is_mkldnn:  # the packing is lost: good for compiling against, not for running
            return made_by(_mkldnn, tensor.detach().to_dense(), traits)
        if tensor._is_zerotensor():
            return made_by(_zeros, tuple(tensor.shape), tensor.dtype, tensor.device, traits)
        if tensor.layout != torch.strided or tensor.is_quantized or tensor.is_nested:
            raise Uncarried("a sparse, quantized or nested tensor cannot be copied faithfully")
        return made_by(_real, self._storage(tensor), _Layout.of(tensor), traits)

    def _fake(self, tensor: FakeTensor) -> Reduced:
        if tensor.layout != torch.strided:
            raise Uncarried(f"the graph holds a tensor with the layout {tensor.layout}")
        attributes = {
            name: value
            for name, value in vars(tensor).items()
            if isinstance(value, _FAKE_ATTRIBUTES) or name == "constant"
        }
        base = tensor._base if tensor._is_view() and tensor._base.dtype == tensor.dtype else None
        return made_by(
            _fake,
            tensor.fake_mode,
            self._storage(tensor),
            _Layout.of(tensor),
            tensor.fake_device,
            base,
            tensor.requires_grad,
            attributes,
            # Those symbols hold only for this version of its values.
            tensor._version if any(name.endswith("_vc") for name in attributes) else None,
        )

    def _storage(self, tensor: torch.Tensor) -> Storage | _Tied:
        storage = tensor.untyped_storage()
        own = Storage(storage, self._copies)
        if self._copies and not isinstance(tensor, FakeTensor) and self._copies.may_tie(tensor):
            first = self._weights.setdefault((storage.nbytes(), tensor.dtype, tensor.device), own)
            return self._storages.setdefault(storage._cdata, own if first is own else _Tied(first))
        return self._storages.setdefault(storage._cdata, own)


def _meta_storage(size: int | torch.SymInt) -> torch.UntypedStorage:
    with _without_guards(size.node.shape_env if isinstance(size, torch.SymInt) else None), no_dispatch():
        return torch.empty((size,), dtype=torch.uint8, device="meta").untyped_storage()


def _alias(storage: Any) -> Any:
    return storage[:]


def _real(storage: torch.UntypedStorage, layout: _Layout, traits: _Traits) -> torch.Tensor:
    return traits.given_to(layout.over(storage))


def _mkldnn(dense: torch.Tensor, traits: _Traits) -> torch.Tensor:
    return traits.given_to(dense.to_mkldnn())


def _zeros(shape: tuple[int, ...], dtype: torch.dtype, device: torch.device, traits: _Traits) -> torch.Tensor:
    return traits.given_to(torch._efficientzerotensor(shape, dtype=dtype, device=device))


def _fake(
    mode: FakeTensorMode,
    storage: torch.UntypedStorage,
    layout: _Layout,
    device: torch.device,
    base: FakeTensor | None,
    requires_grad: bool,
    attributes: dict[str, object],
    version: int | None,
) -> FakeTensor:
    with _without_guards(mode.shape_env):
        if base is not None and base.requires_grad == requires_grad:
            # Inductor lays out a view's result differently, so it has to be a real view.
            with mode, torch.enable_grad():
                tensor = layout.with_bits(base.as_strided(layout.shape, layout.stride, layout.offset))
        else:
            with no_dispatch():
                tensor = FakeTensor(mode, layout.over(storage).requires_grad_(requires_grad), device)
    vars(tensor).update(attributes)
    if version is not None and not tensor.is_inference():
        torch._C._autograd._unsafe_set_version_counter((tensor,), (version,))
    return tensor


def _without_guards(shape_env: ShapeEnv | None) -> contextlib.AbstractContextManager[None]:
    return shape_env.suppress_guards() if shape_env else contextlib.nullcontext()
