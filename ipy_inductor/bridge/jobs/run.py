"""The trial job: load generated code and call it once."""

from __future__ import annotations

import ctypes
import dataclasses
import os
import subprocess
from collections.abc import Callable
from pathlib import Path
from typing import Concatenate

import torch
from torch._inductor import codecache, cpp_builder, utils
from torch._inductor.async_compile import AsyncCompile
from torch._inductor.utils import InputType

from ipy_inductor.bridge import patch_points
from ipy_inductor.bridge.carry import Uncarried
from ipy_inductor.bridge.carry.operators import is_custom
from ipy_inductor.bridge.carry.pickling import Packer, Pickled, Serializer
from ipy_inductor.bridge.carry.state import Baseline
from ipy_inductor.bridge.patching import P, Patch, R
from ipy_inductor.worker import exceptions, link

from . import gpu, triton_pool
from .base import TorchJob


@dataclasses.dataclass
class TrialError:
    packed: list[exceptions.Packed[Pickled]]
    ruined_context: bool  # as it would the kernel's


@dataclasses.dataclass
class TrialRun(TorchJob[TrialError | None]):
    contents = "an input or a custom operator"
    runs_operators = True

    operators: list[torch._ops.OpOverload]  # unpickling them defines the custom ones
    key: str
    source: str
    constants: dict[str, torch.Tensor]
    inputs: list[InputType]
    aligned_inputs: list[int]
    rng_state: torch.Tensor
    threads: int
    gpus: list[int]
    custom_ops: bool  # whether they may run
    debug_source: str | None = None  # the C++ kernel to rebuild with line tables
    serial: bool = False  # run OpenMP's parallel regions on one thread

    def prepare(self, packer: Packer, baseline: Baseline) -> None:
        # Nothing tells what else one does besides computing, or which of the kernel's memory it relies on.
        custom = [op.name() for op in self.operators if is_custom(op, baseline.operators)]
        if custom and not self.custom_ops:
            raise Uncarried(
                f"a trial would run the custom operator {custom[0]} a second time; "
                "if that is harmless, set InductorMagics.trial_custom_ops"
            )

    def perform(self, serializer: Serializer) -> TrialError | None:
        if self.debug_source is not None:
            link.retire()
            _prepare_post_mortem(self.debug_source)
        if self.serial:
            link.retire()
            ctypes.CDLL(torch._C.__file__).omp_set_max_active_levels(0)
        path = codecache.get_path(self.key, "py")[2]
        if not os.path.exists(path):
            codecache.write_atomic(path, self.source, make_dirs=True)
        torch.set_rng_state(self.rng_state)
        torch.set_num_threads(self.threads)
        gpu.start(self.gpus)
        try:
            self._call(path)
        except Exception as error:
            link.retire()
            cause = gpu.cause_of(error)
            return TrialError(exceptions.pack(cause, serializer.pack), cause is not error)
        finally:
            serializer.originals = []
            self.inputs, self.constants = [], {}  # so that their memory on a GPU can be given back
        return None

    def _call(self, path: str) -> None:
        with triton_pool.reusing(triton_pool.answers_for(self.source)):
            module = codecache.PyCodeCache.load_by_key_path(self.key, path, attrs=self.constants)
        utils.copy_misaligned_inputs(self.inputs, self.aligned_inputs)
        with torch.no_grad():
            module.call(self.inputs)
        gpu.synchronize()


def _with_line_tables(
    original: Callable[Concatenate[str, P], None], command: str, *args: P.args, **kwargs: P.kwargs
) -> None:
    original(f"{command} -g1", *args, **kwargs)


def _prepare_post_mortem(source: str) -> None:
    def rebuild(
        original: Callable[[AsyncCompile, list[str], str], R],
        compiler: AsyncCompile,
        types: list[str],
        code: str,
    ) -> R:
        if code != source:
            return original(compiler, types, code)
        with Patch(patch_points.RUN_COMPILER, _with_line_tables).applied():
            # The comment gives it a cache entry of its own.
            kernel: R = codecache.CppPythonBindingsCodeCache.load_pybinding(
                types, f"{code}// with line tables\n"
            )
        return kernel

    Patch(patch_points.BUILD_KERNEL, rebuild).apply()
    library = os.path.join(link.folder(), "fault_handler.so")
    handler = Path(__file__).with_name("fault_handler.cpp")
    subprocess.run(
        [cpp_builder.get_cpp_compiler(), "-shared", "-fPIC", handler, "-o", library, "-ldl"], check=True
    )
    ctypes.CDLL(library).install()
