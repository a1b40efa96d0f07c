"""Libraries outside `site-packages`: editable, or on `PYTHONPATH`. They look like the user's own code.

By value, a worker has only the parts of a package that the code names, which no other library can import from.
So a worker imports a library itself, and then takes on the kernel's values of its globals.
"""

from __future__ import annotations

import argparse
import collections
import dataclasses
import enum
import glob
import os
import sys
import types
from collections.abc import Iterator
from pathlib import Path

import torch

from ipy_inductor import changed_files

from .. import attributes, config, functions

_MANY_MODULES = 20
# Not their subclasses, which in a library are often lazy tables that would load everything.
_PLAIN = (
    bool, int, float, str, bytes, type(None), list, dict, set, tuple, collections.OrderedDict, collections.defaultdict,
    torch.dtype, torch.device, types.SimpleNamespace, argparse.Namespace,
)  # fmt: skip


class Libraries:
    def __init__(self) -> None:
        self._verdicts: dict[str, bool] = {}
        self._met: list[str] = []  # those whose globals have not been asked for

    def has(self, module: types.ModuleType | None) -> bool:
        """Whether this module, which is not installed, is a library's."""
        package = module.__name__.partition(".")[0] if module else "__main__"
        if package not in self._verdicts:
            self._verdicts[package] = _is_library(package)
            self._met += [package] if self._verdicts[package] else []
        return self._verdicts[package]

    def new_owners(self) -> Iterator[types.ModuleType | type]:
        """The modules and classes of the libraries that were met since the last time."""
        while self._met:
            for module in _modules_of(self._met.pop()):
                yield module
                yield from _classes_in(module)


def is_data(owner: types.ModuleType | type, name: str, value: object) -> bool:
    """What can differ from a new import's. A sentinel cannot, and the defaults of functions hold it too."""
    kind = type(value)
    if name.startswith("__") or issubclass(kind, enum.Enum):
        return False
    if isinstance(owner, type):  # its tables and private names are Python's or a metaclass's as often as not
        return kind in (bool, int, float, str) and not (name.startswith("_") or issubclass(owner, enum.Enum))
    if kind in _PLAIN or issubclass(kind, (torch.Tensor, torch.nn.Module)) or kind.__name__ == "ndarray":
        return True
    if callable(value) or not (functions.is_users(kind) and attributes.has_only_attributes(kind)):
        return False
    fields = attributes.state_of(value)[0]  # an object of settings
    return bool(fields) and (dataclasses.is_dataclass(kind) or config.is_plain(fields))


def _is_library(package: str) -> bool:
    """A large package, or a distribution's that the user is not working in. It must be as it was imported."""
    spec = getattr(sys.modules.get(package), "__spec__", None)
    if package == "__main__" or spec is None or not spec.origin or not spec.submodule_search_locations:
        return False
    modules, home = _modules_of(package), Path(spec.origin).resolve().parents[1]
    project = home.parent if home.name == "src" else home
    is_worked_in = Path.cwd().resolve().is_relative_to(project)
    is_wanted = len(modules) >= _MANY_MODULES or (not is_worked_in and _has_distribution(package))
    return (
        is_wanted
        and _can_be_imported(package, spec.origin)
        and not any(map(changed_files.has_changed, modules))
    )


def _modules_of(package: str) -> list[types.ModuleType]:
    loaded = functions.loaded_modules((package,))
    return [
        module
        for name, module in loaded
        if name.partition(".")[0] == package and module.__name__ == name and vars(module).get("__spec__")
    ]


def _classes_in(module: types.ModuleType) -> list[type]:
    found = (value for value in list(vars(module).values()) if issubclass(type(value), type))
    return [one for one in found if one.__module__ == module.__name__ and functions.found_by_name(one)]


def _has_distribution(package: str) -> bool:
    patterns = (f"{package}-*.dist-info", f"{package}*.egg-info")
    folders = (glob.escape(entry) for entry in sys.path if isinstance(entry, str))
    return any(glob.glob(os.path.join(folder, pattern)) for folder in folders for pattern in patterns)


def _can_be_imported(package: str, origin: str) -> bool:
    """Its folder may have left `sys.path` since."""
    specs = (finder.find_spec(package, None) for finder in sys.meta_path if hasattr(finder, "find_spec"))
    return next((spec.origin for spec in specs if spec), None) == origin
