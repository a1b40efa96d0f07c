"""An IPython shell in a worker, for the magics and `!` lines of a cell."""

from __future__ import annotations

import builtins
import types
from typing import Any

from IPython.core.interactiveshell import InteractiveShell
from IPython.display import display
from traitlets.config import Config

_OURS = ("compile", "report", "fix", "minimize", "profile", "tune")


class _Shell(InteractiveShell):
    def enable_gui(self, gui: str | None = None) -> None:
        """For `%matplotlib`. There is no screen."""


def attach(module: types.ModuleType) -> None:
    """Its magics then work on this module's names."""
    shell: Any = _Shell.instance(config=Config({"HistoryManager": {"enabled": False}}), user_module=module)
    shell.user_module, shell.user_ns = module, vars(module)
    shell.extension_manager.loaded.add("ipy_inductor")
    for name in _OURS:
        shell.register_magic_function(lambda line: None, "line", f"inductor_{name}")
    vars(builtins).update(get_ipython=shell.get_ipython, display=display)
