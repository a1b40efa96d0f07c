"""A graph as Dynamo captured it, with all that a worker needs to compile it again."""

from __future__ import annotations

import dataclasses
import weakref
from collections.abc import Sequence
from typing import Any

import torch

from ipy_inductor.diagnose.evidence import Origin

from . import provenance
from .carry.state import State
from .carry.tensors import storage_bytes


@dataclasses.dataclass
class Program:
    module: torch.fx.GraphModule
    state: State  # at the time: a `with config.patch(...)` may have ended since
    uses_gpu: bool
    _references: list[Any]
    _pinned: list[Any]
    graphs: list[Any] = dataclasses.field(default_factory=list)  # the record's entries that came of it

    @classmethod
    def take(cls, module: torch.fx.GraphModule, inputs: Sequence[Any]) -> Program:
        tensors = [value for value in inputs if isinstance(value, torch.Tensor)]
        uses_gpu = any(tensor.device.type not in ("cpu", "meta") for tensor in tensors)
        references = [
            weakref.ref(value) if isinstance(value, torch.Tensor) else _concrete(value) for value in inputs
        ]
        return cls(module, State.take(), uses_gpu, references, tensors)

    def inputs(self) -> list[Any]:
        """One for each placeholder, with sizes as ints. A tensor that is gone is None."""
        return [value() if isinstance(value, weakref.ref) else value for value in self._references]

    def pin(self, max_bytes: int) -> None:
        """Keep the inputs alive, if they fit."""
        inputs = self.inputs()
        self._pinned = inputs if storage_bytes(inputs) <= max_bytes else []

    def unpin(self) -> None:
        self._pinned = []

    def origins(self) -> dict[str, Origin]:
        return {
            node.name: provenance.origin_of(node)
            for node in self.module.graph.nodes
            if node.op.startswith("call")
        }


def _concrete(value: Any) -> Any:
    return value.node.hint if isinstance(value, (torch.SymInt, torch.SymFloat, torch.SymBool)) else value
