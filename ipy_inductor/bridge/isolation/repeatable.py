"""Running a graph one more time, in a worker, on copies of its inputs: when that is harmless."""

from __future__ import annotations

import contextlib
from collections.abc import Iterable, Iterator, Sequence

import torch
from torch._inductor.utils import InputType

from ipy_inductor.bridge.carry import Uncarried, operators
from ipy_inductor.bridge.carry.storages import reached_bytes, storage_bytes

_PURE_NAMESPACES = ("aten", "prims", "inductor", "mkldnn", "mkl", "onednn", "quantized", "_quantized")


def refuse_unless_repeatable(
    used: Iterable[torch._ops.OpOverload], values: Sequence[InputType], max_bytes: int, *, whole: bool = True
) -> None:
    """Without `whole`, only the bytes that the tensors reach count."""
    for op in used:
        if operators.is_collective(op):
            raise Uncarried("it takes part in collectives")
        if op.name() == "aten::_print" or (
            op.namespace not in _PURE_NAMESPACES and operators.has_effects(op)
        ):
            raise Uncarried(f"the operator {op.name()} has effects")
    if any(isinstance(value, torch._subclasses.FakeTensor) for value in values):
        raise Uncarried("its inputs are fake tensors")
    if (size := (storage_bytes if whole else reached_bytes)(values)) > max_bytes:
        raise Uncarried(
            f"its inputs take {size:,} bytes, and InductorMagics.max_trial_bytes is {max_bytes:,}"
        )


@contextlib.contextmanager
def outside_modes() -> Iterator[None]:
    """The user's dispatch and function modes must not see our copying."""
    with torch.utils._python_dispatch._disable_current_modes(), torch._C.DisableTorchFunction():
        yield
