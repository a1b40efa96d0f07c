"""Let a project's own `secrets.py` or `queue.py` be imported, though a module of that name is loaded already."""

from __future__ import annotations

import contextlib
import importlib.machinery
import os
import sys
import sysconfig
from collections.abc import Iterable, Iterator

from ipy_inductor import user_code

# Python has loaded these before any script starts, so they win there too.
_AT_START_UP = (
    "__main__", "abc", "codecs", "encodings", "genericpath", "io", "ntpath", "os", "posixpath", "site", "stat",
)  # fmt: skip
# The last three look themselves up in `sys.modules` while they work.
_NEVER_HIDDEN = {*_AT_START_UP, *sys.builtin_module_names, "ipy_inductor", "torch", "psutil"}


def hide_shadowed(path: Iterable[str]) -> None:
    """Take those out of `sys.modules` that an import along `path` would find in a folder of the user's instead.

    Whoever has imported one keeps it.
    """
    path = [entry for entry in path if isinstance(entry, str)]
    loaded = {name.partition(".")[0] for name in sys.modules} - _NEVER_HIDDEN
    offered = {
        name.partition(".")[0]
        for folder in path
        if user_code.is_user(os.path.join(folder, "module.py"))
        for name in _names_in(folder)
    }
    shadowed = {name for name in loaded & offered if _is_shadowed(name, path)}
    for name in list(sys.modules):
        if name.partition(".")[0] in shadowed:
            del sys.modules[name]


@contextlib.contextmanager
def pythons_first() -> Iterator[None]:
    """The other way round, for what we import once the script has ended."""
    path, library = list(sys.path), sysconfig.get_path("stdlib")
    users = {
        name: sys.modules.pop(name)
        for name, module in list(sys.modules.items())
        if name in sys.stdlib_module_names
        and user_code.is_user(getattr(module, "__file__", None) or "<built-in>")
    }
    if library in path:
        sys.path.insert(0, library)
    try:
        yield
    finally:
        sys.path[:] = path
        sys.modules.update(users)


def _names_in(folder: str) -> list[str]:
    try:
        return os.listdir(folder or ".")
    except OSError:
        return []


def _is_shadowed(name: str, path: list[str]) -> bool:
    if importlib.machinery.FrozenImporter.find_spec(name):
        return False
    spec = importlib.machinery.PathFinder.find_spec(name, path)
    origin = spec.origin if spec else None
    return bool(
        origin and user_code.is_user(origin) and origin != getattr(sys.modules.get(name), "__file__", None)
    )
