"""TF32 and bfloat16 inside float32 products: where torch's settings allow them, and what they do to an operand.

A library may use them for one layout and not for another, so eager can be exact where compiled code is not.
"""

from __future__ import annotations

import re

import torch
from torch._ops import OperatorBase, OpOverload

_DROPPED_BITS = {"tf32": 13, "bf16": 16}  # of float32's 23
_BACKENDS = {"cuda": "cuda", "cpu": "mkldnn"}
# By torch's name for their setting. In inference mode, operators such as `linear` arrive undecomposed.
_PRODUCTS = {
    "conv": re.compile(r"_?convolution(_backward)?|conv(_transpose)?\dd"),
    "matmul": re.compile(
        r"b?mm|(add|addb|baddb)mm|(add)?mv|matmul|(bi)?linear|einsum|tensordot|\w*attention\w*"
    ),
}


def setting_of(op: OperatorBase) -> str | None:
    """Which of torch's precisions governs it, if any does."""
    name = op.name().removeprefix("aten::").partition(".")[0]
    if isinstance(op, OpOverload) and op._schema.is_mutable:  # it would write to our copy
        return None
    return next((setting for setting, names in _PRODUCTS.items() if names.fullmatch(name)), None)


def shortened(
    operand: torch.Tensor, setting: str, generator: torch.Generator | None, more_bits: int
) -> torch.Tensor:
    """Without the bits that the product may ignore: cut off, as Triton does, or rounded up or down at random."""
    backend = _BACKENDS.get(operand.device.type)
    if backend is None or operand.dtype != torch.float32 or operand.layout != torch.strided:
        return operand
    bits = _DROPPED_BITS.get(torch._C._get_fp32_precision_getter(backend, setting))
    if bits is None or operand._is_zerotensor():
        return operand
    bits += more_bits
    pattern = operand.resolve_neg().view(torch.int32)
    if generator is not None:
        noise = torch.randint(1 << bits, operand.shape, generator=generator, dtype=torch.int32, device="cpu")
        pattern = pattern + noise.to(operand.device)
    short = (pattern & -(1 << bits)).view(torch.float32)
    return torch.where(operand.isfinite() & short.isfinite(), short, operand)
