"""Inductor's tables of lowerings, fallbacks, decompositions and patterns, as changes from a new process's."""

from __future__ import annotations

import dataclasses
import functools
import sys
from collections.abc import Hashable, Iterable, Iterator
from typing import NamedTuple

from torch._inductor import (
    compile_fx,  # noqa: F401  # its imports register patterns, which would otherwise seem to have been removed
    decomposition,
    lowering,
)
from torch._inductor.codegen import common
from torch._inductor.fx_passes import post_grad
from torch._inductor.pattern_matcher import PatternEntry, PatternMatcherPass
from torch._ops import OpOverload, OpOverloadPacket

from ipy_inductor.worker import link

from . import Uncarried, functions
from .fingerprints import fingerprint, is_foreign

_Name = tuple[str, str]
_TABLES: tuple[_Name, ...] = (
    *((lowering.__name__, name) for name in ("lowerings", "user_lowerings", "_maybe_layout_constraints")),
    *((lowering.__name__, name) for name in ("fallbacks", "needs_realized_inputs", "FALLBACK_ALLOW_LIST")),
    (decomposition.__name__, "decompositions"),
    (post_grad.__name__, "noop_registry"),
    *((common.__name__, name) for name in ("device_codegens", "custom_backend_passes")),
)
# Passes over the graph in the worker. Those before them run in the kernel.
_PATTERN_MODULES = tuple(f"torch._inductor.fx_passes.{name}" for name in ("post_grad", "b2b_gemm"))

_Patterns = dict[Hashable, list[PatternEntry]]


class _Place(NamedTuple):
    """Where a pattern pass is kept: a global, or a member of one."""

    module: str
    name: str
    member: Hashable


@dataclasses.dataclass
class Baseline:
    entries: dict[_Name, dict[str, str]]  # fingerprints of keys and values
    pattern_counts: dict[_Place, int]


@dataclasses.dataclass
class Tables:
    """A shallow copy, since a `with` block may undo a change before the graph is sent."""

    entries: dict[_Name, dict[Hashable, object]]
    patterns: dict[_Place, _Patterns]

    @classmethod
    def take(cls) -> Tables:
        # Every compile does this first. It leaves alone the backends that are registered already.
        common.init_backend_registration()
        entries = {}
        for module, name in _TABLES:
            table = getattr(sys.modules[module], name, {})
            entries[module, name] = table.copy() if isinstance(table, dict) else dict.fromkeys(table)
        patterns = {place: {key: [*found] for key, found in one.patterns.items()} for place, one in _passes()}
        return cls(entries, patterns)

    def foreign(self) -> list[object]:
        """The entries and patterns with code that is not torch's."""
        values = (value for table in self.entries.values() for value in table.values())
        patterns = (entry for one in self.patterns.values() for entries in one.values() for entry in entries)
        return [*filter(is_foreign_cached, filter(callable, values)), *filter(_is_added, patterns)]

    def baseline(self) -> Baseline:
        tables = {
            name: dict(_prints.of(*item) for item in table.items()) for name, table in self.entries.items()
        }
        return Baseline(tables, {place: _count_own(patterns) for place, patterns in self.patterns.items()})

    def differences_from(self, baseline: Baseline) -> Differences:
        differences = Differences([], [], [])
        for name, table in self.entries.items():
            untouched = dict(baseline.entries[name])
            for key, value in table.items():
                key_print, value_print = _prints.of(key, value)
                if untouched.pop(key_print, None) != value_print:
                    differences.assigned.append((name, key, value))
            differences.removed += [(name, key_print) for key_print in untouched]
        for place, patterns in self.patterns.items():
            if _count_own(patterns) < baseline.pattern_counts.get(place, 0):
                raise Uncarried(f"patterns were removed from {place.module}.{place.name}")
            for key, entries in patterns.items():
                differences.patterns += [
                    (place, key, *pair) for pair in enumerate(entries) if _is_added(pair[1])
                ]
        return differences


@dataclasses.dataclass
class Differences:
    assigned: list[tuple[_Name, Hashable, object]]
    removed: list[tuple[_Name, str]]
    patterns: list[tuple[_Place, Hashable, int, PatternEntry]]

    def operators(self) -> list[Hashable]:
        return [key for _, key, _ in self.assigned if isinstance(key, (OpOverload, OpOverloadPacket))]

    def apply(self) -> None:
        if not (self.assigned or self.removed or self.patterns):
            return
        link.retire()
        for name, key_print in self.removed:
            table = functions.global_named(*name)
            for key in [key for key in table if fingerprint(key) == key_print]:
                table.pop(key) if isinstance(table, dict) else table.discard(key)
        for name, key, value in self.assigned:
            table = functions.global_named(*name)
            table.update({key: value})
        decomposition.fast_random_decomps.cache_clear()
        passes = dict(_passes())
        for place, key, position, entry in self.patterns:
            passes[place].patterns[key].insert(position, entry)


def is_carried(table: object) -> bool:
    return any(table is getattr(sys.modules[module], name, _TABLES) for module, name in _TABLES)


def _passes() -> Iterator[tuple[_Place, PatternMatcherPass]]:
    for module in filter(None, map(sys.modules.get, _PATTERN_MODULES)):
        for name, value in vars(module).items():
            for key, member in () if name.startswith("__") else _members(value):
                if type(member) is PatternMatcherPass:
                    yield _Place(module.__name__, name, key), member


def _members(value: object) -> Iterable[tuple[Hashable, object]]:
    if type(value) is dict:
        return value.items()
    return enumerate(value) if type(value) is list else [(None, value)]


class _Fingerprints:
    """Remembered, since the tables have thousands of entries."""

    def __init__(self) -> None:
        self._by_ids: dict[tuple[int, int], tuple[str, str]] = {}
        self._kept: list[object] = []  # so that the ids are not reused

    def of(self, key: Hashable, value: object) -> tuple[str, str]:
        ids = (id(key), id(value))
        if ids not in self._by_ids:
            self._kept += (key, value)
            self._by_ids[ids] = (fingerprint(key), fingerprint(value))
        return self._by_ids[ids]


_prints = _Fingerprints()


def _is_added(entry: PatternEntry) -> bool:
    return any(
        is_foreign_cached(getattr(entry, name, None)) for name in ("handler", "extra_check", "normalize_args")
    )


is_foreign_cached = functools.lru_cache(maxsize=8192)(is_foreign)


def _count_own(patterns: _Patterns) -> int:
    return sum(not _is_added(entry) for entries in patterns.values() for entry in entries)
