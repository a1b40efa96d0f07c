"""Run a script or a module as `python` does."""

from __future__ import annotations

import builtins
import dataclasses
import importlib.machinery
import io
import os
import pkgutil
import runpy
import sys
import types

from ipy_inductor import user_code


@dataclasses.dataclass
class Program:
    target: str
    arguments: list[str]
    is_module: bool

    def enter(self) -> None:
        """Set `sys.argv` and `sys.path`."""
        sys.argv[:] = ["-m" if self.is_module else self.target, *self.arguments]
        if sys.flags.isolated or getattr(sys.flags, "safe_path", False):
            sys.path[:0] = [os.path.abspath(self.target)] if self._is_archive() else []
        elif self.is_module:
            sys.path[0] = os.getcwd()
        elif self._is_archive():
            sys.path[0] = os.path.abspath(self.target)
        else:
            sys.path[0] = os.path.dirname(os.path.realpath(self.target))

    def run(self) -> None:
        # Not `runpy.run_path`, which takes `__main__` away again while threads and exit handlers still use it.
        main = sys.modules["__main__"] = types.ModuleType("__main__")
        vars(main).update(__builtins__=builtins, __annotations__={})
        if self.is_module or self._is_archive():
            # What the interpreter itself calls.
            vars(runpy)["_run_module_as_main"](self.target if self.is_module else "__main__", self.is_module)
            return
        path = os.path.abspath(self.target)
        compiled = path.endswith(".pyc")
        loader = (
            importlib.machinery.SourcelessFileLoader if compiled else importlib.machinery.SourceFileLoader
        )
        vars(main).update(__file__=path, __cached__=None, __loader__=loader("__main__", path))
        with io.open_code(path) as file:
            code = pkgutil.read_code(file) if compiled else None
            exec(code or compile(file.read(), path, "exec", dont_inherit=True), vars(main))

    def _is_archive(self) -> bool:
        """A folder or a zip file, with a `__main__.py`."""
        return not self.is_module and pkgutil.get_importer(os.path.abspath(self.target)) is not None


def hide_our_frames() -> None:
    """From the traceback that Python prints for the exception that is about to end it."""
    hook = sys.excepthook

    def show(kind: type[BaseException], error: BaseException, traceback: types.TracebackType | None) -> None:
        entry = traceback
        while entry:
            ours, entry = entry.tb_frame.f_code.co_filename, entry.tb_next
            if user_code.is_ours(ours) and os.path.dirname(ours) == os.path.dirname(__file__):
                traceback = entry
        hook(kind, error.with_traceback(traceback), traceback)

    sys.excepthook = show
