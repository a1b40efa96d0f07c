"""Share the results of torch's slow probes of the C++ toolchain between the kernel and its workers."""

from __future__ import annotations

import contextlib
import hashlib
import json
import os
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

from . import shared_pool
from .patching import Patch

_TOOLCHAIN_VARIABLES = ("PATH", "CPATH", "CPLUS_INCLUDE_PATH", "LIBRARY_PATH")

scratch: str | None = None  # the supervisor's folder, in its own processes


def _remembered(question: Any, answer: Callable[[], Any], valid: Callable[[Any], bool]) -> Any:
    folder = scratch or shared_pool.pool.scratch
    if folder is None:
        return answer()
    compiler = sys.modules["torch._inductor.config"].cpp.cxx
    key = repr((question, compiler, [os.environ.get(name) for name in _TOOLCHAIN_VARIABLES]))
    file = Path(folder, f"probe-{hashlib.sha256(key.encode()).hexdigest()}")
    with contextlib.suppress(OSError, ValueError):
        if valid(known := json.loads(file.read_text())):
            return known
    result = answer()
    with contextlib.suppress(OSError):
        file.write_text(json.dumps(result))
    return result


def _check_build(original: Callable[..., bool], isa: Any, code: str) -> Any:
    # A failed probe may be a killed compiler's doing, so only successes are believed.
    return _remembered((type(isa).__name__, isa._arch_flags, code), lambda: original(isa, code), bool)


def _precompile_header(original: Callable[..., str], header: str, command: str, **options: Any) -> Any:
    return _remembered((header, command), lambda: original(header, command, **options), os.path.exists)


PATCHES = (
    Patch("torch._inductor.cpu_vec_isa", "VecISA.check_build", _check_build, "Sharing the vector-ISA probe"),
    Patch(
        "torch._inductor.codecache", "_precompile_header", _precompile_header, "Sharing precompiled headers"
    ),
)
