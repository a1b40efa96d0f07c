"""Run torch.compile's Inductor in a worker process, and inspect its failures in Jupyter.

%load_ext ipy_inductor

%%inductor_compile
torch.compile(model)(batch)

PYTEST_DONT_REWRITE
"""

from __future__ import annotations

import importlib
from typing import TYPE_CHECKING

from .errors import CompileCrash, CompileTimeout, InductorCompileError, IsolationError, ResultMismatch

if TYPE_CHECKING:
    from IPython.core.interactiveshell import InteractiveShell

    from .session.capture import capture, last_report
    from .session.report import Report

__version__ = "0.1.0"
__all__ = [
    "CompileCrash",
    "CompileTimeout",
    "InductorCompileError",
    "IsolationError",
    "Report",
    "ResultMismatch",
    "capture",
    "last_report",
]
# Imported at first use: pytest loads this package in every run, with or without its flag.
_LAZY = {"capture": ".session.capture", "last_report": ".session.capture", "Report": ".session.report"}


def __getattr__(name: str) -> object:
    if name not in _LAZY:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(importlib.import_module(_LAZY[name], __name__), name)


def __dir__() -> list[str]:
    return [*globals(), *_LAZY]


def load_ipython_extension(shell: InteractiveShell) -> None:
    from .notebook import extension

    extension.load(shell)


def unload_ipython_extension(shell: InteractiveShell) -> None:
    from .notebook import extension

    extension.unload(shell)
