"""What a worker needs, beyond a State, to compile as the kernel would; and what it sends back of its effects.

A doubt does not keep a graph from the worker. The worker goes ahead, so that a crash or a hang still costs
only that worker, and then its result is dropped and the kernel compiles.
"""

from __future__ import annotations

import contextlib
import dataclasses
import os
import sys
import traceback
import types
from collections.abc import Iterator, Sequence

from ipy_inductor import user_code
from ipy_inductor.worker import link, streams

from .. import Uncarried, addresses, config
from ..fingerprints import describe
from ..pickling import Packer
from ..state import Baseline
from . import tripwires
from .mutations import Mutation, MutationWatch
from .namespaces import Binding, Owner
from .reach import Reach, Walk
from .surroundings import Surroundings, SurroundingsWatch

_PASS = "something that a pass uses"
_ABSENT = object()
# Python's audit events for acts that outlast the process. `open` is one if it is for writing.
_OUTSIDE_EFFECTS = {
    "os.mkdir", "os.remove", "os.rename", "os.rmdir", "os.system", "os.truncate", "os.posix_spawn",
    "socket.connect", "socket.sendto", "sqlite3.connect", "subprocess.Popen",
}  # fmt: skip


@dataclasses.dataclass
class Conditions:
    patched: list[tripwires.Patched]
    compiler_data: list[Binding]
    reach: Reach
    surroundings: Surroundings | None

    @classmethod
    def take(cls, packer: Packer, baseline: Baseline) -> Conditions:
        """In the kernel, once `packer` has the State. Sends ahead what must be watched."""
        compiler_data = baseline.data.changed()
        for binding in compiler_data:
            packer.add(binding.value, binding.owner.dotted(binding.name), watch=True)
        walk, followed = Walk(packer.originals), 0
        reach = walk.reach
        while new := list(packer.watched.values())[followed:]:
            followed += len(new)
            walk.follow(new)
            for value in (*reach.modules, *(binding.value for binding in (*reach.assigned, *reach.defaults))):
                if id(value) not in packer.watched:
                    packer.add(value, _PASS, watch=True)
        if reach.has_foreign_code:
            _refuse_addresses(list(packer.watched.values()), uses_ctypes=Owner("ctypes") in reach.mentioned)
        surroundings = Surroundings.take() if reach.has_foreign_code else None
        # Looking takes some tens of milliseconds, so it can wait for `is_outdated` unless a pass would run twice.
        patched = baseline.patches.find_patched() if reach.has_foreign_code else baseline.patches.latest
        return cls(patched, compiler_data, reach, surroundings)

    def is_outdated(self, baseline: Baseline) -> bool:
        return not self.reach.has_foreign_code and baseline.patches.find_patched() != self.patched


def _refuse_addresses(values: list[object], *, uses_ctypes: bool) -> None:
    """A worker that followed one would crash where the kernel does not."""
    # Some builds of Python have their heap so low that an ordinary size could be taken for an address in it.
    lowest = 1 << (20 if uses_ctypes else 32)
    numbers = [value for value in values if type(value) is int and value >= lowest]
    regions = addresses.regions() if numbers else []
    if any(addresses.find(regions, number) for number in numbers):
        raise Uncarried("a pass holds an address in the kernel's memory")


@dataclasses.dataclass
class Effects:
    mutations: list[Mutation] = dataclasses.field(default_factory=list)
    bindings: list[Binding] = dataclasses.field(default_factory=list)
    surroundings: Surroundings | None = None

    def apply(self, originals: Sequence[object]) -> None:
        """In the kernel."""
        for mutation in self.mutations:
            mutation.apply(originals)
        for binding in self.bindings:
            binding.assign()
        if self.surroundings:
            self.surroundings.apply()


class _Stop(BaseException):
    """Ends a compile whose result is of no use. Not an Exception, which torch or a pass would catch."""


class Watch:
    """In the worker: takes on the conditions, and watches one compile."""

    def __init__(self, conditions: Conditions, originals: Sequence[object]) -> None:
        self._conditions, self._reach = conditions, conditions.reach
        self._doubt = self._reach.doubt
        self._is_compiling = self._acted_outside = False
        self._temporary: list[str] = []
        self._take_on()
        if self._doubt:
            streams.keep_from_cell()
        self._objects = MutationWatch(originals, with_tensors=self._reach.has_foreign_code)
        self._mentioned = self._mentioned_values()
        self._surroundings = SurroundingsWatch() if conditions.surroundings else None
        self._compiler = _compilers_state() if conditions.surroundings else None

    @contextlib.contextmanager
    def compiling(self) -> Iterator[None]:
        self._is_compiling = True
        try:
            with tripwires.set_on(self._conditions.patched, self._stop):
                yield
        finally:
            self._is_compiling = False

    def effects(self) -> Effects:
        """Raises Uncarried, with the doubt, if the kernel must compile the graph itself."""
        try:
            if self._doubt:
                raise Uncarried(self._doubt)
            if any(map(os.path.exists, self._temporary)):
                raise Uncarried("a pass made a temporary file, which would be removed with the worker")
            if name := self._unexpected():
                raise Uncarried(f"a pass changed {name}, which cannot be brought back from a worker")
            if self._compiler and self._compiler != _compilers_state():
                raise Uncarried("a pass changed Inductor itself, which cannot be brought back from a worker")
            surroundings = self._surroundings.changes() if self._surroundings else None
            return Effects(self._objects.mutations(), list(self._rebound()), surroundings)
        except Uncarried as doubt:
            again = "; what it wrote or sent from there happens again" if self._acted_outside else ""
            raise Uncarried(f"{doubt}{again}") from None

    def _take_on(self) -> None:
        conditions, reach = self._conditions, self._reach
        if conditions.compiler_data or reach.has_foreign_code:
            link.retire()
        sys.modules.update({module.__name__: module for module in reach.modules})
        try:
            missing = [one for one in reach.defaults if not hasattr(one.owner.find(), one.name)]
            for binding in (*conditions.compiler_data, *reach.assigned, *missing):
                if vars(binding.owner.find()).get(binding.name, _ABSENT) is not binding.value:
                    _assign_if_possible(binding)
            if name := self._unexpected():
                self._doubt = self._doubt or f"a pass uses {name}, which is not the same in a worker"
        except (ImportError, AttributeError) as error:
            raise Uncarried(f"{_PASS} did not load in a worker: {type(error).__name__}: {error}") from error
        if conditions.surroundings:
            conditions.surroundings.apply()
            sys.addaudithook(self._audit)

    def _unexpected(self) -> str | None:
        for owner, name, description in self._reach.expected:
            holder = owner.find()
            value = vars(holder).get(name, _ABSENT)
            if not (
                hasattr(holder, name) if description is None else describe(value, objects=True) == description
            ):
                return owner.dotted(name)
        return None

    def _mentioned_values(self) -> list[Binding]:
        return [
            Binding(owner, name, vars(owner.find()).get(name, _ABSENT))
            for owner, names in self._reach.mentioned.items()
            for name in names
        ]

    def _rebound(self) -> Iterator[Binding]:
        for before, now in zip(self._mentioned, self._mentioned_values(), strict=True):
            # A package gets a new name with each import from it.
            if now.value is before.value or isinstance(now.value, types.ModuleType):
                continue
            if not (config.is_plain(now.value) or isinstance(now.value, (list, dict, set))):
                name = now.owner.dotted(now.name)
                raise Uncarried(f"a pass changed {name}, which cannot be brought back from a worker")
            yield now

    def _stop(self, reason: str) -> None:
        self._doubt = self._doubt or reason
        raise _Stop

    def _audit(self, event: str, arguments: tuple[object, ...]) -> None:
        writes = (
            event == "open" and isinstance(arguments[2], int) and arguments[2] & (os.O_WRONLY | os.O_RDWR)
        )
        if not (self._is_compiling and (writes or event in _OUTSIDE_EFFECTS) and _comes_from_a_pass()):
            return
        if (path := str(arguments[0])).startswith(link.folder() + os.sep):
            self._temporary.append(path)
        elif self._doubt:  # the kernel will do it, and once is enough
            raise _Stop
        else:
            self._acted_outside = True


def _assign_if_possible(binding: Binding) -> None:
    """Native classes and enumerations refuse, and so cannot have been changed in the kernel either."""
    with contextlib.suppress(TypeError, AttributeError):
        binding.assign()


def _compilers_state() -> tuple[str | None, list[str]]:
    baseline = Baseline.of_this_process()
    return baseline.code.find_rebound(), [describe(binding.value) for binding in baseline.data.changed()]


def _comes_from_a_pass() -> bool:
    """Not torch's, when a pass calls it, and not an import's."""
    for frame, _ in traceback.walk_stack(sys._getframe()):
        file = frame.f_code.co_filename
        if user_code.is_foreign(file):
            return True
        is_saving = file.endswith("serialization.py")
        if "importlib" in file or (user_code.is_torch(file) and not is_saving):
            return False
    return False
