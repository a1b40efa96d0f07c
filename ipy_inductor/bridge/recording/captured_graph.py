"""A graph as Dynamo captured it, with all that a worker needs to compile it again."""

from __future__ import annotations

import copy
import dataclasses
import weakref
from collections.abc import Sequence

import torch
from torch._inductor.utils import InputType
from torch.fx._lazy_graph_module import _LazyGraphModule

from ipy_inductor.bridge import devices
from ipy_inductor.bridge.carry.state import State
from ipy_inductor.bridge.carry.storages import storage_bytes
from ipy_inductor.diagnose.evidence import Origin
from ipy_inductor.report.record import Graph

from . import provenance
from .calls import weak_tensors
from .calls.kept_call import KeptCall


@dataclasses.dataclass
class CapturedGraph:
    module: torch.fx.GraphModule
    original: torch.fx.GraphModule  # a copy from before the passes, which rewrite `module` in place
    state: State  # at the time: a `with config.patch(...)` may have ended since
    uses_gpu: bool
    _references: list[weakref.ref[torch.Tensor] | InputType]
    _pinned: list[InputType]
    graphs: list[Graph] = dataclasses.field(default_factory=list)  # the record's entries that came of it
    call: KeptCall | None = None  # during which it was captured
    name: str = ""  # of the global that Dynamo keeps the compiled code in
    keys: list[str] = dataclasses.field(default_factory=list)  # of the generated modules that came of it
    _watched: list[weakref.ref[torch.Tensor]] = dataclasses.field(default_factory=list)

    @classmethod
    def take(cls, module: torch.fx.GraphModule, inputs: Sequence[InputType]) -> CapturedGraph:
        tensors = [value for value in inputs if isinstance(value, torch.Tensor)]
        uses_gpu = devices.any_gpu(tensor.device.type for tensor in tensors)
        name = module.meta.get("backend_id", "")
        captured = cls(module, copy_of(module), State.take(), uses_gpu, _refer_to(inputs), [], name=name)
        captured._keep([one for one in tensors if not isinstance(one, torch.nn.Parameter)])
        return captured

    @classmethod
    def standing_alone(
        cls, module: torch.fx.GraphModule, state: State, uses_gpu: bool, inputs: Sequence[InputType]
    ) -> CapturedGraph:
        """A graph that no compile in the kernel is rewriting. An input that is None will be made up."""
        return cls(module, module, state, uses_gpu, list(inputs), [])

    def without_data(self) -> CapturedGraph:
        """A copy that keeps none of the user's tensors alive."""
        return dataclasses.replace(self, module=self.original, _pinned=[], _watched=[], call=None)

    def use(self, inputs: Sequence[InputType]) -> None:
        """Stand for a call with these inputs from now on."""
        self._references = _refer_to(inputs)

    def inputs(self) -> list[InputType]:
        """One for each placeholder, with sizes as ints. A tensor that is gone is None."""
        return [value() if isinstance(value, weakref.ref) else value for value in self._references]

    @property
    def is_dynamic(self) -> bool:
        """Whether it takes a size or a number, as torch has it do once that has changed between calls."""
        examples = (
            node.meta.get("example_value") for node in self.original.graph.find_nodes(op="placeholder")
        )
        return any(isinstance(example, (torch.SymInt, torch.SymFloat)) for example in examples)

    def pin(self, max_bytes: int) -> None:
        """Keep the inputs alive, if they fit. Parameters are the call's to keep, or the user's to delete."""
        inputs = [one for one in self.inputs() if not (self.call and isinstance(one, torch.nn.Parameter))]
        self._keep(inputs if storage_bytes(inputs) <= max_bytes else [])

    def unpin(self) -> None:
        self._keep([])

    def let_go_of_parameters(self) -> None:
        """Once the capture has ended. They are the call's to keep, or the user's to delete."""
        if self.call and weak_tensors.loosen(self.original):
            self.module = self.original

    def _keep(self, inputs: Sequence[InputType]) -> None:
        """Until the model goes: among the inputs are its buffers, its gradients and its optimizer's state."""
        self._pinned.clear()
        pinned = self._pinned = list(inputs)
        parameters = (one for one in self.inputs() if isinstance(one, torch.nn.Parameter))
        self._watched = [weakref.ref(one, lambda _: pinned.clear()) for one in parameters] if pinned else []
        if self.call and pinned:
            self.call.holding.when_gone(pinned.clear)

    def origins(self) -> dict[str, Origin]:
        return {
            node.name: provenance.origin_of(node)
            for node in self.module.graph.nodes
            if node.op.startswith("call")
        }


def copy_of(module: torch.fx.GraphModule) -> torch.fx.GraphModule:
    graph = copy.deepcopy(module.graph)
    for node in graph.find_nodes(op="placeholder"):
        node.meta.pop("grapharg", None)  # it can hold the real input
    return _LazyGraphModule(module, graph)


def _refer_to(inputs: Sequence[InputType]) -> list[weakref.ref[torch.Tensor] | InputType]:
    return [weakref.ref(value) if isinstance(value, torch.Tensor) else _concrete(value) for value in inputs]


def _concrete(value: InputType) -> InputType:
    return value.node.hint if isinstance(value, (torch.SymInt, torch.SymFloat, torch.SymBool)) else value
