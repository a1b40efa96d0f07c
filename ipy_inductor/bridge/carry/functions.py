"""Reducers for functions and classes that cannot be found again by name."""

from __future__ import annotations

import builtins
import contextlib
import dis
import functools
import importlib
import importlib.util
import sys
import types
from collections.abc import Callable, Iterable, Iterator
from typing import Any

from ipy_inductor import user_code

from .reducing import Reduced, made_by

_OF_THE_IMPORT = ("__builtins__", "__loader__", "__spec__")
_FIELDS = ("__name__", "__qualname__", "__module__", "__defaults__", "__kwdefaults__", "__dict__")


def defining_module(thing: object) -> types.ModuleType | None:
    """For a function, the module of its globals: `functools.wraps` makes `__module__` say otherwise."""
    if isinstance(thing, types.ModuleType):
        return thing
    if isinstance(thing, types.FunctionType):
        module = sys.modules.get(thing.__globals__.get("__name__", ""))
        return module if module and vars(module) is thing.__globals__ else None
    return sys.modules.get(getattr(thing, "__module__", None) or "")


def loaded_modules(prefixes: tuple[str, ...]) -> list[tuple[str, types.ModuleType]]:
    """Without the ones that Inductor generated."""
    return [
        (name, module)
        for name, module in sys.modules.copy().items()
        if name.startswith(prefixes) and type(module) is types.ModuleType and ".compile_tasks." not in name
    ]


def is_users(thing: type | types.FunctionType | types.ModuleType) -> bool:
    """Of a function, class or module. The user's own can change at any time, so they go by value."""
    module = defining_module(thing)
    if module is None or module.__name__ == "__main__":
        return not isinstance(thing, types.FunctionType) or user_code.is_user(thing.__code__.co_filename)
    file = vars(module).get("__file__")
    package = vars(sys.modules.get(module.__name__.partition(".")[0], module))
    if not (package.get("__spec__") or package.get("__file__")):  # made by hand, so no worker can import it
        return True
    return isinstance(file, str) and file.endswith(".py") and user_code.is_user(file)


def found_by_name(thing: type | types.FunctionType) -> bool:
    found: object = sys.modules.get(thing.__module__)
    for part in thing.__qualname__.split("."):
        found = getattr(found, part, None)
    return found is thing


def modules_imported_by(function: types.FunctionType) -> Iterator[types.ModuleType]:
    """Those that the `import` statements inside it would find loaded."""
    for written, level, members in _imports_in(function.__code__):
        with contextlib.suppress(ImportError, ValueError):
            name = importlib.util.resolve_name("." * level + written, function.__globals__.get("__package__"))
            parents = (name.rsplit(".", count)[0] for count in range(name.count(".") + 1))
            found = map(sys.modules.get, (*parents, *(f"{name}.{member}" for member in members or ())))
            yield from (one for one in found if type(one) is types.ModuleType)


def _imports_in(code: types.CodeType) -> Iterator[tuple[str, int, tuple[str, ...] | None]]:
    steps = [step for step in dis.get_instructions(code) if step.opname != "EXTENDED_ARG"]
    for index, step in enumerate(steps):
        if step.opname == "IMPORT_NAME":
            yield step.argval, steps[index - 2].argval, steps[index - 1].argval
    for constant in code.co_consts:
        if isinstance(constant, types.CodeType):
            yield from _imports_in(constant)


def reduce_closure(function: types.FunctionType, module: types.ModuleType) -> Reduced:
    """A library's inner function. cloudpickle would copy its globals, and so part it from its module."""
    cells = {}
    for index, cell in enumerate(function.__closure__ or ()):
        if cell != types.CellType():
            cells[index] = cell.cell_contents
    state = (cells, {name: getattr(function, name) for name in _FIELDS})
    return made_by(_function, function.__code__, module.__name__).then(_fill_function, state)


def reduce_generated_class(kind: type) -> Reduced | None:
    """Torch makes some sympy functions in a factory and stores them under their short name."""
    module = defining_module(kind)
    if module and getattr(module, kind.__name__, None) is kind:
        return made_by(global_named, module.__name__, kind.__name__)
    return None


def module_named(name: str) -> types.ModuleType:
    return importlib.import_module(name)


def global_named(module: str, name: str) -> Any:
    return getattr(importlib.import_module(module), name)


class SharedScopes:
    """Keeps functions that go by value in touch with each other and with their module.

    cloudpickle gives each function closure cells of its own, and globals apart from its module's.
    `make_module` says how the receiver makes a module, from a key for it and the names that identify it.
    """

    def __init__(self, make_module: Callable[[int, dict[str, object]], Reduced] | None = None) -> None:
        self._make_module = make_module or (lambda key, names: made_by(_module, names))
        self._stand_ins: dict[int, tuple[object, _Made]] = {}

    def function(self, function: types.FunctionType, reduced: Reduced) -> Reduced:
        """`reduced` is cloudpickle's, of which the state is kept."""
        cells = [self._stand_in(cell, Reduced(_cell, ())) for cell in function.__closure__ or ()]
        arguments = (function.__code__, self._module_of(function.__globals__), cells)
        return reduced._replace(make=_function_in, arguments=arguments)

    def module(self, module: types.ModuleType) -> Reduced:
        names = {name: value for name, value in vars(module).items() if name not in _OF_THE_IMPORT}
        return self.empty_module(module).then(_fill_module, names)

    def empty_module(self, module: types.ModuleType) -> Reduced:
        return Reduced(_itself, (self._module_of(vars(module)),))

    def _module_of(self, names: dict[str, object]) -> _Made:
        kept: dict[str, object] = {
            name: names[name] for name in ("__name__", "__package__", "__path__", "__file__") if name in names
        }
        if isinstance(path := kept.get("__path__"), Iterable):  # a namespace package's is a live object
            kept["__path__"] = list(path)
        return self._stand_in(names, self._make_module(id(names), kept))

    def _stand_in(self, original: object, reduced: Reduced) -> _Made:
        return self._stand_ins.setdefault(id(original), (original, _Made(reduced)))[1]


class _Made:
    """Pickle makes it once, however many refer to it."""

    def __init__(self, reduced: Reduced) -> None:
        self._reduced = reduced

    def __reduce__(self) -> Reduced:
        return self._reduced


def _cell() -> types.CellType:
    return types.CellType()


def _module(names: dict[str, object]) -> types.ModuleType:
    module = types.ModuleType("")
    vars(module).update(names, __builtins__=vars(builtins))
    return module


def _itself(module: types.ModuleType) -> types.ModuleType:
    return module


def _fill_module(module: types.ModuleType, names: dict[str, object]) -> None:
    vars(module).update(names)


def _function_in(
    code: types.CodeType, module: types.ModuleType, cells: list[types.CellType]
) -> types.FunctionType:
    return types.FunctionType(code, vars(module), None, None, tuple(cells))


class NameOnly:
    """Arrives as an empty class with the name of a class or function."""

    def __init__(self, thing: type | types.FunctionType) -> None:
        self._names = (thing.__module__, thing.__name__, getattr(thing, "__qualname__", thing.__name__))

    def __reduce__(self) -> Reduced:
        return made_by(_namesake, *self._names)


@functools.cache
def _namesake(module: str, name: str, qualname: str) -> type:
    return type(name, (), {"__module__": module, "__qualname__": qualname})


def _function(code: types.CodeType, module: str) -> types.FunctionType:
    closure = tuple(types.CellType() for _ in code.co_freevars)
    return types.FunctionType(code, vars(importlib.import_module(module)), None, None, closure)


def _fill_function(function: types.FunctionType, state: tuple[dict[int, object], dict[str, object]]) -> None:
    cells, fields = state
    for index, value in cells.items():
        assert function.__closure__
        function.__closure__[index].cell_contents = value
    for name, value in fields.items():
        setattr(function, name, value)
