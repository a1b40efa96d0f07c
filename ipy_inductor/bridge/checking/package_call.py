"""A subject whose compiled run has been made already: the kernel has called a package."""

from __future__ import annotations

import dataclasses
from typing import Any

import torch
from torch.export import ExportedProgram

from ipy_inductor.bridge.carry import Uncarried
from ipy_inductor.bridge.carry.state import State
from ipy_inductor.bridge.isolation import replayer
from ipy_inductor.bridge.isolation.replayer import Conditions, Replayer
from ipy_inductor.bridge.recording.calls.kept_call import Arguments
from ipy_inductor.bridge.replay import arithmetic, chance
from ipy_inductor.bridge.replay.outcome import Outcome, Products
from ipy_inductor.bridge.replay.packing import Loaded, Packed
from ipy_inductor.bridge.replay.results import Key, Results, snapshot, values_in
from ipy_inductor.bridge.replay.subjects.subject import Run, Subject
from ipy_inductor.bridge.replay.variant import Variant
from ipy_inductor.report.record import Replayed


@dataclasses.dataclass
class PackageCall(Subject):
    packed: Packed  # the model or its exported program, and the arguments
    results: Results  # the package's
    is_first: bool  # of its calls

    @property
    def replayed(self) -> Replayed:
        return "call"

    def prepare(self, variant: Variant, outcome: Outcome, products: Products) -> None:
        """There is nothing to compile."""

    def apply_change(self) -> None:
        """It takes none."""

    def load(self, *, compiled: bool = False, wide: bool = False) -> Run:
        return _Made(self.results) if compiled else _InEager(self.packed.load(), wide, self.is_first)


def replayer_of(
    reference: Any, given: Arguments, returned: Any, conditions: Conditions, *, is_first: bool
) -> Replayer[PackageCall]:
    """Raises Uncarried."""
    state = State.take()
    subject = PackageCall(
        replayer._packed((reference, given), state, conditions), _outputs(returned), is_first
    )
    return Replayer(subject, state, torch.cuda.is_initialized(), conditions)


def _outputs(returned: Any) -> dict[Key, Any]:
    return {Key("output", name): snapshot(one) for name, one in values_in(returned, "the output")}


class _Made(Run):
    def __init__(self, results: Results) -> None:
        super().__init__()
        self.results = dict(results)
        self.counts["output"] = sum(one is not None for one in results.values())

    def forward(self) -> None:
        """The kernel has run it."""


class _InEager(Run):
    def __init__(self, loaded: Loaded, wide: bool, is_first: bool) -> None:
        super().__init__()
        self._reference, self._given = loaded.value
        self._is_first = is_first
        for tensor in loaded.tensors if wide else ():
            tensor.data = arithmetic.widened(tensor.data)

    def forward(self) -> None:
        model = self._reference.module() if isinstance(self._reference, ExportedProgram) else self._reference
        before, buffers = chance.torchs_state(), _buffers(model)
        with torch.no_grad():
            self.results = _outputs(model(*self._given.args, **self._given.kwargs))
        self.is_random = chance.torchs_state() != before
        if not self._is_first and _buffers(model) != buffers:
            raise Uncarried("the model writes to its buffers, and the package has its own")


def _buffers(model: torch.nn.Module) -> list[tuple[int, int]]:
    return [(id(one), 0 if one.is_inference() else one._version) for one in model.buffers()]
