"""State of the whole process that only a pass would use or change: random numbers, variables, settings."""

from __future__ import annotations

import dataclasses
import os
import random
import sys
import warnings
from collections.abc import Callable, Hashable
from typing import Any

import torch

from ipy_inductor.bridge import variables

from .. import Uncarried, config, registries
from ..fingerprints import describe
from ..process import TorchModes
from .namespaces import Binding, Owner


def _accessors() -> dict[str, tuple[Callable[[], object], Callable[[Any], object]]]:
    printing = vars(torch._tensor_str.PRINT_OPTS)
    found = {
        "random": (random.getstate, random.setstate),
        "torch": (lambda: torch.get_rng_state().tolist(), _set_torchs_state),
        "torch's printing": (printing.copy, printing.update),
    }
    if numpy := sys.modules.get("numpy"):
        found["numpy"] = (numpy.random.get_state, numpy.random.set_state)
        found["numpy's printing"] = (
            numpy.get_printoptions,
            lambda options: numpy.set_printoptions(**options),
        )
    return found


def _set_torchs_state(state: list[int]) -> None:
    torch.set_rng_state(torch.tensor(state, dtype=torch.uint8, device="cpu"))


@dataclasses.dataclass
class Surroundings:
    """The kernel's, on the way out. On the way back, only what has changed."""

    states: dict[str, object] = dataclasses.field(default_factory=dict)
    variables: dict[str, str | None] = dataclasses.field(default_factory=dict)  # None: removed
    settings: list[Binding] = dataclasses.field(default_factory=list)

    @classmethod
    def take(cls) -> Surroundings:
        with torch.utils._python_dispatch._disable_current_modes():
            return cls({name: get() for name, (get, _) in _accessors().items()})

    def apply(self) -> None:
        with torch.utils._python_dispatch._disable_current_modes():
            for name, (_, set_state) in _accessors().items():
                if name in self.states:
                    set_state(self.states[name])
        for name, value in self.variables.items():
            os.environ.pop(name, None) if value is None else os.environ.update({name: value})
        for setting in self.settings:
            setting.assign()


class SurroundingsWatch:
    """In the worker."""

    def __init__(self) -> None:
        self._states = {name: describe(state) for name, state in Surroundings.take().states.items()}
        self._variables, self._config, self._fixed = variables.job_variables(), config.take(), _fixed()
        self._namespaces = _operator_namespaces()

    def changes(self) -> Surroundings:
        """Raises Uncarried for what cannot be brought back."""
        for what, value in _fixed().items():
            if value != self._fixed[what]:
                raise Uncarried(f"a pass changed {what}, which cannot be brought back from a worker")
        if added := _operator_namespaces() - self._namespaces:
            raise Uncarried(f"a pass defined operators in {min(added)}, which the kernel would lack")
        states, now = Surroundings.take().states, variables.job_variables()
        names = [name for name in {*now, *self._variables} if now.get(name) != self._variables.get(name)]
        return Surroundings(
            {name: state for name, state in states.items() if describe(state) != self._states.get(name)},
            {name: now.get(name) for name in names if not variables.is_set_by_libraries(name)},
            [
                Binding(Owner(module), key, value)
                for (module, key), value in config.take().items()
                if value != self._config.get((module, key), sys.modules[module]._config[key].default)
                and module in {name for name, _ in self._config}
            ],
        )


def _fixed() -> dict[str, Hashable | TorchModes]:
    tables = registries.Tables.take()
    return {
        "the working directory": os.getcwd(),
        "sys.path": tuple(sys.path),
        "a switch of torch's": TorchModes.take(),
        "Inductor's lowerings, decompositions or patterns": frozenset(map(id, tables.foreign())),
        # Imports add filters too, but for what they name.
        "the warning filters": tuple(one[0] for one in warnings.filters if one[2] is Warning and not one[1]),
    }


def _operator_namespaces() -> set[str]:
    return {name.partition("::")[0] for name in torch._C._dispatch_get_all_op_names()}
