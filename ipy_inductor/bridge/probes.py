"""Share the results of torch's slow probes of the C++ toolchain between the kernel and its workers."""

from __future__ import annotations

import contextlib
import functools
import hashlib
import json
import os
import sys
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Concatenate

from . import patch_points
from .patching import P, Patch, R

if TYPE_CHECKING:
    from torch._inductor.cpu_vec_isa import VecISA

Folder = Callable[[], str | None]

_TOOLCHAIN_VARIABLES = ("PATH", "CPATH", "CPLUS_INCLUDE_PATH", "LIBRARY_PATH")


def shared_in(folder: Folder) -> list[Patch]:
    """`folder` gives the supervisor's, while there is one."""
    return [
        Patch(patch_points.CHECK_ISA, functools.partial(_check_build, folder)),
        Patch(patch_points.PRECOMPILE_HEADER, functools.partial(_precompile_header, folder)),
    ]


def has_header(folder: str) -> bool:
    """Until one is precompiled, starting a build waits for that."""
    return any(Path(folder).glob("header-*"))


def _remembered(
    folder: str | None,
    kind: str,
    question: tuple[str, ...],
    answer: Callable[[], R],
    valid: Callable[[R], bool],
) -> R:
    if folder is None:
        return answer()
    compiler = sys.modules["torch._inductor.config"].cpp.cxx
    key = repr((question, compiler, [os.environ.get(name) for name in _TOOLCHAIN_VARIABLES]))
    file = Path(folder, f"{kind}-{hashlib.sha256(key.encode()).hexdigest()}")
    with contextlib.suppress(OSError, ValueError):
        known: R = json.loads(file.read_text())
        if valid(known):
            return known
    result = answer()
    with contextlib.suppress(OSError):
        file.write_text(json.dumps(result))
    return result


def _check_build(folder: Folder, original: Callable[[VecISA, str], bool], isa: VecISA, code: str) -> bool:
    # A failed probe may be a killed compiler's doing, so only successes are believed.
    question = (type(isa).__name__, getattr(isa, "_arch_flags", ""), code)
    return _remembered(folder(), "isa", question, lambda: original(isa, code), bool)


def _precompile_header(
    folder: Folder,
    original: Callable[Concatenate[str, str, P], str],
    header: str,
    command: str,
    *args: P.args,
    **kwargs: P.kwargs,
) -> str:
    return _remembered(
        folder(),
        "header",
        (header, command),
        lambda: original(header, command, *args, **kwargs),
        os.path.exists,
    )
