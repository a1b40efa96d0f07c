"""Torch's objects, where its own pickling refuses them or leaves out what a replay needs."""

from __future__ import annotations

import io
from collections.abc import Callable
from typing import Any, NamedTuple

import torch
from torch.autograd.function import FunctionCtx
from torch.nn.utils import parametrize
from torch.utils._python_dispatch import is_traceable_wrapper_subclass
from torch.utils.data import DataLoader

from .. import Uncarried, attributes, package_files
from ..reducing import Reduced, made_by

_PLAIN = (torch.Tensor, torch.nn.Parameter)


def reduce(value: Any) -> Reduced | None:
    kind = type(value)
    if kind in (torch.finfo, torch.iinfo):
        return Reduced(kind, (getattr(torch, value.dtype),))
    if issubclass(kind, torch.jit.ScriptModule):
        file = io.BytesIO()
        torch.jit.save(value, file)
        return made_by(_script_module, file.getvalue())
    if issubclass(kind, torch.nn.Module) and _is_whole_in_attributes(value):
        return attributes.reduce(value)
    if issubclass(kind, torch.optim.Optimizer) and not _pickles_itself(kind, torch.optim.Optimizer):
        # Its own pickle has no hooks, nor the `step` that a scheduler has put on it.
        return made_by(_optimizer, kind).then(attributes.fill, attributes.state_of(value))
    if issubclass(kind, DataLoader) and vars(value).get("_iterator"):
        # With persistent workers. The copy starts its own.
        return made_by(attributes.blank, kind).then(attributes.fill, ({**vars(value), "_iterator": None}, {}))
    return package_files.reduce(value) if kind.__name__ == "AOTICompiledModel" else None


def _is_whole_in_attributes(module: torch.nn.Module) -> bool:
    """Torch refuses a parametrized module, and drops what `Module.compile` has set."""
    return parametrize.is_parametrized(module) or not _pickles_itself(type(module), torch.nn.Module)


def _pickles_itself(kind: type, base: type) -> bool:
    """A `__setstate__` alone does not count: those only mend old pickles."""
    methods = ("__getstate__", "__reduce__", "__reduce_ex__")
    has_own = any(getattr(kind, name) is not getattr(base, name) for name in methods)
    return has_own or not attributes.has_only_attributes(kind)


def _script_module(data: bytes) -> object:
    return torch.jit.load(io.BytesIO(data))


def _optimizer(kind: type) -> object:
    optimizer: Any = attributes.blank(kind)
    optimizer._patch_step_function()  # as its constructor does: this is what calls the hooks
    return optimizer


class _Extras(NamedTuple):
    """What a tensor has besides its values. Any of it can refer to the tensor."""

    attributes: dict[str, object]  # among them the marks of `mark_dynamic`
    requires_grad: bool
    gradient: torch.Tensor | None
    hooks: list[Callable[..., Any]]
    hooks_after_accumulating: list[Callable[..., Any]]

    @classmethod
    def of(cls, tensor: torch.Tensor, attributes: dict[str, object]) -> _Extras:
        tables = (tensor._backward_hooks, tensor._post_accumulate_grad_hooks)
        before, after = (list((table or {}).values()) for table in tables)
        return cls(attributes, tensor.requires_grad, tensor.grad if tensor.is_leaf else None, before, after)


def reduce_tensor(tensor: torch.Tensor, reduce_plain: Callable[[torch.Tensor], Reduced]) -> Reduced:
    """`reduce_plain` keeps layout and aliasing, for the tensors that it knows."""
    kind, own = type(tensor), vars(tensor)
    if kind in _PLAIN:
        try:
            return reduce_plain(tensor).then(_fill_tensor, _Extras.of(tensor, own))
        except Uncarried:  # sparse, quantized or nested
            made = made_by(_with_class, kind, _Ready(tensor.detach().__reduce_ex__(5)))
    elif kind.__torch_dispatch__ is torch.Tensor.__torch_dispatch__:  # its values are in its own storage
        made = made_by(
            _with_class, kind, _Ready(reduce_plain(torch.Tensor._make_subclass(torch.Tensor, tensor)))
        )
    elif is_traceable_wrapper_subclass(tensor) and not tensor.is_nested:
        names, context = tensor.__tensor_flatten__()
        inner = {name: getattr(tensor, name) for name in names}
        made = Reduced(kind.__tensor_unflatten__, (inner, context, tensor.size(), tensor.stride()))
    else:
        made, own = Reduced(_itself, (_Ready(tensor.__reduce_ex__(5)),)), {}
    return made.then(_fill_tensor, _Extras.of(tensor, own))


class _Ready:
    """A tensor that is only on the way to another, and is reduced already."""

    def __init__(self, reduced: Any) -> None:
        self._reduced = reduced

    def __reduce__(self) -> Any:
        return self._reduced


def _itself(tensor: torch.Tensor) -> torch.Tensor:
    return tensor


def _with_class(kind: type[torch.Tensor], values: Any) -> torch.Tensor:
    return values if kind is torch.Tensor else torch.Tensor._make_subclass(kind, values)


def _fill_tensor(tensor: torch.Tensor, extras: _Extras) -> None:
    vars(tensor).update(extras.attributes)
    with torch._C.DisableTorchFunctionSubclass():
        if tensor.is_leaf:
            tensor.requires_grad = extras.requires_grad
            tensor.grad = extras.gradient
        for hook in extras.hooks if extras.requires_grad else ():
            tensor.register_hook(hook)
        for hook in extras.hooks_after_accumulating if extras.requires_grad else ():
            tensor.register_post_accumulate_grad_hook(hook)


def is_computed(tensor: torch.Tensor) -> bool:
    is_dense = type(tensor) is torch.Tensor and tensor.layout == torch.strided and not tensor.is_nested
    return is_dense and not tensor.is_leaf


def reduce_computed(tensor: torch.Tensor) -> Reduced:
    """Its history stays behind, but it is no leaf: the code may write to it, and Dynamo tells the two apart."""
    leaf = tensor.detach().requires_grad_()
    return made_by(computed_from, leaf).then(_fill_tensor, _Extras.of(tensor, vars(tensor)))


def computed_from(leaf: torch.Tensor) -> torch.Tensor:
    """With the leaf's memory, and a history that passes its gradient on to the leaf."""
    with torch.enable_grad():
        computed: torch.Tensor = _Computed.apply(leaf.detach(), leaf)
    return computed


class _Computed(torch.autograd.Function):
    @staticmethod
    def forward(context: FunctionCtx, tensor: torch.Tensor, leaf: torch.Tensor) -> torch.Tensor:
        context.mark_dirty(tensor)
        return tensor

    @staticmethod
    def backward(context: FunctionCtx, gradient: torch.Tensor) -> tuple[None, torch.Tensor]:
        return None, gradient
