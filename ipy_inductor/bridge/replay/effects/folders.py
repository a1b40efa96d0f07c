"""The folders that a replay writes for real: the compilers' caches, which all processes share."""

from __future__ import annotations

import contextlib
import functools
import os
import sys
import tempfile
from collections.abc import Iterable
from pathlib import Path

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
    folders += map(str, default_caches())
    if codecache := sys.modules.get("torch._inductor.codecache"):
        folders.append(codecache.cache_dir())
        # Precompiled headers stay in the default folder, wherever the cache is.
        if headers := getattr(codecache, "_HEADER_DIR", None):
            with contextlib.suppress(OSError):
                os.makedirs(headers, exist_ok=True)
            folders.append(headers)
    real = {os.path.realpath(os.path.expanduser(folder)) for folder in folders if folder}
    # A cache that was put at `.` or `/tmp` must not open the user's files to writes.
    theirs = (os.getcwd(), os.path.realpath(os.path.expanduser("~")), os.path.realpath("/tmp"))
    return sorted(
        one for one in real if os.path.isdir(one) and not any(is_inside(own, [one]) for own in theirs)
    )


def default_caches() -> list[Path]:
    """Inductor's, which it names after the user. For a process that has not imported torch yet."""
    found = Path(tempfile.gettempdir()).glob("torchinductor_*")
    return [one for one in found if sys.platform == "win32" or one.lstat().st_uid == os.geteuid()]


def is_inside(path: str, folders: Iterable[str]) -> bool:
    """Or one of them. Both are absolute, with links resolved."""
    return f"{os.path.normcase(path)}{os.sep}".startswith(_prefixes(*folders))


@functools.lru_cache
def _prefixes(*folders: str) -> tuple[str, ...]:
    return tuple(os.path.normcase(os.path.join(folder, "")) for folder in folders)
