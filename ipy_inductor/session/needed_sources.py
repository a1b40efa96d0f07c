"""The earlier cells and the user's files that a failed cell needs, for its bug report."""

from __future__ import annotations

import collections
import re
import sys
from collections.abc import Iterable, Iterator, Mapping

from ipy_inductor import user_code
from ipy_inductor.report.record import Record, cell_number, failed_cell

from .names_used import Names, names_used

_MAX_FILES = 20
_MAX_FILE_CHARS = 300_000
# A cell that changes one of these bears on every later cell, whatever names that one uses.
_PROCESS_WIDE = {"torch", "os", "sys"}
_SETS_A_VARIABLE = re.compile(r"(?m)^%(?:set_)?env +\w+[ =]")


def add_to(record: Record, cells: Mapping[int, str] | None = None) -> None:
    """`cells` has the text of each cell by its number; by default, those of this kernel."""
    if not record["failures"]:
        return
    failure = record["failures"][0]
    texts = dict(_history() if cells is None else cells)
    texts.update({number: text for name, text in record["sources"].items() if (number := cell_number(name))})
    files = [location["file"] for location in failure["locations"]]
    files += [frame["file"] for frame in failure["frames"] if not frame["library"]]
    failed = cell_number(failed_cell(record, failure) or "") or 0
    needed: dict[int, Names] = {}
    if failed in texts:
        record["sources"][f"In[{failed}]"] = texts[failed]
        needed = _Cells(texts, failed).needed({number for file in files if (number := cell_number(file))})
    modules = (module for names in needed.values() for module in names.modules)
    paths = [*(file for file in files if cell_number(file) is None), *_paths(modules)]
    earlier = {f"In[{number}]": texts[number] for number in sorted(needed) if texts[number] != texts[failed]}
    record["needed_sources"] = {**_files(paths), **earlier}


def _history() -> dict[int, str]:
    ipython = sys.modules.get("IPython")
    shell = ipython.get_ipython() if ipython else None
    return dict(enumerate(shell.history_manager.input_hist_raw)) if shell else {}


class _Cells:
    """Follows each name to the cell that last bound it, and to those that have changed it since."""

    def __init__(self, texts: Mapping[int, str], failed: int) -> None:
        self._failed = failed
        # Of a cell that was run many times, one run says it all.
        runs = {texts[number]: number for number in sorted(texts) if number < failed}
        runs.pop(texts[failed], None)
        self._texts = {number: text for text, number in runs.items()}
        self._names = {number: names_used(texts[number]) for number in (*sorted(self._texts), failed)}

    def needed(self, named: set[int]) -> dict[int, Names]:
        """With the failed cell itself. `named` are the cells that the failure points into."""
        needed: dict[int, Names] = {}
        pending = [self._failed, *(named & self._names.keys()), *self._process_wide()]
        # Many cells import the same thing, so those are chosen last, when one may be there already.
        importers: list[set[int]] = []
        while pending or importers:
            if not pending:
                if not (choice := importers.pop()) & needed.keys():
                    pending.append(min(choice, key=lambda number: len(self._texts[number])))
            elif (number := pending.pop()) not in needed:
                names = needed[number] = self._names[number]
                later = names.reads_later - self._names[self._failed].binds
                for name, user in [
                    *((one, number) for one in names.reads),
                    *((one, self._failed) for one in later),
                ]:
                    suppliers = self._suppliers(name, user)
                    if same_import := self._importers(name, suppliers):
                        importers.append(same_import)
                        suppliers.pop()
                    pending += suppliers
        return needed

    def _suppliers(self, name: str, user: int) -> list[int]:
        """Latest first, so the one that binds it comes last."""
        earlier = sorted((number for number in self._texts if number < user), reverse=True)
        found: list[int] = []
        for number in earlier:
            names = self._names[number]
            if name in names.binds:
                return [*found, number]
            if name in names.changes:
                found.append(number)
        # Either it is built in, or a star import brought it, or its cell has been run again since.
        again = [number for number in self._texts if name in self._names[number].binds]
        return found + (again[:1] or [number for number in earlier if "*" in self._names[number].binds])

    def _importers(self, name: str, suppliers: list[int]) -> set[int]:
        module = self._names[suppliers[-1]].imported.get(name) if suppliers else None
        return {
            number for number in self._texts if module and self._names[number].imported.get(name) == module
        }

    def _process_wide(self) -> Iterator[int]:
        packages: dict[str, str] = {}
        for number in sorted(self._texts):
            names = self._names[number]
            packages |= {name: module.partition(".")[0] for name, module in names.imported.items()}
            changed = {packages.get(name, name) for name in names.changes}
            if changed & _PROCESS_WIDE or _SETS_A_VARIABLE.search(self._texts[number]):
                yield number


def _paths(modules: Iterable[str]) -> list[str]:
    loaded = (getattr(sys.modules.get(name), "__dict__", {}).get("__file__") for name in sorted(modules))
    return [path for path in loaded if isinstance(path, str) and path.endswith(".py")]


def _files(paths: list[str]) -> dict[str, str]:
    """Those of them that are the user's, and the user's files that they import, nearest first."""
    spaces = [getattr(module, "__dict__", {}) for module in list(sys.modules.values())] if paths else []
    packages = {space.get("__file__"): space.get("__package__") for space in spaces}
    found: dict[str, str] = {}
    pending = collections.deque(paths)
    while pending and len(found) < _MAX_FILES:
        if (path := pending.popleft()) not in found and user_code.is_user(path):
            text = "\n".join(user_code.compiled_lines(path))
            if text.strip() and len(text) <= _MAX_FILE_CHARS:
                found[path] = text
                pending += _paths(names_used(text, packages.get(path) or "").modules)
    return found
