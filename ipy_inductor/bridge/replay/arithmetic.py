"""Other ways to run eager, which show how much of a difference rounding can explain."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator, Sequence
from typing import Any

import torch
from torch._ops import OperatorBase, OpOverload
from torch.fx.node import Argument
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves, tree_map, tree_map_only

from . import short_floats

_WIDER = {
    **dict.fromkeys((torch.float16, torch.bfloat16, torch.float32), torch.float64),
    torch.complex64: torch.complex128,
}
_SHAKEN_BITS = 3  # that a run which looks for near ties drops from TF32
_DRAWS = ("rand", "randn", "rand_like", "randn_like", "uniform_", "normal_")
_UNINITIALISED = ("empty", "empty_like", "empty_strided", "empty_permuted", "new_empty", "new_empty_strided")


class EveryOperator(TorchDispatchMode):
    supports_higher_order_operators = True

    @classmethod
    def ignore_compile_internals(cls) -> bool:
        return True


def widened(value: Argument) -> Argument:
    if isinstance(value, torch.dtype):
        return _WIDER.get(value, value)
    return (
        value.to(_WIDER[value.dtype]) if isinstance(value, torch.Tensor) and value.dtype in _WIDER else value
    )


def widen_in_place(tensors: Sequence[torch.Tensor]) -> None:
    """Those that lie on the very same memory still do afterwards."""
    before = [tensor.data for tensor in tensors]  # keeps each address taken
    made: dict[object, Argument] = {}
    for tensor, data in zip(tensors, before, strict=True):
        is_plain = type(data) is torch.Tensor and data.layout == torch.strided and not data.is_nested
        key = (data.data_ptr(), data.dtype, data.shape, data.stride(), data.device) if is_plain else id(data)
        tensor.data = made[key] = made[key] if key in made else widened(data)


class _Float64(EveryOperator):
    def __torch_dispatch__(
        self,
        op: OperatorBase,
        types: Sequence[type],
        args: Sequence[Argument] = (),
        kwargs: dict[str, Argument] | None = None,
    ) -> Any:
        if getattr(op, "is_view", False):
            return op(*args, **(kwargs or {}))
        if isinstance(op, OpOverload) and op.name().partition(".")[0].removeprefix("aten::") in _DRAWS:
            return _drawn_in_float32(op, args, kwargs or {})
        args, kwargs = tree_map(widened, (args, kwargs or {}))
        result = op(*args, **kwargs)
        return _marked(result) if leaves_uninitialised(op) else result


def _drawn_in_float32(op: OpOverload, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
    """A seed gives other numbers in float64, and a model that is built from those says nothing about rounding."""
    if op._schema.name.endswith("_"):
        narrow = args[0].float() if args[0].dtype == torch.float64 else args[0]
        return args[0].copy_(op(narrow, *args[1:], **kwargs))
    takes_dtype = any(argument.name == "dtype" for argument in op._schema.arguments)
    if (
        takes_dtype
        and kwargs.get("dtype") is None
        and not (args and torch.is_tensor(args[0]) and args[0].is_complex())
    ):
        kwargs = {**kwargs, "dtype": torch.float32}
    return widened(op(*args, **kwargs))


def leaves_uninitialised(op: OperatorBase) -> bool:
    return isinstance(op, OpOverload) and op.name().partition(".")[0].removeprefix("aten::") in _UNINITIALISED


def _marked(tensor: torch.Tensor) -> torch.Tensor:
    """What happens to be in the memory may be a result of an earlier run, and agree with it."""
    return tensor.fill_(torch.nan if tensor.is_floating_point() else 1)


@contextlib.contextmanager
def in_float64() -> Iterator[None]:
    default = torch.get_default_dtype()
    torch.set_default_dtype(torch.float64)
    try:
        with _Float64():
            yield
    finally:
        torch.set_default_dtype(default)


class Jitter(EveryOperator):
    """Moves each result by about a rounding error, as another order of operations would.

    This shows which results hang on a near tie (an argmax, a ReLU's gradient) or on uninitialised memory.
    Where the settings allow TF32, products get operands of that precision.
    """

    def __init__(self, seed: int, epsilons: int = 1) -> None:
        """Half precision has no more than one epsilon to spare."""
        super().__init__()
        self._epsilons = epsilons
        self._generator = torch.Generator().manual_seed(seed)
        self._rounding = self._generator if seed else None  # one of the runs cuts off
        self._more_bits = _SHAKEN_BITS if epsilons > 1 else 0

    def __torch_dispatch__(
        self,
        op: OperatorBase,
        types: Sequence[type],
        args: Sequence[Argument] = (),
        kwargs: dict[str, Argument] | None = None,
    ) -> Any:
        if setting := short_floats.setting_of(op):
            args = tree_map_only(
                torch.Tensor,
                lambda one: short_floats.shortened(one, setting, self._rounding, self._more_bits),
                args,
            )
        result = op(*args, **(kwargs or {}))
        schema = getattr(op, "_schema", None)
        if schema is None or any(value.alias_info for value in schema.returns) or "view" in schema.name:
            return result
        for tensor in tree_leaves(result):
            if not isinstance(tensor, torch.Tensor) or tensor._is_zerotensor():
                continue
            if leaves_uninitialised(op):
                _marked(tensor)
            elif tensor.dtype in _WIDER or tensor.dtype in _WIDER.values():
                self._move(torch.view_as_real(tensor) if tensor.is_complex() else tensor)
        return result

    def _move(self, tensor: torch.Tensor) -> None:
        steps = torch.randint(-1, 2, tensor.shape, generator=self._generator, dtype=torch.int8, device="cpu")
        # Whole numbers are most likely exact, and moving them would excuse a wrong `floor` or `==`.
        steps = steps.to(tensor.device) * (tensor != tensor.round())
        size = torch.finfo(tensor.dtype).eps * (self._epsilons if tensor.element_size() > 2 else 1)
        with contextlib.suppress(RuntimeError):  # its elements share memory
            tensor.mul_(1 + steps.to(tensor.dtype) * size)
