"""Run a script confined, in a new Python process."""

from __future__ import annotations

import contextlib
import runpy
import sys
from pathlib import Path

from ipy_inductor.worker.serve import keep_temporary_files_in

from . import folders
from .confinement import confine_process


def script_command(script: str, scratch: str) -> list[str]:
    """Afterwards the caller ends what is left with `system.kill_marked`, and removes the folder `scratch`."""
    home = str(Path(__file__).parents[__name__.count(".")])
    start = f"import sys; sys.path.append({home!r}); from {__name__} import run; run(*sys.argv[1:])"
    return [sys.executable, "-c", start, script, scratch]


def run(script: str, scratch: str) -> None:
    for cache in folders.default_caches():  # so that the precompiled headers are still found
        with contextlib.suppress(OSError):
            Path(scratch, cache.name).symlink_to(cache)
    keep_temporary_files_in(scratch)
    confine_process(scratch, scratch, folders.caches())
    sys.argv = [script]
    runpy.run_path(script, run_name="__main__")
