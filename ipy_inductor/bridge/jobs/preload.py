"""Get a process ready to compile. In the supervisor this must leave no thread and no CUDA state.

The kernel imports this module to name its functions, so torch is imported only inside them.
"""

from __future__ import annotations

import contextlib
import importlib
import logging

from ipy_inductor.bridge import probes
from ipy_inductor.bridge.patching import Patches
from ipy_inductor.bridge.recording import trace
from ipy_inductor.worker import link

from . import atomic_build

# What a compile would otherwise import on its way.
_MODULES = (
    "sympy.physics.units",
    "torch._dynamo.repro.after_aot",
    "torch._inductor.codegen.cpp",
    "torch._inductor.codegen.cpp_wrapper_cpu",
    "torch._inductor.codegen.cpp_wrapper_gpu",
    "torch._inductor.codegen.cuda_combined_scheduling",
    "torch._inductor.codegen.halide",
    "torch._inductor.codegen.triton",
    "torch._inductor.fx_passes.mkldnn_fusion",
    "torch._inductor.select_algorithm",
    "torch.utils.cpp_extension",
)
_KERNEL = '#include <torch/csrc/inductor/cpp_prefix.h>\nextern "C" void kernel(float* out) { out[0] = 1; }\n'


def preload(scratch: str) -> None:
    from torch._inductor import codecache

    from ipy_inductor.bridge.carry.state import Baseline

    from . import compile, run  # noqa: F401

    for module in _MODULES:
        with contextlib.suppress(ImportError):
            importlib.import_module(module)
    codecache.torch_key()  # hashes torch's source
    with contextlib.suppress(ImportError, AttributeError):
        codecache.triton_key()  # and Triton's
    Baseline.of_this_process()
    Patches(*probes.shared_in(lambda: scratch), atomic_build.PATCH, trace.SHIELD).acquire()
    logger = logging.getLogger(trace.LOGGER)
    logger.handlers = [logging.NullHandler()]
    logger.addFilter(_send_trace)


def _send_trace(record: logging.LogRecord) -> bool:
    if link.attached() and (event := trace.portable(record)):
        link.emit(event)
    return False


def warm_up() -> None:
    """Building one kernel runs the vector-ISA probe and precompiles the headers."""
    from torch._inductor import codecache

    codecache.CppPythonBindingsCodeCache.load_pybinding(["float*"], _KERNEL)
