"""The trial job: load generated code and call it once."""

from __future__ import annotations

import contextlib
import ctypes
import dataclasses
import os
import subprocess
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch
from torch._inductor import codecache, cpp_builder, utils

from ipy_inductor.bridge.carry.pickling import Serializer
from ipy_inductor.bridge.patching import Patch
from ipy_inductor.worker import exceptions, link

from . import atomic_build
from .base import job


@dataclasses.dataclass
class TrialRun:
    operators: list[Any]  # unpickling them defines the custom ones
    key: str
    source: str
    constants: dict[str, Any]
    inputs: list[Any]
    aligned_inputs: list[int]
    rng_state: torch.Tensor
    threads: int
    debug_source: str | None = None  # the C++ kernel to rebuild with line tables
    serial: bool = False  # run OpenMP's parallel regions on one thread


@job
def run_graph(runnable: TrialRun, serializer: Serializer) -> list[exceptions.Packed] | None:
    if runnable.debug_source is not None:
        link.retire()
        _prepare_post_mortem(runnable.debug_source)
    if runnable.serial:
        link.retire()
        ctypes.CDLL(torch._C.__file__).omp_set_max_active_levels(0)
    path = codecache.get_path(runnable.key, "py")[2]
    if not os.path.exists(path):
        codecache.write_atomic(path, runnable.source, make_dirs=True)
    torch.set_rng_state(runnable.rng_state)
    torch.set_num_threads(runnable.threads)
    try:
        module = codecache.PyCodeCache.load_by_key_path(runnable.key, path, attrs=runnable.constants)
        utils.copy_misaligned_inputs(runnable.inputs, runnable.aligned_inputs)
        with torch.no_grad():
            module.call(runnable.inputs)
        if torch.cuda.is_initialized():
            torch.cuda.synchronize()  # device errors show only now
    except Exception as error:
        link.retire()
        return exceptions.pack(error, serializer.pack)
    finally:
        serializer.originals = []
        if torch.cuda.is_initialized():
            with contextlib.suppress(RuntimeError):
                torch.cuda.empty_cache()
    return None


def _prepare_post_mortem(source: str) -> None:
    def rebuild(original: Callable[..., Any], compiler: Any, argument_types: Any, code: str) -> Any:
        if code != source:
            return original(compiler, argument_types, code)
        # The comment gives it a cache entry of its own.
        atomic_build.extra_flags.append("-g1")
        return codecache.CppPythonBindingsCodeCache.load_pybinding(
            argument_types, f"{code}// with line tables\n"
        )

    Patch("torch._inductor.async_compile", "AsyncCompile.cpp_pybinding", rebuild, "").apply()
    library = os.path.join(link.folder(), "fault_handler.so")
    handler = Path(__file__).with_name("fault_handler.cpp")
    subprocess.run(
        [cpp_builder.get_cpp_compiler(), "-shared", "-fPIC", handler, "-o", library, "-ldl"], check=True
    )
    ctypes.CDLL(library).install()
