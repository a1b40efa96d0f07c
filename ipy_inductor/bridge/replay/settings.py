"""Torch's settings as source text: those that a graph was compiled with, and those that might cure it."""

from __future__ import annotations

import ast
import importlib
import inspect
import os
import sys
from typing import Any

import torch
from torch._inductor.fx_passes import joint_graph

from ipy_inductor.bridge.carry import config
from ipy_inductor.bridge.carry.state import State

INDUCTOR, FUNCTORCH, DYNAMO = _SCRIPTED = tuple(
    f"torch._{name}.config" for name in ("inductor", "functorch", "dynamo")
)
_SHAPES = "torch.fx.experimental._config"


def has_default(state: State, module: str, key: str) -> bool:
    """Whether this torch has the setting, and the cell would leave a new value of it alone."""
    entry = importlib.import_module(module)._config.get(key)
    if entry is None or entry.alias is not None:
        return False
    return isinstance(entry.default, set) or state.config.get((module, key), entry.default) == entry.default


def default_of(module: str, key: str) -> Any:
    return importlib.import_module(module)._config[key].default


def switches_named(key: str) -> list[tuple[str, bool | int]]:
    """Each of torch's config modules that has a flag or a number of this name, with its default."""
    entries = ((module, importlib.import_module(module)._config.get(key)) for module in (*_SCRIPTED, _SHAPES))
    return [(module, entry.default) for module, entry in entries if entry and isinstance(entry.default, int)]


def is_view(name: str) -> bool:
    """Whether ATen's operator of this name may return a view."""
    packet = getattr(torch.ops.aten, name, None)
    return packet is not None and any(getattr(packet, one).is_view for one in packet.overloads())


def joint_patterns_init(device: str) -> str:
    """The call that fills the table of patterns for the joint graph."""
    takes_device = inspect.signature(joint_graph.lazy_init).parameters
    return f"joint_graph.lazy_init({f'torch.device({device!r})' if takes_device else ''})".replace("'", '"')


def as_statements(state: State) -> list[str]:
    """What a new process must run to compile as the kernel did. Paths and the user's objects are left out."""
    statements = [
        f"{module}.{key} = {value!r}"
        for (module, key), value in state.config.items()
        if module in _SCRIPTED and value != sys.modules[module]._config[key].default and _is_literal(value)
    ]
    modes = state.process.modes
    if str(modes.dtype) != "torch.float32":
        statements.append(f"torch.set_default_dtype({modes.dtype})")
    if modes.deterministic:
        statements.append(
            f"torch.use_deterministic_algorithms(True, warn_only={modes.deterministic_warn_only})"
        )
    if modes.matmul_precision not in (None, "highest"):
        statements.append(f"torch.set_float32_matmul_precision({modes.matmul_precision!r})")
    return [*statements, f"torch.set_num_threads({modes.threads})"]


def as_contexts(state: State) -> list[str]:
    """What the call was made inside of."""
    modes = state.process.modes
    contexts = [] if modes.grad else ["torch.inference_mode()" if modes.inference else "torch.no_grad()"]
    return contexts + [
        f'torch.autocast("{device}", {dtype})'
        for device, (enabled, dtype) in modes.autocast.items()
        if enabled
    ]


def _is_literal(value: Any) -> bool:
    try:
        return config.is_plain(value) and os.sep not in repr(value) and ast.literal_eval(repr(value)) == value
    except (ValueError, SyntaxError):
        return False
