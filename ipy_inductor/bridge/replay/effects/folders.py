"""The folders that a replay writes for real: the compilers' caches, which all processes share."""

from __future__ import annotations

import contextlib
import os
import sys
from collections.abc import Iterable
from pathlib import PurePath

# Each one's variable, and where it is without that.
_CACHES = {
    "TORCHINDUCTOR_CACHE_DIR": None,
    "TRITON_CACHE_DIR": "~/.triton/cache",
    "CUDA_CACHE_PATH": "~/.nv/ComputeCache",
    "CCACHE_DIR": "~/.cache/ccache",
    "TORCH_EXTENSIONS_DIR": "~/.cache/torch_extensions",
}


def caches() -> list[str]:
    folders = [os.environ.get(variable, default) for variable, default in _CACHES.items()]
    if codecache := sys.modules.get("torch._inductor.codecache"):
        folders.append(codecache.cache_dir())
        # Precompiled headers stay in the default folder, wherever the cache is.
        if headers := getattr(codecache, "_HEADER_DIR", None):
            with contextlib.suppress(OSError):
                os.makedirs(headers, exist_ok=True)
            folders.append(headers)
    real = {os.path.realpath(os.path.expanduser(folder)) for folder in folders if folder}
    # A cache that was put at `.` or `/tmp` must not open the user's files to writes.
    theirs = (working_directory(), os.path.realpath(os.path.expanduser("~")), os.path.realpath("/tmp"))
    return sorted(
        one for one in real if os.path.isdir(one) and not any(is_inside(own, [one]) for own in theirs)
    )


def is_inside(path: str, folders: Iterable[str]) -> bool:
    """Or one of them. Both are absolute, with links resolved."""
    prefixes = tuple(os.path.normcase(os.path.join(folder, "")) for folder in folders)
    return os.path.normcase(os.path.join(path, "")).startswith(prefixes)


def working_directory(root: str = "") -> str:
    """Or the nearest folder above it that exists under `root`, since a replay may have made or removed it."""
    try:
        current = PurePath(os.getcwd())
    except FileNotFoundError:
        return os.path.abspath(os.sep)
    return next(str(one) for one in (current, *current.parents) if os.path.isdir(f"{root}{one}"))
