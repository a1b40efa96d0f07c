"""The user's functions in the kernel, each with an expression that still leads to it after a restart."""

from __future__ import annotations

import functools
import sys
import types

from ipy_inductor import user_code
from ipy_inductor.bridge.recording.kept_cell import KeptCell
from ipy_inductor.bridge.replay.paths import reachable

_MAX_CLOSURES = 8  # that were made from one `def`


class Live:
    def __init__(self, cell: KeptCell) -> None:
        self.cell = cell

    def functions(self, path: str, name: str, first_line: int) -> list[tuple[str, types.FunctionType]]:
        """All that were made from that `def`. An expression may lead to a decorator's wrapper around its function."""
        found = [
            (_without_unwrapping(expression), function)
            for expression, function in self._all
            if (function.__code__.co_filename, function.__code__.co_name, function.__code__.co_firstlineno)
            == (path, name, first_line)
        ]
        return found[:_MAX_CLOSURES]

    def defined_as(self, path: str, qualified_name: str) -> list[str]:
        """Expressions that can be assigned to, for the functions of that name in the file."""
        return [
            _without_unwrapping(expression)
            for expression, function in self._all
            if (function.__code__.co_filename, function.__qualname__) == (path, qualified_name)
        ]

    @functools.cached_property
    def _all(self) -> list[tuple[str, types.FunctionType]]:
        cell = self.cell
        made_by_it = cell.bound() - cell.read_by([cell.text])
        variables = {name: value for name, value in cell.variables().items() if name not in made_by_it}
        variables |= {name: variables[name]._orig_mod for name in cell.wrapped_in_place()}
        modules = {
            f'importlib.import_module("{name}")': module
            for name, module in sys.modules.copy().items()
            if name != "__main__" and type(module) is types.ModuleType
            if user_code.is_user(vars(module).get("__file__") or "<none>")
        }
        found: dict[int, tuple[str, types.FunctionType]] = {}
        for roots in (variables, modules):
            for one in reachable(roots):
                if type(one.value) is types.FunctionType:
                    found.setdefault(id(one.value), (one.expression, one.value))
        return list(found.values())


def _without_unwrapping(expression: str) -> str:
    while expression.endswith(".__wrapped__"):
        expression = expression.removesuffix(".__wrapped__")
    return expression
