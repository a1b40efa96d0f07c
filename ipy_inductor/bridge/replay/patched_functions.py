"""Functions of installed packages that an earlier workaround has patched in the kernel. A worker needs them too."""

from __future__ import annotations

import functools
import importlib
import inspect
import linecache
import re
import sys
import types
from typing import NamedTuple

import torch

from .change import Text

_NAME = re.compile(
    r"(?P<path>.+) \(patched (?P<function>[\w.]+)\)"
)  # as `remedy/library_patches.py` writes it


class Patched(NamedTuple):
    module: str
    name: str
    source: Text
    code: types.CodeType

    def install(self) -> None:
        function = _function(importlib.import_module(self.module), self.name)
        self.source.show_to_torch()
        function.__code__ = self.code
        function.__globals__.setdefault("torch", torch)


def in_this_process() -> list[Patched]:
    found = []
    for match in filter(None, map(_NAME.fullmatch, list(linecache.cache))):
        for name, module in sys.modules.copy().items():
            if getattr(module, "__dict__", {}).get("__file__") == match["path"]:
                source = Text(match[0], "".join(linecache.getlines(match[0])))
                found.append(
                    Patched(name, match["function"], source, _function(module, match["function"]).__code__)
                )
    return found


def _function(module: types.ModuleType, name: str) -> types.FunctionType:
    found = functools.reduce(inspect.getattr_static, name.split("."), module)
    function: types.FunctionType = inspect.unwrap(getattr(found, "fget", getattr(found, "__func__", found)))
    return function
