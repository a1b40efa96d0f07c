"""What a pass can reach that does not go with it by value: the state of libraries, and of the process."""

from __future__ import annotations

import builtins
import contextlib
import dataclasses
import dis
import functools
import importlib.util
import io
import sys
import types
from collections.abc import Container, Iterable, Iterator, Mapping
from typing import NamedTuple

import torch

from ipy_inductor import user_code

from .. import config, functions
from ..fingerprints import describe, parts_of
from .namespaces import Binding, Owner

_MAX_FUNCTIONS = 3000
# What stands for the process itself. The rest of torch's and Python's libraries has no state, or it is carried.
_OF_THE_PROCESS = {
    "__main__", "asyncio", "atexit", "contextvars", "decimal", "gc", "locale", "pdb", "tempfile.gettempdir",
    "builtins.breakpoint", "builtins.globals", "builtins.input", "ctypes.cast", "ctypes.memmove",
    "inspect.currentframe", "inspect.stack", "importlib.import_module", "builtins.__import__", "signal.signal",
    "sys._getframe", "sys.argv", "sys.modules", "sys.stdin", "threading.Thread", "threading.Timer",
    "torch._inductor.metrics",
}  # fmt: skip
# Pickle makes something else of these: a file becomes text, a view a copy.
_NOT_COPIED: tuple[type, ...] = (
    io.TextIOWrapper,
    memoryview,
    type({}.keys()),
    type({}.values()),
    type({}.items()),
)


class Expected(NamedTuple):
    owner: Owner
    name: str
    description: str | None  # None: it need only be there


@dataclasses.dataclass
class Reach:
    assigned: list[Binding] = dataclasses.field(default_factory=list)  # the worker takes these on
    defaults: list[Binding] = dataclasses.field(default_factory=list)  # these, if it lacks the name
    expected: list[Expected] = dataclasses.field(default_factory=list)  # and must have these already
    mentioned: dict[Owner, set[str]] = dataclasses.field(default_factory=dict)  # and so may be rebound
    modules: list[types.ModuleType] = dataclasses.field(
        default_factory=list
    )  # the user's, imported on the way
    has_foreign_code: bool = False
    doubt: str | None = None


class _Mentions(NamedTuple):
    names: frozenset[str]  # of globals and attributes, and strings that could be such
    globals: frozenset[str]
    imports: frozenset[tuple[str, int]]  # with the level of a relative import


class Walk:
    """From the objects that were pickled for a pass, through all the code that they can call."""

    def __init__(self, sent: Container[int]) -> None:
        """`sent` has the ids of the objects that go by value."""
        self.reach = Reach()
        self._sent = sent
        self._visited: dict[int, object] = {}
        self._bound: set[tuple[Owner, str]] = set()
        self._names: set[str] = set()
        self._pending: list[object] = []
        self._functions = 0

    def follow(self, pickled: Iterable[object]) -> None:
        pickled = list(pickled)
        for value in pickled:
            self._doubt_copy(value)
        self._pending += [value for value in pickled if _is_code(value)]
        self._drain()
        # A module that an object holds can meet any of the names.
        for value in pickled:
            if isinstance(value, types.ModuleType) and _is_library(value.__name__):
                self._attributes(value, frozenset(self._names), set())
            elif "grad" in self._names and _has_gradient(value):
                self._doubt("a pass may read a tensor's gradient, which stays in the kernel")
        self._drain()

    def _drain(self) -> None:
        while self._pending and self._functions <= _MAX_FUNCTIONS:
            value = self._pending.pop()
            if id(value) not in self._visited:
                self._visited[id(value)] = value
                try:
                    self._visit(value)
                except Exception as error:  # looking at another package's objects runs its code
                    self._doubt(f"an object that a pass can reach cannot be examined ({error!r:.200})")

    def _doubt(self, reason: str) -> None:
        self.reach.doubt = self.reach.doubt or reason

    def _doubt_copy(self, value: object) -> None:
        kind = type(value)
        chooses_state = getattr(getattr(kind, "__getstate__", None), "__code__", None)
        is_iterator = hasattr(kind, "__next__") and not issubclass(kind, io.IOBase)
        if (
            (issubclass(kind, _NOT_COPIED) and value is not sys.stdout and value is not sys.stderr)
            or is_iterator
            or (chooses_state and user_code.is_user(chooses_state.co_filename))
        ):
            self._doubt(
                f"a pass holds an object of type {kind.__name__}, of which a copy would not act the same"
            )

    def _visit(self, value: object) -> None:
        kind = type(value)
        if kind is types.FunctionType:
            self._function(value)  # type: ignore[arg-type]
        elif isinstance(value, type):
            self._class(value)
        elif isinstance(value, types.BuiltinFunctionType):
            home = value.__self__ if isinstance(value.__self__, types.ModuleType) else None
            self._check_name(home.__name__ if home else str(value.__module__), value.__name__)
        elif isinstance(value, Mapping) and kind.__module__ in ("builtins", "collections"):
            self._pending += [*value, *value.values()]
        elif isinstance(value, (list, tuple, set, frozenset)):
            self._pending += value
        elif not isinstance(value, types.ModuleType):
            self._pending += [kind, *parts_of(value)]
            if kind is functools._lru_cache_wrapper and functions.is_users(value.__wrapped__):  # type: ignore[attr-defined]
                self._doubt("a pass calls a function whose cached results are in the kernel")
            if _is_library(kind.__module__):
                self._pending += getattr(value, "__dict__", {}).values()

    def _class(self, kind: type) -> None:
        self._check_name(kind.__module__, kind.__name__)
        if _is_library(kind.__module__):
            self.reach.has_foreign_code = True
            self._pending += kind.__bases__
            for name, value in list(vars(kind).items()):
                if functions.found_by_name(kind) and "." not in kind.__qualname__ and _is_state(name, value):
                    self._bind(Owner(kind.__module__, kind.__name__), name, value)
                elif _is_code(value):
                    self._pending.append(value)

    def _function(self, function: types.FunctionType) -> None:
        module = functions.defining_module(function)
        is_users = functions.is_users(function)
        if not (is_users or user_code.is_foreign(function.__code__.co_filename)):
            self._check_name(str(function.__module__), function.__name__)
            self._pending += parts_of(function)  # what one of torch's decorators has wrapped
            return
        self.reach.has_foreign_code = True
        self._functions += 1
        if self._functions > _MAX_FUNCTIONS:
            self._doubt("a pass can reach more of other packages' code than can be followed")
        mentions = _mentions(function.__code__)
        self._names |= mentions.names
        used = {name: function.__globals__[name] for name in mentions.globals if name in function.__globals__}
        held = [
            *_cell_contents(function),
            *(function.__defaults__ or ()),
            *(function.__kwdefaults__ or {}).values(),
        ]
        if module and not is_users:
            self.reach.mentioned.setdefault(Owner(module.__name__), set()).update(mentions.globals)
            for name, value in used.items():
                self._bind(Owner(module.__name__), name, value)
            self._pending += held
        seen: set[int] = set()
        self._attributes(builtins, mentions.globals - used.keys(), seen)
        for value in (*used.values(), *held, *self._imported(function, mentions)):
            self._attributes(value, mentions.names, seen)

    def _imported(self, function: types.FunctionType, mentions: _Mentions) -> Iterator[types.ModuleType]:
        for written, level in mentions.imports:
            name = written
            with contextlib.suppress(ImportError, ValueError):
                name = importlib.util.resolve_name(
                    "." * level + written, function.__globals__.get("__package__")
                )
                self._check_name(name, "")
                top = name.partition(".")[0]
                spec = None if name in sys.modules else importlib.util.find_spec(top)
                if spec and user_code.is_foreign(spec.origin or ""):
                    self._doubt(f"a pass imports {name}, which the kernel has not loaded")
            parents = (name.rsplit(".", count)[0] for count in range(name.count(".") + 1))
            children = (f"{name}.{child}" for child in mentions.names)
            for module in filter(None, map(sys.modules.get, (*parents, *children))):
                if functions.is_users(module) and module.__name__ != "__main__":
                    self.reach.modules += [] if module in self.reach.modules else [module]
                yield module

    def _attributes(self, holder: object, names: frozenset[str], seen: set[int]) -> None:
        """What code with these names can take from a module or a class, and from those in it."""
        if isinstance(holder, type) and functions.found_by_name(holder) and "." not in holder.__qualname__:
            owner = Owner(holder.__module__, holder.__name__)
        elif type(holder) is types.ModuleType and sys.modules.get(holder.__name__) is holder:
            owner = Owner(holder.__name__)
        else:
            return
        if id(holder) in seen:
            return
        seen.add(id(holder))
        values = dict(vars(holder))
        is_library = _is_library(owner.module)
        if owner == Owner("__main__"):
            self._check_name("__main__", "")
        elif not functions.is_users(holder):
            for name in (*names & values.keys(), ""):
                self._check_name(owner.module, owner.attribute or name)
            # A library's settings can also be read by a name that is computed.
            settings = {name for name, value in values.items() if is_library and _is_setting(name, value)}
            counted = settings | {name for name in names if is_library or not name.startswith("_")}
            self.reach.mentioned.setdefault(owner, set()).update(counted)
            for name in counted & values.keys():
                self._bind(owner, name, values[name])
        for name in names & values.keys():
            self._attributes(values[name], names, seen)

    def _bind(self, owner: Owner, name: str, value: object) -> None:
        if (owner, name) in self._bound or name.startswith("__"):
            return
        self._bound.add((owner, name))
        self.reach.mentioned.setdefault(owner, set()).add(name)
        binding, is_plain = Binding(owner, name, value), config.is_plain(value)
        if isinstance(value, types.ModuleType):
            if _is_library(owner.module) and functions.is_users(value):
                self._doubt(f"a pass reaches your module {value.__name__} through {owner.module}")
        elif not _is_library(owner.module):
            if type(value) in (bool, int, float, str, type(None)):
                self.reach.assigned.append(binding)
            elif is_plain and type(value) in (
                list,
                dict,
                set,
                tuple,
            ):  # their own are held in other places too
                self.reach.defaults.append(binding)
            else:
                self.reach.expected.append(Expected(owner, name, None))
        elif is_plain or id(value) in self._sent:
            self.reach.assigned.append(binding)
        else:
            self.reach.expected.append(Expected(owner, name, describe(value, objects=True)))
            self._pending.append(value)

    def _check_name(self, module: str, name: str) -> None:
        found = _OF_THE_PROCESS & {module, module.partition(".")[0], f"{module}.{name}"}
        if found and not (module == "__main__" and name):  # the cells' own functions and classes go by value
            self._doubt(f"a pass uses {found.pop()}, which is not the same in another process")
        file = str(getattr(sys.modules.get(module), "__file__", None))
        if file.endswith((".so", ".pyd")) and user_code.is_foreign(file):
            self._doubt(f"a pass calls native code of {module}, whose state cannot be seen")


def _is_library(module: str) -> bool:
    """Neither torch's nor Python's own, and not the user's either, which goes by value."""
    found = sys.modules.get(module)
    file = getattr(found, "__dict__", {}).get("__file__")
    return bool(
        found and isinstance(file, str) and user_code.is_foreign(file) and not functions.is_users(found)
    )


def _has_gradient(value: object) -> bool:
    return isinstance(value, torch.Tensor) and value.is_leaf and value.grad is not None


def _is_code(value: object) -> bool:
    return callable(value) or isinstance(value, (property, classmethod, staticmethod))


def _is_setting(name: str, value: object) -> bool:
    return not name.startswith("_") and config.is_plain(value)


def _is_state(name: str, value: object) -> bool:
    """Of a class's attributes: not those that Python keeps for itself."""
    return not (name.startswith(("__", "_abc_")) or isinstance(value, types.MemberDescriptorType))


def _cell_contents(function: types.FunctionType) -> Iterator[object]:
    for cell in function.__closure__ or ():
        with contextlib.suppress(ValueError):
            yield cell.cell_contents


@functools.lru_cache(maxsize=4096)
def _mentions(code: types.CodeType) -> _Mentions:
    names = {*code.co_names, *(one for one in code.co_consts if isinstance(one, str) and one.isidentifier())}
    global_names, imports = set(), set()
    steps = [step for step in dis.get_instructions(code) if step.opname != "EXTENDED_ARG"]
    for index, step in enumerate(steps):
        if step.opname in ("LOAD_GLOBAL", "LOAD_NAME", "STORE_GLOBAL", "DELETE_GLOBAL"):
            global_names.add(step.argval)
        elif step.opname == "IMPORT_NAME":
            imports.add((step.argval, steps[index - 2].argval))
    for inner in (_mentions(one) for one in code.co_consts if isinstance(one, types.CodeType)):
        names |= inner.names
        global_names |= inner.globals
        imports |= inner.imports
    return _Mentions(frozenset(names), frozenset(global_names), frozenset(imports))
