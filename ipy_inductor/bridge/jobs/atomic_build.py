"""Make C++ builds atomic: Inductor would trust the half of a library that a killed linker leaves."""

from __future__ import annotations

import os
import shlex
import shutil
import tempfile
from collections.abc import Callable
from typing import Concatenate

from ipy_inductor.bridge import patch_points
from ipy_inductor.bridge.patching import P, Patch


def _build_aside(
    original: Callable[Concatenate[str, P], None], command: str, *args: P.args, **kwargs: P.kwargs
) -> None:
    words = shlex.split(command)
    if "-o" not in words[:-1]:
        return original(command, *args, **kwargs)
    position = words.index("-o") + 1
    target = words[position]
    with tempfile.TemporaryDirectory() as folder:
        aside = words[position] = os.path.join(folder, os.path.basename(target))
        original(shlex.join(words), *args, **kwargs)
        # The first move may be a copy to another file system; the second is a rename.
        os.replace(shutil.move(aside, f"{target}.{os.getpid()}"), target)
    return None


PATCH = Patch(patch_points.RUN_COMPILER, _build_aside)
