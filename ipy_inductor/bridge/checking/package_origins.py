"""The model and the exported program that a package was made from. Only `--check` keeps them alive."""

from __future__ import annotations

import contextlib
import dataclasses
import itertools
import weakref
from collections.abc import Hashable, Iterator
from typing import TYPE_CHECKING, Any

from ipy_inductor.bridge import package_files

if TYPE_CHECKING:
    import torch
    from torch.export import ExportedProgram

    from ipy_inductor.bridge.recording.graph import RecordedGraph

_MAX_FILES = 64


@dataclasses.dataclass
class PackageOrigin:
    model: weakref.ref[torch.nn.Module] | None
    modes: Hashable  # of the model, when it was exported
    program: weakref.ref[ExportedProgram] | None = None
    weights: dict[int, int] = dataclasses.field(default_factory=dict)  # their versions when it was packaged
    graph: weakref.ref[RecordedGraph] | None = None

    def references(self) -> list[Any]:
        """Those that are still as they were: the model first, then its program."""
        model, program = (one() if one else None for one in (self.model, self.program))
        found: list[Any] = []
        if model is not None and _modes(model) == self.modes and self._has(_versions(model)):
            found.append(model)
        if program is not None and self._has(_versions(program)):
            found.append(program)
        return found

    def _has(self, versions: dict[int, int]) -> bool:
        return versions.items() <= self.weights.items()


_of_objects: weakref.WeakKeyDictionary[Any, PackageOrigin] = weakref.WeakKeyDictionary()
_of_files: dict[bytes, PackageOrigin] = {}
_called: weakref.WeakSet[Any] = weakref.WeakSet()
_holders: list[list[Any]] = []


@contextlib.contextmanager
def kept_alive() -> Iterator[None]:
    """What is exported in the block, for as long as it lasts: `export(Model(), ...)` leaves no variable."""
    _holders.append([])
    try:
        yield
    finally:
        _holders.pop()


def note_export(program: ExportedProgram, model: torch.nn.Module) -> None:
    _of_objects[program] = PackageOrigin(weakref.ref(model), _modes(model))
    _keep(model)


def note_decomposed(program: ExportedProgram, earlier: ExportedProgram) -> None:
    if earlier in _of_objects:
        _of_objects[program] = _of_objects[earlier]


def note_package(file: Any, program: ExportedProgram, graph: RecordedGraph | None) -> None:
    origin = _of_objects.get(program) or PackageOrigin(None, None)
    model = origin.model() if origin.model else None
    weights = {**(_versions(model) if model is not None else {}), **_versions(program)}
    _of_files[package_files.fingerprint(file)] = dataclasses.replace(
        origin, program=weakref.ref(program), weights=weights, graph=weakref.ref(graph) if graph else None
    )
    if len(_of_files) > _MAX_FILES:
        del _of_files[next(iter(_of_files))]
    _keep(program)


def note_loaded(package: Any, file: Any) -> None:
    if _of_files and (origin := _of_files.get(package_files.fingerprint(file))):
        _of_objects[package] = origin


def note_other_weights(package: Any) -> None:
    if package in _of_objects:
        _of_objects[package] = PackageOrigin(None, None, graph=_of_objects[package].graph)


def note_call(package: Any) -> None:
    _called.add(package)


def is_first_call(package: Any) -> bool:
    return package not in _called


def of(package: Any) -> PackageOrigin | None:
    return _of_objects.get(package)


def _keep(value: Any) -> None:
    for holder in _holders[-1:]:
        holder.append(value)


def _modes(model: torch.nn.Module) -> Hashable:
    return tuple(one.training for one in model.modules())


def _versions(owner: torch.nn.Module | ExportedProgram) -> dict[int, int]:
    tensors = itertools.chain(owner.parameters(), owner.buffers())
    return {one.untyped_storage()._cdata: 0 if one.is_inference() else one._version for one in tensors}
