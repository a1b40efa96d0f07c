"""Find monkeypatches of the compiler's own code, which a worker would not have."""

from __future__ import annotations

import functools
import types
from collections.abc import Iterator

from ipy_inductor.bridge import patching

from .. import functions
from ..fingerprints import fingerprint, is_foreign
from .namespaces import Modules, Owner, Scan

# The second has the printers, functions and value ranges of Inductor's index arithmetic.
COMPILER = ("torch._inductor", "torch.utils._sympy")
_CODE = (types.FunctionType, staticmethod, classmethod, property, type, functools._lru_cache_wrapper)
# `run_and_get_code` sets this one, and is served in the kernel.
HANDLED = {"save_output_code"}


class Baseline:
    """Fingerprints of that code in a new process, by namespace and name."""

    def __init__(self) -> None:
        self._prints: dict[Owner, dict[str, str]] = {}
        self._scan: Scan[str] = Scan()
        self._scan.findings(compilers_modules(), self._note)

    def find_rebound(self) -> str | None:
        """The dotted name of something that is different in this process."""
        return next(iter(self._scan.findings(compilers_modules(), self._rebound)), None)

    def _note(self, owner: Owner, names: dict[str, object]) -> list[str]:
        self._prints[owner] = {name: _print(value) for name, value in names.items() if _counts(name, value)}
        return []

    def _rebound(self, owner: Owner, names: dict[str, object]) -> Iterator[str]:
        known = self._prints.get(owner, {})
        for name, value in names.items():
            if name in known:
                rebound = _print(value) != known[name]
            else:  # a module that the worker has not loaded, or an override of an inherited method
                rebound = name not in HANDLED and is_foreign(
                    patching.original(value), 2, libraries=owner in self._prints and name[:2] != "__"
                )
            if rebound:
                yield owner.dotted(name)
        # Deleting an override brings out the inherited method.
        yield from (owner.dotted(name) for name in known.keys() - names.keys())


def compilers_modules() -> Modules:
    return functions.loaded_modules(COMPILER)


def _print(value: object) -> str:
    return fingerprint(patching.original(value), 1, names=False)


def _counts(name: str, value: object) -> bool:
    constant = name.isupper() and not name.startswith("_") and type(value) in (int, float)
    return constant or issubclass(type(value), _CODE)
