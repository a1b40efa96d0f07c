"""What every job does around its own work: take on the kernel's state, and send the result back."""

from __future__ import annotations

import abc
import contextlib
import dataclasses
import functools
from collections.abc import Callable
from typing import Any, ClassVar, Generic

import torch
from torch._inductor.codecache import PyCodeCache

from ipy_inductor.bridge import devices, patch_points
from ipy_inductor.bridge.carry import Uncarried, operators, state
from ipy_inductor.bridge.carry.pickling import Packer, Pickled, Serializer, Unpacker
from ipy_inductor.bridge.patching import Patch
from ipy_inductor.worker import link
from ipy_inductor.worker.messages import Job, Question, Result

from . import gpu, triton_pool


class TorchJob(abc.ABC, Generic[Result]):
    """A job that needs the kernel's state, and our pickler for its fields and its result."""

    contents: ClassVar[str] = "the graph"  # names the fields, if they cannot be sent
    runs_operators: ClassVar[bool] = False  # custom operators then go with their real kernels

    def prepare(self, packer: Packer, baseline: state.Baseline) -> None:
        """Called in the kernel once `packer` has the state. May send values ahead of the job, or raise Uncarried."""

    def first_step(self) -> Callable[[], None] | None:
        """Called in the kernel. A new worker calls the result before it loads anything, and before CUDA starts."""
        return None

    def is_outdated(self, baseline: state.Baseline) -> bool:
        """Called in the kernel once, while the worker is busy. If true, the job is prepared and sent again."""
        return False

    @abc.abstractmethod
    def perform(self, serializer: Serializer) -> Result:
        """Called in the worker."""


class AskBaseline(Job[state.Baseline]):
    def run(self) -> state.Baseline:
        return state.Baseline.of_this_process()


@dataclasses.dataclass
class FakeCall(Question[Pickled]):
    """Asks the kernel to call a custom operator on fake tensors."""

    call: Pickled  # the operator, its arguments and its keywords


@dataclasses.dataclass
class PickledJob(Job[Pickled | Uncarried]):
    pickled: Pickled  # the state, the CUDA device, a TorchJob, and the originals
    uses_gpu: bool
    triton_processes: int
    first_step: Callable[[], None] | None = None

    def run(self) -> Pickled | Uncarried:
        if self.first_step:
            self.first_step()
        try:
            with contextlib.ExitStack() as stack:
                job, serializer = self._load(stack)
                return serializer.pack(job.perform(serializer))
        except Uncarried as reason:
            link.retire()
            return reason
        except Exception as error:
            if not devices.is_out_of_memory(error):
                raise
            link.retire()
            return Uncarried(devices.OUT_OF_MEMORY)

    def _load(self, stack: contextlib.ExitStack) -> tuple[TorchJob[Any], Serializer]:
        if self.uses_gpu:
            triton_pool.start(self.triton_processes)
            stack.callback(gpu.after_job)
        else:
            stack.enter_context(Patch(patch_points.CUDA_IS_AVAILABLE, lambda _: False).applied())
        unpacker = Unpacker(self.pickled)
        try:
            stack.enter_context(state.applied(unpacker))
            if (device := unpacker.load()) is not None:
                gpu.make_current(device)
            while not isinstance(job := unpacker.load(), TorchJob):
                pass  # a value that was sent ahead, to which the job refers
            serializer = Serializer(unpacker.load())
        except Uncarried:
            raise
        except Exception as error:  # unpickling runs the user's code, and imports their modules
            raise Uncarried(f"it did not load in a worker: {type(error).__name__}: {error}") from error
        stack.enter_context(operators.asking_kernel(functools.partial(_call_in_kernel, serializer)))
        stack.callback(_release_modules)
        return job, serializer


def _call_in_kernel(
    serializer: Serializer, op: torch._ops.OpOverload, args: tuple[Any, ...], kwargs: dict[str, Any]
) -> Any:
    with torch.utils._python_dispatch._disable_current_modes():
        answer = link.ask(FakeCall(serializer.pack((op, args, kwargs))))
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
