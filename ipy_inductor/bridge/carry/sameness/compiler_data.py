"""Tables and plain values in the compiler's modules and classes that the kernel has changed."""

from __future__ import annotations

import copy
import re
from collections.abc import Iterator, Mapping

from torch._inductor.pattern_matcher import PatternMatcherPass
from torch.utils._ordered_set import OrderedSet

from .. import registries
from ..fingerprints import describe, is_foreign
from . import rebinding
from .namespaces import Binding, Modules, Owner, Scan, are_identical

_TABLES = (dict, list, set, OrderedSet)
_VALUES = (bool, int, float, str, tuple, frozenset, type(None))
# These hold what one process has counted, started or loaded.
_OF_THE_PROCESS = re.compile(
    r"torch\._inductor\.(runtime|metrics|debug|async_compile|compile_worker|autotune_process|cudagraph|"
    r"pattern_matcher)|.*(?i:cache)"
)


class Baseline:
    def __init__(self) -> None:
        self._scan: Scan[Binding] = Scan()
        # By a table's id: all that it held, and whether that differed.
        self._verdicts: dict[int, tuple[list[object], bool]] = {}
        self._descriptions: dict[tuple[Owner, str], str] = {}
        for owner, name, value in self._scan.findings(_modules(), _data):
            # What is private, or starts empty under an ordinary name, fills up as a process compiles.
            if not name.startswith("_") and (value or name.isupper() or isinstance(value, _VALUES)):
                self._descriptions[owner, name] = describe(value)
            if isinstance(value, _TABLES):
                self._verdicts[id(value)] = (_contents(value), False)

    def __getstate__(self) -> dict[str, object]:
        return {**vars(self), "_verdicts": {}}

    def changed(self) -> list[Binding]:
        """With copies of the tables: the tables themselves would arrive as the worker's own."""
        copies: dict[int, object] = {}
        return [
            binding._replace(value=copies.setdefault(id(binding.value), copy.copy(binding.value)))
            for binding in self._scan.findings(_modules(), _data)
            if self._differs(binding)
        ]

    def _differs(self, binding: Binding) -> bool:
        owner, name, value = binding
        expected = self._descriptions.get((owner, name))
        if not isinstance(value, _TABLES):
            return expected is not None and describe(value) != expected
        contents, known = _contents(value), self._verdicts.get(id(value))
        if known and are_identical(known[0], contents):
            return known[1]
        differs = describe(value) != expected if expected else any(is_foreign(item, 2) for item in contents)
        # Those are filled at first use, and carried pattern by pattern.
        differs = differs and not any(type(item) is PatternMatcherPass for item in contents)
        self._verdicts[id(value)] = (contents, differs)
        return differs


def _modules() -> Modules:
    return [
        (name, module) for name, module in rebinding.compilers_modules() if not _OF_THE_PROCESS.match(name)
    ]


def _data(owner: Owner, names: dict[str, object]) -> Iterator[Binding]:
    for name, value in names.items():
        is_data = issubclass(type(value), _TABLES) or (type(value) in _VALUES and not name.startswith("_"))
        if not is_data or name.startswith("__") or name in (*rebinding.HANDLED, "counters"):
            continue
        if not (_OF_THE_PROCESS.match(owner.dotted(name)) or registries.is_carried(value)):
            yield Binding(owner, name, value)


def _contents(table: dict[object, object] | list[object] | set[object]) -> list[object]:
    """The table, and what is in it and in the tables in it."""
    items = [*table, *table.values()] if isinstance(table, Mapping) else [*table]
    inner = [item for item in items if type(item) in _TABLES]
    for item in inner:
        items += [*item, *item.values()] if isinstance(item, Mapping) else item  # type: ignore[arg-type]
    return [table, *items]
