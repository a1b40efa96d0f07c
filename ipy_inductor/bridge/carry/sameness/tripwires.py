"""Monkeypatches outside the compiler: of the rest of torch, of what torch builds on, of Python's library.

Most act only on tracing or on eager code, and must not cost a graph its worker. So the worker sets a
tripwire on each original, and only a compile that reaches one is left to the kernel.
"""

from __future__ import annotations

import contextlib
import functools
import sys
import types
from collections.abc import Callable, Iterator
from typing import NamedTuple

from ipy_inductor.bridge import patching

from .. import functions
from ..fingerprints import is_foreign
from . import rebinding
from .namespaces import Modules, Owner, Scan

_NEVER_CODE = {bool, int, float, str, bytes, tuple, list, dict, set, frozenset, type(None), types.ModuleType}
_NOT_SCANNED = (*rebinding.COMPILER, "ipy_inductor", "__main__", "__mp_main__")
_ABSENT = object()


class Patched(NamedTuple):
    owner: Owner
    name: str


class Baseline:
    def __init__(self) -> None:
        self._modules = frozenset(sys.modules)
        self._scan: Scan[Patched] = Scan()
        # What looks like a patch in a new process is none.
        self._ordinary = frozenset(self._scan.findings(self._scanned(), self._foreign))
        self.latest: list[Patched] = []  # what `find_patched` last gave

    def find_patched(self) -> list[Patched]:
        self.latest = [
            one for one in self._scan.findings(self._scanned(), self._foreign) if one not in self._ordinary
        ]
        return self.latest

    def _scanned(self) -> Modules:
        """What a worker starts with, and whatever else of torch a compile may import."""
        return [
            (name, module)
            for name, module in functions.loaded_modules(("",))
            if (name in self._modules or name.startswith("torch.")) and not name.startswith(_NOT_SCANNED)
            # Its streams and its last exception are the shell's, and to remember them would keep tensors alive.
            if name != "sys"
        ]

    def _foreign(self, owner: Owner, names: dict[str, object]) -> Iterator[Patched]:
        # IPython, debuggers and test runners all patch Python's library, to no effect on generated code.
        libraries = owner.module in self._modules and owner.module.partition(".")[0] == "torch"
        for name, value in names.items():
            if type(value) not in _NEVER_CODE and is_foreign(
                patching.original(value), 2, libraries=libraries
            ):
                yield Patched(owner, name)


@contextlib.contextmanager
def set_on(patched: list[Patched], stop: Callable[[str], None]) -> Iterator[None]:
    """In the worker. `stop` is called with the reason, in place of any of the originals."""
    with contextlib.ExitStack() as stack:
        for owner, name in patched:
            reason = f"{owner.dotted(name)} was replaced in the kernel, and a worker would run the original"
            with contextlib.suppress(ImportError, AttributeError):  # no compile can reach what is not there
                _set(stack, owner.find(), name, functools.partial(stop, reason))
        yield


def _set(stack: contextlib.ExitStack, owner: object, name: str, stop: Callable[[], None]) -> None:
    original = vars(owner).get(name, _ABSENT)
    if isinstance(owner, type):
        _replace(stack, owner, name, _OnAccess(stop))
    elif isinstance(original, type):  # it may be tested against, or subclassed, without harm
        try:
            _replace(
                stack, original, "__new__" if "__new__" in vars(original) else "__init__", _OnAccess(stop)
            )
        except TypeError:  # a native class
            stop()
    elif callable(original):
        live = [True]

        @functools.wraps(original)
        def on_call(*args: object, **kwargs: object) -> object:
            if live:  # a module that was imported meanwhile still holds it in later jobs
                stop()
            return original(*args, **kwargs)

        stack.callback(live.clear)
        _replace(stack, owner, name, on_call)
    elif original is not _ABSENT and getattr(owner, "__name__", "").startswith("torch"):
        stop()


def _replace(stack: contextlib.ExitStack, owner: object, name: str, tripwire: object) -> None:
    original = vars(owner).get(name, _ABSENT)
    setattr(owner, name, tripwire)
    stack.callback(lambda: delattr(owner, name) if original is _ABSENT else setattr(owner, name, original))


class _OnAccess:
    def __init__(self, stop: Callable[[], None]) -> None:
        self._stop = stop

    def __get__(self, instance: object, owner: type | None = None) -> None:
        self._stop()
