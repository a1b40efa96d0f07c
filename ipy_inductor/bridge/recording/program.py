"""Run a script or a module as `python` does."""

from __future__ import annotations

import ast
import builtins
import codeop
import dataclasses
import functools
import importlib.machinery
import importlib.util
import io
import os
import pkgutil
import runpy
import sys
import types
from collections.abc import Iterator, Mapping
from typing import Any

from .kept_script import Restartable, Steps
from .statements import Statement


@dataclasses.dataclass
class Program(Restartable):
    target: str
    arguments: list[str]
    is_module: bool

    def search_path(self) -> list[str]:
        """What Python would put at the front of `sys.path`."""
        if self._is_archive():
            return [os.path.abspath(self.target)]
        if sys.flags.isolated or getattr(sys.flags, "safe_path", False):
            return []
        return [os.getcwd() if self.is_module else os.path.dirname(os.path.realpath(self.target))]

    def run(self) -> None:
        main = self._enter()
        if self.is_module or self._is_archive():
            # What the interpreter itself calls.
            vars(runpy)["_run_module_as_main"](self.target if self.is_module else "__main__", self.is_module)
            return
        path = self._name_file(main)
        with io.open_code(path) as file:
            code = pkgutil.read_code(file) if path.endswith(".pyc") else None
            exec(code or compile(file.read(), path, "exec", dont_inherit=True), vars(main))

    def restart(self, sources: Mapping[str, str], steps: Steps) -> None:
        main = self._enter()
        steps.run_workaround()
        path = self._name_module(main) if self.is_module or self._is_archive() else self._name_file(main)
        name = main.__spec__.name if main.__spec__ else "__main__"
        loader = vars(main)["__loader__"]
        source = sources[path] if path in sources else loader.get_source(name)
        if source is None:
            steps.run_statement(functools.partial(exec, loader.get_code(name), vars(main)))
            return
        compiler: Any = codeop.Compile()  # it remembers `from __future__`
        tree = ast.parse(source, path)
        main.__doc__ = ast.get_docstring(tree, clean=False)
        for node in _outermost(tree.body, path, vars(main)):
            code = compiler(ast.Module([node], []), path, "exec")
            run = functools.partial(exec, code, vars(main))
            steps.run_statement(run, Statement(path, node, run))

    def _enter(self) -> types.ModuleType:
        sys.argv[:] = ["-m" if self.is_module else self.target, *self.arguments]
        # Not `runpy.run_path`, which takes `__main__` away again while threads and exit handlers still use it.
        main = sys.modules["__main__"] = types.ModuleType("__main__")
        vars(main).update(__builtins__=builtins, __annotations__={})
        return main

    def _name_file(self, main: types.ModuleType) -> str:
        path, machinery = os.path.abspath(self.target), importlib.machinery
        loader = machinery.SourcelessFileLoader if path.endswith(".pyc") else machinery.SourceFileLoader
        vars(main).update(__file__=path, __cached__=None, __loader__=loader("__main__", path))
        return path

    def _name_module(self, main: types.ModuleType) -> str:
        if self.is_module:
            spec = vars(runpy)["_get_module_details"](self.target)[1]
            sys.argv[0] = spec.origin
        else:
            spec = vars(runpy)["_get_main_module_details"]()[1]
        vars(main).update(
            __file__=spec.origin,
            __cached__=spec.cached,
            __loader__=spec.loader,
            __package__=spec.parent,
            __spec__=spec,
        )
        return str(spec.origin)

    def _is_archive(self) -> bool:
        """A folder or a zip file, with a `__main__.py`."""
        return not self.is_module and pkgutil.get_importer(os.path.abspath(self.target)) is not None


def _outermost(body: list[ast.stmt], path: str, names: dict[str, Any]) -> Iterator[ast.stmt]:
    """Those under `if __name__ == "__main__":` count too. Each is to run before the next is asked for."""
    for node in body:
        match node:
            case ast.If(test=ast.Compare(left=ast.Name("__name__")) as test):
                holds = eval(compile(ast.Expression(test), path, "eval"), names)
                yield from _outermost(node.body if holds else node.orelse, path, names)
            case ast.Expr(ast.Constant()):
                pass  # by itself a string would become the docstring
            case _:
                yield node
