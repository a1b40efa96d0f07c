"""`@triton.jit` kernels, of which a graph holds only an index into a table of the process."""

from __future__ import annotations

import sys
from collections.abc import Callable
from typing import TYPE_CHECKING, NamedTuple

import torch
from torch._higher_order_ops.triton_kernel_wrap import kernel_side_table

from ipy_inductor.worker import link

from .fx_graphs import all_nodes
from .reducing import Reduced, made_by

if TYPE_CHECKING:
    from triton.runtime import Autotuner, JITFunction

_JIT_OPTIONS = ("version", "do_not_specialize", "do_not_specialize_on_alignment", "debug", "noinline")


class Used(NamedTuple):
    """The entries of torch's side tables that a graph refers to, by index."""

    kernels: dict[int, JITFunction | Autotuner]
    constants: dict[int, dict[str, object]]


def is_jit_function(thing: object) -> bool:
    triton = sys.modules.get("triton")
    return triton is not None and isinstance(thing, triton.runtime.JITFunction)


def reduce_jit_function(kernel: JITFunction) -> Reduced:
    """Without its locks and its compiled binaries."""
    module, name = sys.modules.get(kernel.__module__), kernel.__name__
    if kernel.__module__.startswith(("triton.", "torch.")) and getattr(module, name, None) is kernel:
        return Reduced(getattr, (module, name))
    options = {name: getattr(kernel, name) for name in _JIT_OPTIONS if hasattr(kernel, name)}
    return made_by(_jit, kernel.fn, dict(kernel.fn.__annotations__), options)


def used_by(module: torch.fx.GraphModule) -> Used:
    calls = [node.kwargs for node in all_nodes(module) if "kernel_idx" in node.kwargs]
    kernels = {call["kernel_idx"]: kernel_side_table.get_kernel(call["kernel_idx"]) for call in calls}
    indices = [call["constant_args_idx"] for call in calls]
    return Used(kernels, {index: kernel_side_table.get_constant_args(index) for index in indices})


def install(used: Used) -> None:
    kernels, constants = used
    if kernels:
        link.retire()
        kernel_side_table.kernel_to_id.update({kernel: index for index, kernel in kernels.items()})
        # New entries are numbered by the size of the table, so it must have no gaps.
        for table, entries in (
            (kernel_side_table.id_to_kernel, kernels),
            (kernel_side_table.constant_args, constants),
        ):
            table.update({index: entries.get(index) for index in range(max(entries) + 1)})


def _jit(
    function: Callable[..., None], annotations: dict[str, object], options: dict[str, object]
) -> JITFunction:
    import triton

    function.__annotations__ = annotations
    return triton.jit(function, **options)
