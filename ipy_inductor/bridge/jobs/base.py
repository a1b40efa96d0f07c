"""What every job does around its own work: take on the kernel's state, and send the result back."""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Callable, Iterator
from typing import Any
from unittest import mock

import torch
from torch._inductor.codecache import PyCodeCache

from ipy_inductor.bridge.carry import Uncarried, operators, state
from ipy_inductor.bridge.carry.pickling import Pickled, Serializer, Unpacker
from ipy_inductor.worker import link


def job(work: Callable[[Any, Serializer], Any]) -> Callable[[tuple[Pickled, bool]], Pickled]:
    """Make `work(payload, serializer)` the function of a `remote.Request`."""

    @functools.wraps(work)
    def run(argument: tuple[Pickled, bool]) -> Pickled:
        pickled, uses_gpu = argument
        unpacker = Unpacker(pickled)
        with contextlib.nullcontext() if uses_gpu else _without_gpu(), state.applied(unpacker):
            if (device := unpacker.load()) is not None:
                torch.cuda.set_device(device)
            payload = unpacker.load()
            serializer = Serializer(unpacker.load())
            operators.call_in_kernel = functools.partial(_call_in_kernel, serializer)
            try:
                return serializer.pack(work(payload, serializer))
            finally:
                operators.call_in_kernel = None
                _release_modules()

    return run


@contextlib.contextmanager
def _without_gpu() -> Iterator[None]:
    """Torch reads CUDA's RNG state around every compile, which would cost a context for a CPU graph."""
    with mock.patch.object(torch.cuda, "is_available", lambda: False):
        yield


def _call_in_kernel(serializer: Serializer, op: Any, args: Any, kwargs: Any) -> Any:
    with torch.utils._python_dispatch._disable_current_modes():
        answer = link.ask(serializer.pack((op, args, kwargs)))
        if answer is None:
            raise Uncarried(
                f"the custom operator {op.name()} has no fake implementation that a worker can use"
            )
        return serializer.unpack(answer)


def _release_modules() -> None:
    """Generated modules stay loaded, and would keep their constants alive."""
    for module in PyCodeCache.modules:
        for name in [name for name, value in vars(module).items() if isinstance(value, torch.Tensor)]:
            delattr(module, name)
    PyCodeCache.modules.clear()
