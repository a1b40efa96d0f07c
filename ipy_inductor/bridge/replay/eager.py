"""Jobs that run, without the compiler, what failed with it. None runs any Python of the user's."""

from __future__ import annotations

import dataclasses
from typing import Any, NamedTuple

import torch
from torch._inductor.utils import InputType
from torch.utils._pytree import tree_map_only

from ipy_inductor.bridge import devices
from ipy_inductor.bridge.carry import Uncarried
from ipy_inductor.bridge.carry.pickling import Serializer
from ipy_inductor.bridge.jobs import gpu
from ipy_inductor.bridge.jobs.base import TorchJob
from ipy_inductor.bridge.recording.frame_locals import Operation, TensorLike
from ipy_inductor.worker import exceptions, link

from . import inputs
from .subjects.graph import Graph


class EagerError(NamedTuple):
    text: str  # "Type: message"
    node: str | None = None  # in a graph's forward
    in_backward: bool = False


@dataclasses.dataclass
class RunOperation(TorchJob[EagerError | None]):
    operation: Operation

    def perform(self, serializer: Serializer) -> EagerError | None:
        function = self.operation.function
        args, kwargs = tree_map_only(TensorLike, _real, (self.operation.args, self.operation.kwargs))
        try:
            getattr(args[0], function)(*args[1:], **kwargs) if isinstance(function, str) else function(
                *args, **kwargs
            )
            gpu.synchronize()
        except Exception as error:
            return EagerError(_text(error))
        return None


@dataclasses.dataclass
class RunGraph(TorchJob[EagerError | None]):
    runs_operators = True

    module: torch.fx.GraphModule
    values: list[InputType]
    computed: list[int]  # the inputs that are not leaves
    with_backward: bool

    def perform(self, serializer: Serializer) -> EagerError | None:
        link.retire()  # a graph can leave grad mode or autocast changed
        graph, interpreter = Graph(self.module, self.values, self.computed), _Interpreter(self.module)
        graph.complete()
        run = graph.run_with(interpreter.run)
        try:
            run.forward()
        except Exception as error:
            return EagerError(_text(error), interpreter.running)
        try:
            if self.with_backward and run.has_backward:
                run.backward()
                gpu.synchronize()
        except Exception as error:
            return EagerError(_text(error), in_backward=True)
        return None


class _Interpreter(torch.fx.Interpreter):
    def __init__(self, module: torch.fx.GraphModule) -> None:
        super().__init__(module)
        self.extra_traceback = False
        self.running: str | None = None

    def run_node(self, node: torch.fx.Node) -> Any:
        self.running = node.name
        result = super().run_node(node)
        gpu.synchronize()  # or a later node would get the blame
        return result


def _real(like: TensorLike) -> torch.Tensor:
    """Zeros are valid as an index, and ones as a divisor."""
    flat = torch.full(
        (inputs.span(like.shape, like.stride),), int(like.dtype.is_floating_point), device=like.device
    )
    tensor = (
        flat.to(like.dtype).as_strided(like.shape, like.stride).detach().requires_grad_(like.requires_grad)
    )
    return tensor if like.is_leaf else inputs.with_history([tensor], [0])[0]


def _text(error: Exception) -> str:
    if devices.is_out_of_memory(error):
        raise Uncarried(devices.OUT_OF_MEMORY) from error
    error = gpu.cause_of(error)
    return f"{type(error).__name__}: {exceptions.text_of(error)}"
