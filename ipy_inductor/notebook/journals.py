"""The journals of one notebook: how its kernels know them, and the cells' text that goes into them."""

from __future__ import annotations

import contextlib
import dataclasses
import itertools
import os
from collections.abc import Callable

from IPython.core.interactiveshell import ExecutionInfo, InteractiveShell

from ipy_inductor import user_code
from ipy_inductor.diagnose.from_journal import Header
from ipy_inductor.options import Options
from ipy_inductor.report.record import Record
from ipy_inductor.session import journal

# Every captured cell writes an outline, so it has only the latest cells.
_OUTLINE_CELLS, _OUTLINE_LINES = 20, 500


class Journals:
    def __init__(self, shell: InteractiveShell) -> None:
        self._shell = shell
        self._keys = _keys_of(shell)
        self._cells: dict[str, tuple[int | None, user_code.Source]] = {}
        self._forgotten = False

    def new(self, options: Options, cell_file: Callable[[], str | None]) -> journal.Journal:
        def header() -> Header:
            cells = {path: self._source(path) for path in user_code.cell_sources()}
            cell = cells.get(cell_file() or "")
            return Header(cells=cells, cell=cell.name if cell else None, options=dataclasses.asdict(options))

        return journal.Journal(self._keys[0], header, self._keys[1:])

    def outline(self, options: Options, info: ExecutionInfo) -> Header:
        """For a cell that IPython has yet to name, number and store."""
        shell, typed = self._shell, info.raw_cell or ""
        cells, room = {}, _OUTLINE_LINES
        for path in itertools.islice(reversed(getattr(shell.compile, "_filename_map", {})), _OUTLINE_CELLS):
            cells[path] = self._source(path)
            if (room := room - len(cells[path].lines) - 1) < 0:
                break
        history = shell.history_manager
        number = len(history.input_hist_raw) if info.store_history and history else shell.execution_count
        path = shell.compile.get_code_name(typed, getattr(info, "transformed_cell", None) or typed, number)
        lines = typed.splitlines()
        cells[path] = user_code.Source(f"In[{number}]", lines, user_code.leading_blanks(lines))
        return Header(cells=cells, cell=cells[path].name, options=vars(options))

    def latest(self) -> Record | None:
        return journal.latest(*self._keys)

    def forget(self) -> None:
        """An earlier kernel's death is no longer the latest news, once it was shown or this kernel has a report."""
        if not self._forgotten:
            self._forgotten = True
            journal.forget(*self._keys)

    def _source(self, path: str) -> user_code.Source:
        # The same text that is run again has the same path and a new number.
        number = getattr(self._shell.compile, "_filename_map", {}).get(path)
        if path not in self._cells or self._cells[path][0] != number:
            self._cells[path] = number, user_code.source(path)
        return self._cells[path][1]


def _keys_of(shell: InteractiveShell) -> list[str]:
    """A notebook keeps its name over new kernels, its connection file over restarts, and its inode over renames."""
    application = getattr(getattr(shell, "kernel", None), "parent", None)
    name = os.environ.get("JPY_SESSION_NAME", "")
    keys = [key for key in (name, getattr(application, "connection_file", "")) if key]
    with contextlib.suppress(OSError):
        # A relative name starts at the server's root, and a kernel starts in its notebook's folder.
        file = os.stat(name if os.path.isabs(name) else os.path.basename(name))
        if file.st_ino:  # some network file systems have none
            keys.append(f"inode {file.st_dev} {file.st_ino}")
    return keys or [os.getcwd()]
