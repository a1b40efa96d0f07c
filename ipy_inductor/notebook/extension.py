"""`%load_ext` and `%unload_ext`."""

from __future__ import annotations

import contextlib

from IPython.core.interactiveshell import InteractiveShell
from IPython.core.magic import Magics

from ipy_inductor.session import capture, journal

from .cells import Cells
from .errors import ShortErrors
from .ipython7 import numbering_cells
from .magics import InductorMagics
from .remedy_magics import RemedyMagics
from .views import Views

_loaded: dict[InteractiveShell, contextlib.ExitStack] = {}


def load(shell: InteractiveShell) -> None:
    unload(shell)
    undo = _loaded[shell] = contextlib.ExitStack()
    undo.callback(capture.reset)
    undo.enter_context(numbering_cells(shell))
    views = Views()
    undo.callback(views.close_all)
    cells = Cells(shell, views)
    magics = InductorMagics(cells)
    for group in (magics, RemedyMagics(cells)):
        shell.register_magics(group)
        undo.callback(_unregister, shell, group)
    for part in (cells, ShortErrors(cells)):
        part.attach()
        undo.callback(part.detach)
    journal.clean_up()
    if magics.isolation != "off":
        capture.warm()


def unload(shell: InteractiveShell) -> None:
    if shell in _loaded:
        _loaded.pop(shell).close()


def _unregister(shell: InteractiveShell, magics: Magics) -> None:
    manager = shell.magics_manager
    assert manager is not None
    for kind, names in magics.magics.items():
        for name in names:
            manager.magics[kind].pop(name, None)
    manager.registry.pop(type(magics).__name__, None)
    shell.configurables[:] = [one for one in shell.configurables if id(one) != id(magics)]
