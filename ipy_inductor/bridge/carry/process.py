"""The state of the kernel's process: environment, paths, logging, and torch's global switches."""

from __future__ import annotations

import contextlib
import dataclasses
import linecache
import logging
import os
import re
import sys
import warnings
from collections.abc import Callable, Hashable, Iterator
from functools import partial
from typing import NamedTuple

import torch
from torch._logging import _internal as torch_logging
from torch.utils._device import DeviceContext

from ipy_inductor import user_code
from ipy_inductor.bridge import variables

# A backend's flag, a precision's name, or a flag with its options. None where torch refuses to say.
_Value = bool | str | tuple[bool, ...] | None


class _Switch(NamedTuple):
    name: str
    get: Callable[[], _Value]
    set: Callable[[_Value], None]

    def read(self) -> _Value:
        # Torch refuses to read the old TF32 switches once the new ones contradict them:
        # https://github.com/pytorch/pytorch/issues/166387
        with contextlib.suppress(RuntimeError):
            return self.get()
        return None


# Each has a `_get_` and a `_set_` function in torch._C. The order matters: the general before the specific.
_C_SWITCHES = (
    "float32_matmul_precision", "cudnn_enabled", "cudnn_benchmark", "cudnn_deterministic", "cudnn_allow_tf32",
    "mkldnn_enabled", "mkldnn_deterministic", "nnpack_enabled", "deterministic_fill_uninitialized_memory",
    "cublas_allow_fp16_reduced_precision_reduction", "cublas_allow_bf16_reduced_precision_reduction",
    "cublas_allow_fp16_accumulation", "math_sdp_allow_fp16_bf16_reduction",
)  # fmt: skip
_PRECISIONS = (
    ("generic", "all"),
    *((backend, op) for backend in ("cuda", "mkldnn") for op in ("all", "matmul", "conv", "rnn")),
)


def _switches() -> Iterator[_Switch]:
    for name in _C_SWITCHES:
        if hasattr(torch._C, f"_get_{name}"):
            yield _Switch(name, getattr(torch._C, f"_get_{name}"), partial(_set_in_c, name))
    for pair in _PRECISIONS:
        getter, setter = torch._C._get_fp32_precision_getter, torch._C._set_fp32_precision_setter
        yield _Switch(".".join(pair), partial(getter, *pair), partial(setter, *pair))
    for name in ("flash_sdp", "mem_efficient_sdp", "math_sdp", "cudnn_sdp"):
        cuda = torch.backends.cuda
        yield _Switch(name, getattr(cuda, f"{name}_enabled"), getattr(cuda, f"enable_{name}"))


def _set_in_c(name: str, value: _Value) -> None:
    getattr(torch._C, f"_set_{name}")(*(value if isinstance(value, tuple) else (value,)))


class Autocast(NamedTuple):
    enabled: bool
    dtype: torch.dtype


@dataclasses.dataclass
class TorchModes:
    """Torch's global switches, outside its config modules."""

    dtype: torch.dtype
    grad: bool
    inference: bool
    threads: int
    deterministic: bool
    deterministic_warn_only: bool
    autocast: dict[str, Autocast]  # by device type
    backends: dict[str, _Value]
    device: torch.device | None = None  # from `torch.set_default_device` or `with torch.device(...)`

    @classmethod
    def take(cls) -> TorchModes:
        return cls(
            dtype=torch.get_default_dtype(),
            grad=torch.is_grad_enabled(),
            inference=torch.is_inference_mode_enabled(),
            threads=torch.get_num_threads(),
            deterministic=torch.are_deterministic_algorithms_enabled(),
            deterministic_warn_only=torch.is_deterministic_algorithms_warn_only_enabled(),
            autocast={
                device: Autocast(torch.is_autocast_enabled(device), torch.get_autocast_dtype(device))
                for device in ("cpu", "cuda")
            },
            backends={switch.name: switch.read() for switch in _switches()},
            device=_default_device(),
        )

    @property
    def matmul_precision(self) -> str | None:
        value = self.backends.get("float32_matmul_precision")
        return value if isinstance(value, str) else None

    @contextlib.contextmanager
    def applied(self) -> Iterator[None]:
        with torch.inference_mode(self.inference), _as_default(self.device):
            torch.set_default_dtype(self.dtype)
            torch._C._set_grad_enabled(self.grad)
            if torch.get_num_threads() != self.threads:
                torch.set_num_threads(self.threads)
            # Not the public function, which also sets Inductor's config.
            torch._C._set_deterministic_algorithms(self.deterministic, warn_only=self.deterministic_warn_only)
            for switch in _switches():
                wanted = self.backends[switch.name]
                if wanted is not None and switch.read() != wanted:
                    switch.set(wanted)
            for device, autocast in self.autocast.items():
                torch.set_autocast_enabled(device, autocast.enabled)
                torch.set_autocast_dtype(device, autocast.dtype)
            yield


def _default_device() -> torch.device | None:
    """Not `torch.get_default_device`, which can start CUDA, and answers while Dynamo has set the mode aside."""
    modes = torch.overrides._get_current_function_mode_stack()
    return next((mode.device for mode in reversed(modes) if isinstance(mode, DeviceContext)), None)


@contextlib.contextmanager
def _as_default(device: torch.device | None) -> Iterator[None]:
    before = _default_device()
    if device != before:
        torch.set_default_device(device)
    try:
        yield
    finally:
        if _default_device() != before:
            torch.set_default_device(before)


class _Filter(NamedTuple):
    """An entry of `warnings.filters`."""

    action: str
    message: re.Pattern[str] | None
    # By module and name: pickling a category would import its library, or copy a class from a cell.
    categories: list[tuple[str, str]]
    module: re.Pattern[str] | str | None
    line: int


@dataclasses.dataclass
class ProcessState:
    variables: dict[str, str]
    directory: str
    path: list[str]
    recursion_limit: int
    cells: dict[str, list[str]]
    levels: dict[str, int]
    disabled_level: int
    log_artifacts: set[str]
    filters: list[_Filter]
    modes: TorchModes

    @classmethod
    def take(cls) -> ProcessState:
        loggers = {"": logging.root, **logging.root.manager.loggerDict}
        return cls(
            variables=variables.job_variables(),
            directory=os.getcwd(),
            path=[entry for entry in sys.path if isinstance(entry, str)],
            recursion_limit=sys.getrecursionlimit(),
            cells=user_code.cell_sources(),
            levels={
                name: one.level
                for name, one in loggers.items()
                if isinstance(one, logging.Logger) and one.level
            },
            disabled_level=logging.root.manager.disable,
            log_artifacts=set(torch_logging.log_state.artifact_names),
            filters=list(_filters()),
            modes=TorchModes.take(),
        )

    def key(self) -> Hashable:
        """Inductor caches what it derives from these, so a worker serves only one value of them."""
        return tuple(sorted(self.variables.items())), self.directory, tuple(self.path)

    @contextlib.contextmanager
    def applied(self) -> Iterator[None]:
        variables.set_job_variables(self.variables)
        os.chdir(self.directory)
        sys.path[:] = self.path
        sys.setrecursionlimit(self.recursion_limit)
        for path, lines in self.cells.items():
            linecache.cache[path] = (0, None, lines, path)
        self._set_logging()
        # Unlike `catch_warnings`, this keeps the hook that forwards warnings.
        warnings.resetwarnings()
        warnings.filters[:] = [  # type: ignore[index]
            (action, message, _Category("Category", (Warning,), {"names": names}), module, line)
            for action, message, names, module, line in self.filters
        ]
        with self.modes.applied():
            yield

    def _set_logging(self) -> None:
        torch_logging.log_state.artifact_names = self.log_artifacts
        for name in {*self.levels, *logging.root.manager.loggerDict}:
            logging.getLogger(name).level = self.levels.get(name, logging.NOTSET)
        for name in torch_logging.log_registry.get_artifact_log_qnames():
            torch_logging.configure_artifact_log(logging.getLogger(name))
        logging.disable(self.disabled_level)  # also clears the loggers' caches


def _filters() -> Iterator[_Filter]:
    for action, message, category, module, line in warnings.filters:
        kinds = category if isinstance(category, tuple) else (category,)
        yield _Filter(action, message, [(kind.__module__, kind.__name__) for kind in kinds], module, line)


class _Category(type):
    """A warning category that matches by name."""

    names: list[tuple[str, str]]

    def __subclasscheck__(cls, other: type) -> bool:
        return any((base.__module__, base.__name__) in cls.names for base in other.__mro__)
