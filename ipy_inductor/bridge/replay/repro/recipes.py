"""Source text that makes a value like a given one."""

from __future__ import annotations

import contextlib
import dataclasses
from typing import Any

import torch

from ipy_inductor.bridge.replay import inputs

from .printing import Printer, Unprintable

MAX_DATA_ELEMENTS = 1 << 16


@dataclasses.dataclass
class Recipe:
    code: str
    is_statement: bool = False  # it defines the name itself
    is_tensor: bool = False
    is_real: bool = False  # it spells out the user's values
    requires_grad: bool = False
    symbols: dict[int, str] = dataclasses.field(default_factory=dict)  # a tensor's dynamic dimensions
    symbol: str | None = None  # a dynamic number's


def recipe_for(value: Any, example: Any, with_data: bool) -> Recipe | None:
    """`example` is what Dynamo knew of `value`."""
    with contextlib.suppress(Unprintable, RuntimeError):
        if isinstance(value, torch.Tensor):
            return _tensor(value, example, with_data)
        if isinstance(value, (bool, int, float, torch.Size)):
            is_dynamic = isinstance(example, inputs.SYMBOLS)
            # A number that was read from a tensor is data.
            if with_data or not is_dynamic or example.node.hint is not None:
                return Recipe(Printer({}).value(value), symbol=str(example) if is_dynamic else None)
    return None


def _tensor(tensor: torch.Tensor, example: Any, with_data: bool) -> Recipe:
    shape, stride = tuple(tensor.shape), tensor.stride()
    dense = tensor.is_contiguous()
    extent = shape if dense else (inputs.span(shape, stride),)
    memory = tensor.detach() if dense else tensor.detach().as_strided(extent, (1,))
    is_real = with_data and 0 < memory.numel() <= MAX_DATA_ELEMENTS and not tensor._is_zerotensor()
    if is_real:
        code = f"torch.tensor({Printer({}).value(memory.tolist())}, dtype={tensor.dtype})"
    else:
        code = _random(tensor.detach(), extent)
    if tensor.device.type != "cpu":
        code += f".to({str(tensor.device)!r})"
    if not dense:
        code += f".as_strided({shape}, {stride})"
    sizes = enumerate(example.shape if isinstance(example, torch.Tensor) else ())
    symbols = {dim: str(size) for dim, size in sizes if isinstance(size, torch.SymInt)}
    return Recipe(code, is_tensor=True, is_real=is_real, requires_grad=tensor.requires_grad, symbols=symbols)


def _random(tensor: torch.Tensor, shape: tuple[int, ...]) -> str:
    """Keeps only the sign of the values and, for integers, the power of two that they stay under."""
    dtype, sizes = tensor.dtype, ", ".join(map(str, shape)) or "()"
    if tensor._is_zerotensor():
        return f"torch._efficientzerotensor({shape}, dtype={dtype})"
    if dtype is torch.bool:
        return f"(torch.rand({sizes}) > 0.5)"
    if tensor.is_floating_point() or tensor.is_complex():
        is_positive = tensor.is_floating_point() and tensor.numel() and bool((tensor.float() >= 0).all())
        maker = "torch.rand" if is_positive else "torch.randn"
        if dtype.itemsize == 1:
            return f"{maker}({sizes}).to({dtype})"
        is_default = dtype is torch.float32 is torch.get_default_dtype()
        return f"{maker}({sizes})" if is_default else f"{maker}({sizes}, dtype={dtype})"
    least, most = map(int, tensor.long().aminmax()) if tensor.numel() else (0, 1)
    high = _power_within(min(max(most, 0) + 1, 1 << 62))
    low = -_power_within(-least) if least < 0 else int(least > 0)
    return f"torch.randint({low}, {high}, {shape}{'' if dtype is torch.int64 else f', dtype={dtype}'})"


def _power_within(number: int) -> int:
    return 1 << (number.bit_length() - 1)
