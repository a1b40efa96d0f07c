"""Find monkeypatches of Inductor's own code, which a worker would not have."""

from __future__ import annotations

import functools
import operator
import types
from collections.abc import Iterator, Mapping

from ipy_inductor.bridge import patching

from . import functions
from .fingerprints import fingerprint, is_foreign

_CODE = (types.FunctionType, staticmethod, classmethod, property, type, functools._lru_cache_wrapper)
# `run_and_get_code` sets this one, and is served in the kernel.
_HANDLED = {"save_output_code"}


class Baseline:
    """Fingerprints of Inductor's code in a new process, by namespace and name."""

    def __init__(self) -> None:
        self._prints = {
            owner: {name: _print(value) for name, value in names.items() if _counts(name, value)}
            for owner, names in _namespaces()
        }
        # Each namespace's values when it was last found unchanged: identities are quick to compare.
        self._clean: dict[str, list[object]] = {}

    def find_rebound(self) -> str | None:
        """The dotted name of something that is different in this process."""
        for owner, names in _namespaces():
            values = list(names.values())
            before = self._clean.get(owner)
            if before is not None and len(before) == len(values) and all(map(operator.is_, before, values)):
                continue
            known = self._prints.get(owner, {})
            for name, value in list(names.items()):
                if name in known:
                    rebound = _print(value) != known[name]
                else:  # a module that the worker has not loaded, or an override of an inherited method
                    rebound = name not in _HANDLED and is_foreign(
                        patching.original(value), 2, libraries=owner in self._prints and name[:2] != "__"
                    )
                if rebound:
                    return f"{owner}.{name}"
            self._clean[owner] = values
        return None


def _print(value: object) -> str:
    return fingerprint(patching.original(value), 1, names=False)


def _counts(name: str, value: object) -> bool:
    constant = name.isupper() and not name.startswith("_") and type(value) in (int, float)
    return constant or issubclass(type(value), _CODE)


def _namespaces() -> Iterator[tuple[str, Mapping[str, object]]]:
    for name, module in functions.inductors_modules():
        yield name, vars(module)
        for attribute, value in list(vars(module).items()):
            if issubclass(type(value), type) and value.__module__ == name and value.__name__ == attribute:
                yield f"{name}.{attribute}", vars(value)
