"""The state of the kernel's process: environment, paths, logging, and torch's global switches."""

from __future__ import annotations

import contextlib
import dataclasses
import linecache
import logging
import os
import sys
import warnings
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import torch
from torch._logging import _internal as torch_logging

from ipy_inductor import user_code
from ipy_inductor.bridge import shared_pool

_Switch = tuple[Callable[[], Any], Callable[[Any], Any]]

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


def _switches() -> Iterator[tuple[str, _Switch]]:
    yield "dtype", (torch.get_default_dtype, torch.set_default_dtype)
    yield "grad", (torch.is_grad_enabled, torch._C._set_grad_enabled)
    yield "threads", (torch.get_num_threads, torch.set_num_threads)
    yield "deterministic", (_determinism, _set_determinism)
    for name in _C_SWITCHES:
        if hasattr(torch._C, f"_get_{name}"):
            yield name, (getattr(torch._C, f"_get_{name}"), partial(_set_in_c, name))
    for pair in _PRECISIONS:
        getter, setter = torch._C._get_fp32_precision_getter, torch._C._set_fp32_precision_setter
        yield ".".join(pair), (partial(getter, *pair), partial(setter, *pair))
    for name in ("flash", "mem_efficient", "math", "cudnn"):
        cuda = torch.backends.cuda
        yield f"{name}_sdp", (getattr(cuda, f"{name}_sdp_enabled"), getattr(cuda, f"enable_{name}_sdp"))
    for device in ("cpu", "cuda"):
        for name in ("autocast_enabled", "autocast_dtype"):
            getter = torch.is_autocast_enabled if name == "autocast_enabled" else torch.get_autocast_dtype
            yield (
                f"{device}_{name}",
                (partial(getter, device), partial(getattr(torch, f"set_{name}"), device)),
            )


def _set_determinism(mode: tuple[bool, bool]) -> None:
    # Not the public function, which also sets Inductor's config.
    torch._C._set_deterministic_algorithms(mode[0], warn_only=mode[1])


def _determinism() -> tuple[bool, bool]:
    return torch.are_deterministic_algorithms_enabled(), torch.is_deterministic_algorithms_warn_only_enabled()


def _set_in_c(name: str, value: Any) -> None:
    getattr(torch._C, f"_set_{name}")(*(value if isinstance(value, tuple) else (value,)))


def _read(getter: Callable[[], Any]) -> Any:
    # Torch refuses to read the old TF32 switches once the new ones contradict them.
    with contextlib.suppress(RuntimeError):
        return getter()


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
    filters: list[Any]
    switches: dict[str, Any]
    inference: bool

    @classmethod
    def take(cls) -> ProcessState:
        loggers: dict[str, Any] = {"": logging.root, **logging.root.manager.loggerDict}
        return cls(
            variables=shared_pool.job_variables(),
            directory=os.getcwd(),
            path=[entry for entry in sys.path if isinstance(entry, str)],
            recursion_limit=sys.getrecursionlimit(),
            cells=user_code.cell_sources(),
            levels={name: one.level for name, one in loggers.items() if getattr(one, "level", None)},
            disabled_level=logging.root.manager.disable,
            log_artifacts=set(torch_logging.log_state.artifact_names),
            filters=[_by_name(*entry) for entry in warnings.filters],
            switches={name: _read(getter) for name, (getter, _) in _switches()},
            inference=torch.is_inference_mode_enabled(),
        )

    def key(self) -> object:
        """Inductor caches what it derives from these, so a worker serves only one value of them."""
        return tuple(sorted(self.variables.items())), self.directory, tuple(self.path)

    @contextlib.contextmanager
    def applied(self) -> Iterator[None]:
        shared_pool.set_job_variables(self.variables)
        os.chdir(self.directory)
        sys.path[:] = self.path
        sys.setrecursionlimit(self.recursion_limit)
        for path, lines in self.cells.items():
            linecache.cache[path] = (0, None, lines, path)
        self._set_logging()
        # Unlike `catch_warnings`, this keeps the hook that forwards warnings.
        warnings.resetwarnings()
        warnings.filters[:] = [_from_name(*entry) for entry in self.filters]  # type: ignore[index]
        with torch.inference_mode(self.inference):
            for name, (getter, setter) in _switches():
                wanted = self.switches[name]
                if wanted is not None and _read(getter) != wanted:
                    setter(wanted)
            yield

    def _set_logging(self) -> None:
        torch_logging.log_state.artifact_names = self.log_artifacts
        for name in {*self.levels, *logging.root.manager.loggerDict}:
            logging.getLogger(name).level = self.levels.get(name, logging.NOTSET)
        for name in torch_logging.log_registry.get_artifact_log_qnames():
            torch_logging.configure_artifact_log(logging.getLogger(name))
        logging.disable(self.disabled_level)  # also clears the loggers' caches


def _by_name(action: str, message: Any, category: Any, module: Any, line: int) -> tuple[Any, ...]:
    """Pickling the category would import its library in the worker, or copy a class from a cell."""
    kinds = category if isinstance(category, tuple) else (category,)
    return action, message, [(kind.__module__, kind.__name__) for kind in kinds], module, line


def _from_name(action: str, message: Any, names: list[Any], module: Any, line: int) -> tuple[Any, ...]:
    return action, message, _Category("Category", (Warning,), {"names": names}), module, line


class _Category(type):
    """A warning category that matches by name."""

    names: list[tuple[str, str]]

    def __subclasscheck__(cls, other: type) -> bool:
        return any((base.__module__, base.__name__) in cls.names for base in other.__mro__)
