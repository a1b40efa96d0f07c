"""A graph whose backward is run as the user ran theirs."""

from __future__ import annotations

import contextlib
import dataclasses
from collections.abc import Callable
from typing import Any

import torch

from ipy_inductor.bridge.replay.results import gradient_of
from ipy_inductor.bridge.replay.subjects.graph import Graph, GraphRun, names_in
from ipy_inductor.bridge.replay.subjects.subject import Tangents, requires_grad


@dataclasses.dataclass(frozen=True)
class Backward:
    tangents: Tangents  # of the outputs that it used
    autocast: dict[str, torch.dtype]  # by device, where that was on
    fills_unused: bool = False  # the other outputs get a gradient of zeros, as they do in compiled code

    @classmethod
    def under_way(cls, tangents: Tangents) -> Backward:
        devices = filter(torch.is_autocast_enabled, ("cpu", "cuda"))
        return cls(tangents, {device: torch.get_autocast_dtype(device) for device in devices})


@dataclasses.dataclass
class WithOwnBackward(Graph):
    backward: Backward | None = None

    def run_with(self, function: Callable[..., Any], *, wide: bool = False) -> GraphRun:
        if self.backward is None:
            return super().run_with(function, wide=wide)
        run = _Run(function, self.values, names_in(self.module), self.computed, wide=wide)
        run.own = self.backward
        return run


class _Run(GraphRun):
    own: Backward

    def backward(self, tangents: Tangents | None = None, *, retain_graph: bool = False) -> None:
        own = self.own
        outputs = {position: one for position, one in enumerate(self.outputs) if requires_grad(one)}
        zeros = {position: torch.zeros_like(one) for position, one in outputs.items() if own.fills_unused}
        given = {position: one for position, one in {**zeros, **own.tangents}.items() if position in outputs}
        if not own.autocast:
            super().backward(given)
            return
        leaves = {name: leaf for name, leaf in self.leaves.items() if requires_grad(leaf)}
        with contextlib.ExitStack() as stack:
            for device, dtype in own.autocast.items():
                stack.enter_context(torch.autocast(device, dtype))
            for leaf in leaves.values():
                leaf.grad = None
            torch.autograd.backward(
                [outputs[position] for position in given],
                [one.to(outputs[position].dtype) for position, one in given.items()],
            )
        for name, leaf in leaves.items():
            self.results[gradient_of(name)] = torch.zeros_like(leaf) if leaf.grad is None else leaf.grad
        self.counts["gradient"] = len(leaves)
