"""All of the kernel's state that bears on a compile, taken at one moment and put in place in a worker."""

from __future__ import annotations

import contextlib
import dataclasses
import functools
from collections.abc import Iterator

import torch
from torch._inductor import virtualized
from torch._inductor.choices import InductorChoices

from ipy_inductor.worker import link

from . import Uncarried, config, registries
from .pickling import Packer, Unpacker
from .process import ProcessState
from .sameness import compiler_data, rebinding, tripwires


@dataclasses.dataclass
class Baseline:
    """What a worker has before any job. The kernel sends only what differs from it."""

    operators: frozenset[str]
    tables: registries.Baseline
    code: rebinding.Baseline
    data: compiler_data.Baseline
    patches: tripwires.Baseline

    @classmethod
    @functools.cache
    def of_this_process(cls) -> Baseline:
        tables = registries.Tables.take().baseline()  # first, since it imports the backends
        operators = frozenset(torch._C._dispatch_get_all_op_names())
        return cls(operators, tables, rebinding.Baseline(), compiler_data.Baseline(), tripwires.Baseline())


@dataclasses.dataclass
class State:
    process: ProcessState
    config: config.Config
    tables: registries.Tables | None
    choices: InductorChoices | None = None

    @classmethod
    def take(cls) -> State:
        # Reading `V.choices` itself would create the default, and so fix it for later compiles.
        choices = getattr(virtualized.threadlocal, virtualized._choices._key, None)
        is_default = type(choices) is InductorChoices and not any(map(callable, vars(choices).values()))
        return cls(
            ProcessState.take(), config.take(), registries.Tables.take(), None if is_default else choices
        )

    def for_running(self) -> State:
        """Enough to load and run generated code, and nothing of the user's."""
        plain = {key: value for key, value in self.config.items() if config.is_plain(value)}
        return State(self.process, plain, None)

    def changed_settings(self) -> dict[str, str]:
        """The settings that differ from torch's defaults, as source text."""
        return config.changed(self.config)

    def is_customised(self) -> bool:
        """Whether code of the user's takes part in compiling."""
        hooks = [
            value for (_, key), value in self.config.items() if "custom" in key and not config.is_plain(value)
        ]
        return bool(hooks) or self.choices is not None or bool(self.tables and self.tables.foreign())

    def pack(self, packer: Packer, baseline: Baseline) -> None:
        differences = None
        if self.tables:
            if name := baseline.code.find_rebound():
                raise Uncarried(f"{name} was replaced in the kernel, and a worker would run the original")
            differences = self.tables.differences_from(baseline.tables)
        plain = {key: value for key, value in self.config.items() if config.is_plain(value)}
        packer.add((self.process, plain), "the process's state")
        packer.add(len(self.config) - len(plain), "a number")
        for key, value in self.config.items():
            if key not in plain:
                packer.add({key: value}, ".".join(key), watch=True)
        # Compiling a custom operator in the kernel leaves its fallback in the tables for good. Sent ahead and
        # unwatched, its fake function does not count as a pass of every later graph.
        packer.add(differences.operators() if differences else [], "a custom operator")
        packer.add(differences, "a lowering, decomposition or pattern", watch=True)
        packer.add(self.choices, "V.choices", watch=True)
        packer.add(packer.has_user_code, "a flag")


@contextlib.contextmanager
def applied(unpacker: Unpacker) -> Iterator[None]:
    """In the worker: load what `State.pack` added, and put it in place."""
    process, settings = unpacker.load()
    # First, since the rest is imported along its `sys.path`.
    with process.applied():
        for _ in range(unpacker.load()):
            settings.update(unpacker.load())
        unpacker.load()  # the operators that the differences name
        if differences := unpacker.load():
            differences.apply()
        choices = unpacker.load()
        if unpacker.load():
            link.retire()
        vars(virtualized.threadlocal).pop(virtualized._choices._key, None)
        with config.applied(settings), contextlib.ExitStack() as stack:
            if choices is not None:
                stack.enter_context(virtualized.V.set_choices_handler(choices))
            yield
