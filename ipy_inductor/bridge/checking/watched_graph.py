"""A subject whose compiled run has been made already: by the kernel, in a real call."""

from __future__ import annotations

import dataclasses

import torch

from ipy_inductor.bridge.carry import fx_graphs
from ipy_inductor.bridge.replay.results import Results
from ipy_inductor.bridge.replay.subjects.subject import Run, Tangents
from ipy_inductor.worker import link

from . import non_finite
from .own_backward import WithOwnBackward


@dataclasses.dataclass
class WatchedGraph(WithOwnBackward):
    results: Results = dataclasses.field(
        default_factory=dict
    )  # the forward's; or, with `backward`, the backward's
    finds_non_finite: bool = False  # and then sends it as an event

    @property
    def leaves_worker_clean(self) -> bool:
        targets = (
            getattr(node.target, "_opoverload", node.target) for node in fx_graphs.all_nodes(self.module)
        )
        return all(map(_is_torchs, targets))

    def load(self, *, compiled: bool = False, wide: bool = False) -> Run:
        if not compiled:
            return super().load(wide=wide)
        tangents = self.backward.tangents if self.backward else None
        is_wanted = self.finds_non_finite and self._outcome.is_conclusive
        if is_wanted and (found := non_finite.first(self, self.results, tangents)):
            link.emit(found)
        return _KernelsRun(self.results)


def _is_torchs(target: torch.fx.node.Target) -> bool:
    """Neither a custom operator nor a function that was allowed into the graph."""
    if isinstance(target, (torch._ops.OpOverload, torch._ops.OpOverloadPacket)):
        return str(target).startswith(("aten.", "prims."))
    return (getattr(target, "__module__", None) or "torch").partition(".")[0] in (
        "torch",
        "_operator",
        "builtins",
        "math",
    )


class _KernelsRun(Run):
    def __init__(self, results: Results) -> None:
        super().__init__()
        self.results = dict(results)

    @property
    def has_backward(self) -> bool:
        return True

    def forward(self) -> None:
        pass

    def backward(self, tangents: Tangents | None = None, *, retain_graph: bool = False) -> None:
        pass
