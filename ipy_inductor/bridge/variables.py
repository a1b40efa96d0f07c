"""Which environment variables reach a worker, and when."""

from __future__ import annotations

import os
from collections.abc import Hashable, Mapping

# Torch, Triton, CUDA, OpenMP and the loader read these once, at start-up.
_READ_AT_IMPORT = (
    "TORCH", "PYTORCH", "AOT_INDUCTOR", "INDUCTOR", "TRITON", "ATEN_", "CUDA", "NVIDIA_", "HIP_", "ROCR_", "ROCM",
    "OMP_", "GOMP_", "KMP_", "MKL_", "ONEDNN_", "DNNL_", "LD_", "DYLD_", "CXX",
)  # fmt: skip
# Torch and scikit-learn set these themselves, with no bearing on a process that has started.
_SET_BY_LIBRARIES = (
    "TORCHINDUCTOR_CACHE_DIR", "TRITON_CACHE_DIR", "TRITON_PTXAS_PATH", "TRITON_LIBDEVICE_PATH",
    "CUDA_MODULE_LOADING", "KMP_DUPLICATE_LIB_OK", "KMP_INIT_AT_FORK",
)  # fmt: skip
# A worker's logs and trace go through the kernel; the pointer is an address in the kernel.
_KERNELS_OWN = ("TORCH_LOGS", "TORCH_LOGS_OUT", "TORCH_TRACE", "_TORCHINDUCTOR_PYOBJECT_TENSOR_DATA_PTR")
_WORKERS_OWN = ("TMPDIR", "TEMP", "TMP", "PYTORCH_NVML_BASED_CUDA_CHECK")


def job_variables() -> dict[str, str]:
    return {name: value for name, value in os.environ.items() if name not in _KERNELS_OWN + _WORKERS_OWN}


def is_set_by_libraries(name: str) -> bool:
    return name in _SET_BY_LIBRARIES


def is_read_at_import(name: str) -> bool:
    return name.startswith(_READ_AT_IMPORT)


def set_job_variables(variables: Mapping[str, str]) -> None:
    for name in job_variables().keys() - variables.keys():
        del os.environ[name]
    os.environ.update(variables)


def for_starting() -> tuple[Mapping[str, str], Hashable]:
    variables = {name: value for name, value in os.environ.items() if name not in _KERNELS_OWN}
    key = {
        item
        for item in variables.items()
        if item[0].startswith(_READ_AT_IMPORT) and item[0] not in _SET_BY_LIBRARIES
    }
    # The usual check for a GPU initialises CUDA, after which a fork cannot use it.
    return {**variables, "PYTORCH_NVML_BASED_CUDA_CHECK": "1"}, frozenset(key)
