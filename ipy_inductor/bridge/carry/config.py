"""Torch's config modules: Inductor's, Dynamo's, functorch's and the rest."""

from __future__ import annotations

import contextlib
import copy
import functools
import importlib
import sys
from collections.abc import Iterator

from torch.utils._config_module import ConfigModule, _ConfigEntry

Config = dict[tuple[str, str], object]  # (module, key) -> value

_SCALARS = (bool, int, float, str, bytes, type(None))
# What these do is done before the graph leaves the kernel.
_KERNEL_SIDE = ("pre_grad_custom_pass", "joint_custom_", "custom_partitioner_fn", "cudagraph_policy")


@functools.lru_cache(maxsize=1)
def _loaded(module_count: int) -> list[ConfigModule]:
    """The argument is the cache's key: look again only after an import."""
    modules = list(sys.modules.values())
    return [
        one for one in modules if issubclass(type(one), ConfigModule) and one.__name__.startswith("torch.")
    ]


def _entries() -> Iterator[tuple[ConfigModule, str, _ConfigEntry, object]]:
    for module in _loaded(len(sys.modules)):
        for key, entry in module._config.items():
            # Reading a deprecated setting warns.
            if entry.alias is None and not entry.hide and not getattr(entry, "deprecated", False):
                yield module, key, entry, getattr(module, key)


def take() -> Config:
    """Scalars go even at their defaults, which the worker's environment may have made others."""
    return {
        (module.__name__, key): copy.copy(value) if type(value) in (list, dict, set) else value
        for module, key, entry, value in _entries()
        if isinstance(value, _SCALARS) or value != entry.default
    }


def changed(config: Config) -> dict[str, str]:
    """The settings that differ from torch's defaults, as source text."""
    return {
        f"{module}.{key}": getattr(value, "__qualname__", None) or repr(value)
        for (module, key), value in config.items()
        if value != sys.modules[module]._config[key].default
    }


def is_plain(value: object) -> bool:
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
