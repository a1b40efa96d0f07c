"""The installed packages that packed objects come from, which the workers of a search import once between them."""

from __future__ import annotations

import dataclasses
import sys
from collections.abc import Iterable

from ipy_inductor import user_code

from . import functions


@dataclasses.dataclass(frozen=True)
class Imports:
    """A packer notes each one that it meets among a job's fields."""

    packages: frozenset[str] = frozenset()

    @classmethod
    def among(cls, names: Iterable[str]) -> Imports:
        """Of the modules with these names, if they are loaded."""
        return cls(frozenset(filter(_is_installed, {name.partition(".")[0] for name in names})))

    def modules(self) -> list[str]:
        """All that the kernel has loaded of them: a package such as transformers loads its parts on first use."""
        loaded = functions.loaded_modules(tuple(self.packages))
        return [
            name
            for name, module in loaded
            if name.partition(".")[0] in self.packages and module.__name__ == name and _is_installed(name)
        ]


def _is_installed(name: str) -> bool:
    file = getattr(sys.modules.get(name), "__dict__", {}).get("__file__")
    return isinstance(file, str) and user_code.is_installed(file) and user_code.is_foreign(file)
