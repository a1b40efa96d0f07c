"""The file of each loaded AOTInductor package. The package does not know it, and a worker can only load it again."""

from __future__ import annotations

import os
import weakref

from .reducing import Reduced, made_by

_files: weakref.WeakKeyDictionary[object, tuple[str, str]] = weakref.WeakKeyDictionary()


def remember(package: object, path: str, name: str) -> None:
    _files[package] = os.path.abspath(path), name


def reduce(value: object) -> Reduced | None:
    """None for any other object, and for a package that was loaded outside a capture."""
    found = next((file for package, file in _files.items() if package is value), None)
    return made_by(_load, *found) if found else None


def _load(path: str, name: str) -> object:
    from torch._inductor.package import load_package

    return load_package(path, name)
