"""Torch's config modules: Inductor's, Dynamo's, functorch's and the rest."""

from __future__ import annotations

import contextlib
import importlib
import sys
from collections.abc import Iterator
from typing import Any

from torch.utils._config_module import ConfigModule

Config = dict[tuple[str, str], Any]  # (module, key) -> value

_SCALARS = (bool, int, float, str, bytes, type(None))
# What these do is done before the graph leaves the kernel.
_KERNEL_SIDE = ("pre_grad_custom_pass", "joint_custom_", "custom_partitioner_fn", "cudagraph_policy")
_modules: tuple[int, list[ConfigModule]] = (0, [])


def _loaded() -> list[ConfigModule]:
    global _modules
    if _modules[0] != len(sys.modules):
        modules = list(sys.modules.values())
        _modules = (len(modules), [one for one in modules if issubclass(type(one), ConfigModule)])
    return _modules[1]


def _entries() -> Iterator[tuple[ConfigModule, str, Any, Any]]:
    for module in _loaded():
        if module.__name__.startswith("torch."):
            for key, entry in module._config.items():
                if entry.alias is None and not entry.hide and not getattr(entry, "deprecated", False):
                    yield module, key, entry, getattr(module, key)


def take() -> Config:
    """Scalars go even at their defaults, which the worker's environment may have made others."""
    return {
        (module.__name__, key): value.copy() if type(value) in (list, dict, set) else value
        for module, key, entry, value in _entries()
        if isinstance(value, _SCALARS) or value != entry.default
    }


def changed() -> dict[str, str]:
    """The settings that differ from torch's defaults, as source text."""
    return {
        f"{module.__name__}.{key}": getattr(value, "__qualname__", None) or repr(value)
        for module, key, entry, value in _entries()
        if value != entry.default
    }


def is_plain(value: Any) -> bool:
    if isinstance(value, dict):
        return all(map(is_plain, value.items()))
    return all(map(is_plain, value)) if isinstance(value, (list, tuple, set)) else isinstance(value, _SCALARS)


def for_inductor(config: Config) -> Config:
    """Without the objects that only the stages in the kernel use, and that might not be picklable."""
    return {
        (module, key): value
        for (module, key), value in config.items()
        if is_plain(value) or (module == "torch._inductor.config" and not key.startswith(_KERNEL_SIDE))
    }


@contextlib.contextmanager
def applied(config: Config) -> Iterator[None]:
    with contextlib.ExitStack() as stack:
        for (name, key), value in config.items():
            module = sys.modules.get(name) or importlib.import_module(name)
            old = getattr(module, key)
            if not (isinstance(value, _SCALARS) and type(old) is type(value) and old == value):
                stack.enter_context(module.patch({key: value}))
                if getattr(module, key) is not value:  # forced by a variable that the kernel did not have
                    entry = module._config[key]
                    stack.callback(setattr, entry, "env_value_force", entry.env_value_force)
                    entry.env_value_force = value
        yield
