"""Run a script confined, in a process of its own. The arguments are a scratch folder and the script."""

import contextlib
import runpy
import sys
from pathlib import Path

from ipy_inductor.worker.serve import keep_temporary_files_in

from . import folders
from .confinement import confine_process

_, folder, *sys.argv = sys.argv
for cache in folders.default_caches():  # so that the precompiled headers are still found
    with contextlib.suppress(OSError):
        Path(folder, cache.name).symlink_to(cache)
keep_temporary_files_in(folder)
confine_process(folder, folder, folders.caches())
runpy.run_path(sys.argv[0], run_name="__main__")
