"""Versions, compiler and settings: what a bug report needs."""

from __future__ import annotations

import functools
import importlib.metadata
import os
import platform
import shutil
import subprocess
import sys

from ipy_inductor.report.record import Environment
from ipy_inductor.report.secret_names import is_secret_name
from ipy_inductor.report.secrets import Secrets

_VARIABLES = ("TORCH", "PYTORCH", "TRITON", "AOT_INDUCTOR", "ATEN_", "CUDA_", "OMP_", "MKL_", "CXX")


def describe(config: dict[str, str]) -> Environment:
    versions = {"python": platform.python_version(), "platform": f"{platform.system()} {platform.machine()}"}
    torch = sys.modules.get("torch")
    found = {name: version(name) for name in ("torch", "triton", "ipy_inductor")}
    versions.update({name: value for name, value in found.items() if value})
    versions["compiler"] = compiler() or "none found"
    if torch and hasattr(torch, "cuda") and torch.cuda.is_initialized():
        versions["gpu"] = f"{torch.cuda.get_device_name()} (CUDA {torch.version.cuda})"
    # These show under the cell, where nothing else is redacted, and notebooks get shared.
    variables = {
        name: Secrets([]).mask(value)
        for name, value in sorted(os.environ.items())
        if name.startswith(_VARIABLES) and not is_secret_name(name)
    }
    return Environment(versions=versions, config=config, variables=variables)


@functools.cache
def version(package: str) -> str | None:
    try:
        return importlib.metadata.version(package)
    except importlib.metadata.PackageNotFoundError:
        return None


def compiler() -> str | None:
    """The first line of `--version` of the C++ compiler that Inductor would use."""
    default = os.environ.get("CXX", {"darwin": "clang++", "win32": "cl"}.get(sys.platform, "g++"))
    config = sys.modules.get("torch._inductor.config")
    wanted = config.cpp.cxx if config else default
    candidates = [wanted] if isinstance(wanted, str) else filter(None, wanted)
    path = next(filter(None, map(shutil.which, candidates)), None)
    return _version_of(path) if path else None


@functools.cache
def _version_of(path: str) -> str:
    try:
        run = subprocess.run([path, "--version"], capture_output=True, text=True, timeout=10, check=False)
        return (run.stdout or run.stderr).splitlines()[0]
    except (OSError, IndexError, subprocess.TimeoutExpired, UnicodeError):
        return os.path.basename(path)
