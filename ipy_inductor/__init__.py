"""Run torch.compile's Inductor in a worker process, and inspect its failures in Jupyter.

%load_ext ipy_inductor

%%inductor_compile
torch.compile(model)(batch)
"""

from __future__ import annotations

from typing import TYPE_CHECKING

from .errors import CompileCrash, CompileTimeout, InductorCompileError, IsolationError, ResultMismatch
from .session.capture import capture, last_report
from .session.report import Report

if TYPE_CHECKING:
    from IPython.core.interactiveshell import InteractiveShell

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


def load_ipython_extension(shell: InteractiveShell) -> None:
    from .notebook import extension

    extension.load(shell)


def unload_ipython_extension(shell: InteractiveShell) -> None:
    from .notebook import extension

    extension.unload(shell)
