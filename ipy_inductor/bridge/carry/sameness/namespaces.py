"""The globals of modules and the attributes of their classes, and a quick way to look through them again."""

from __future__ import annotations

import importlib
import itertools
import operator
import types
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Generic, NamedTuple, TypeVar

_Finding = TypeVar("_Finding")
Modules = Iterable[tuple[str, types.ModuleType]]


class Owner(NamedTuple):
    """A module, or a class at the top of one."""

    module: str
    attribute: str = ""

    def find(self) -> types.ModuleType | type:
        module = importlib.import_module(self.module)
        return getattr(module, self.attribute) if self.attribute else module

    def dotted(self, name: str) -> str:
        return ".".join(filter(None, (*self, name)))


class Binding(NamedTuple):
    owner: Owner
    name: str
    value: object

    def assign(self) -> None:
        setattr(self.owner.find(), self.name, self.value)


def are_identical(these: Sequence[object], those: Sequence[object]) -> bool:
    return len(these) == len(those) and all(map(operator.is_, these, those))


class _Examined(Generic[_Finding]):
    """One module with its classes, as they were."""

    def __init__(self, name: str, module: types.ModuleType) -> None:
        self.namespaces: dict[Owner, Mapping[str, object]] = {Owner(name): vars(module)}
        for attribute, value in list(vars(module).items()):
            if issubclass(type(value), type) and value.__module__ == name and value.__name__ == attribute:
                self.namespaces[Owner(name, attribute)] = vars(value)
        self.findings: list[_Finding] = []
        self._module = module
        self._views = [names.values() for names in self.namespaces.values()]
        self._values = list(itertools.chain(*self._views))
        self._functions = [value for value in self._values if type(value) is types.FunctionType]
        self._code = list(map(_code_of, self._functions))

    def still_is(self, module: types.ModuleType) -> bool:
        return (
            module is self._module
            and are_identical(self._values, list(itertools.chain(*self._views)))
            and all(map(operator.is_, self._code, map(_code_of, self._functions)))
        )


_code_of = operator.attrgetter("__code__")


class Scan(Generic[_Finding]):
    """Examines a module again only if something in it was rebound: identities are quick to compare."""

    def __init__(self) -> None:
        self._examined: dict[str, _Examined[_Finding]] = {}

    def __reduce__(self) -> tuple[type, tuple[()]]:
        return Scan, ()  # identities mean nothing in another process

    def findings(
        self, modules: Modules, examine: Callable[[Owner, dict[str, object]], Iterable[_Finding]]
    ) -> list[_Finding]:
        found = []
        for name, module in modules:
            examined = self._examined.get(name)
            if examined is None or not examined.still_is(module):
                examined = _Examined(name, module)
                for owner, names in examined.namespaces.items():
                    examined.findings += examine(owner, dict(names))
                self._examined[name] = examined
            found += examined.findings
        return found
