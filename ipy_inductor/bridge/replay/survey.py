"""Which ATen operators each line of a graph needs, and which passes and patterns then rewrite it."""

from __future__ import annotations

import bisect
import operator
from collections.abc import Callable, Sequence
from typing import Any, Concatenate

import torch
from torch._inductor import decomposition, lowering
from torch._inductor.pattern_matcher import ReplacementPatternEntry
from torch._ops import OperatorBase
from torch.fx.node import Argument
from torch.fx.passes.graph_transform_observer import GraphTransformObserver

from ipy_inductor.bridge import patch_points
from ipy_inductor.bridge.carry.fx_graphs import all_nodes
from ipy_inductor.bridge.patching import P, Patch, R
from ipy_inductor.bridge.recording import provenance
from ipy_inductor.worker import link

from .arithmetic import EveryOperator
from .outcome import Rewrite, Use


class Survey(torch.fx.Interpreter):
    """Runs a graph eagerly. While `watching` is entered, it notes the operators that are called."""

    def __init__(self, module: torch.fx.GraphModule) -> None:
        super().__init__(module)
        self.extra_traceback = False
        self.watching = _Watching(self)
        self._found: dict[tuple[OperatorBase, torch.fx.Node, bool], None] = {}
        self._running: torch.fx.Node | None = None
        self._started: list[tuple[int, torch.fx.Node]] = []  # autograd numbers its nodes as it makes them

    def run_node(self, node: torch.fx.Node) -> Any:
        self._started.append((torch.autograd._get_sequence_nr(), node))
        self._running = node
        try:
            return super().run_node(node)
        finally:
            self._running = None

    def running(self) -> tuple[torch.fx.Node | None, bool]:
        """The node that is at work, and whether in its backward."""
        if self._running is None and (step := torch._C._current_autograd_node()):
            position = bisect.bisect_right(self._started, step._sequence_nr(), key=operator.itemgetter(0))
            return self._started[position - 1][1], True
        return self._running, False

    def note(self, op: OperatorBase) -> None:
        node, backward = self.running()
        if node is not None:
            self._found[op, node, backward] = None

    def uses(self) -> list[Use]:
        return [
            Use(str(op), provenance.origin_of(node), backward)
            for op, node, backward in self._found
            if _can_fall_back(op)
        ]


class _Watching(EveryOperator):
    def __init__(self, survey: Survey) -> None:
        super().__init__()
        self._survey = survey

    def __torch_dispatch__(
        self,
        op: OperatorBase,
        types: Sequence[type],
        args: Sequence[Argument] = (),
        kwargs: dict[str, Argument] | None = None,
    ) -> Any:
        self._survey.note(op)
        return op(*args, **(kwargs or {}))


def uses_in(module: torch.fx.GraphModule, backward: bool) -> list[Use]:
    """Of a graph that is about to be lowered."""
    return [
        Use(str(node.target), provenance.origin_of(node), backward)
        for node in all_nodes(module)
        if _can_fall_back(node.target)
    ]


def report_rewrites() -> None:
    """From now on, tell the kernel of each."""
    for point in (patch_points.APPLY_GRAPH_PASS, patch_points.APPLY_MODULE_PASS):
        Patch(point, _apply_pass).apply()
    Patch(patch_points.APPLY_PATTERN, _apply_pattern).apply()


def _apply_pass(
    original: Callable[Concatenate[GraphTransformObserver, P], R],
    observer: GraphTransformObserver,
    /,
    *args: P.args,
    **kwargs: P.kwargs,
) -> R:
    def shape() -> list[tuple[torch.fx.node.Target, list[torch.fx.Node]]]:
        return [(node.target, node.all_input_nodes) for node in observer.gm.graph.nodes]

    before, changed = shape(), True  # a pass that raises counts too
    try:
        result = original(observer, *args, **kwargs)
        changed = shape() != before
        return result
    finally:
        if changed:
            link.emit(Rewrite("pass", observer.passname))


def _apply_pattern(
    original: Callable[Concatenate[ReplacementPatternEntry, P], R],
    entry: ReplacementPatternEntry,
    /,
    *args: P.args,
    **kwargs: P.kwargs,
) -> R:
    if name := getattr(entry, "pattern_name", None):
        link.emit(Rewrite("pattern", name))
    return original(entry, *args, **kwargs)


def _can_fall_back(op: OperatorBase) -> bool:
    """It is one that Inductor does something with, other than leave it to ATen."""
    if not isinstance(op, torch._ops.OpOverload) or op.namespace not in ("aten", "prims"):
        return False
    makes_tensors = any("Tensor" in str(value.type) for value in op._schema.returns)
    if op._schema.is_mutable or op is torch.ops.aten.detach.default or not makes_tensors:
        return False
    lowered = lowering.lowerings.get(op)
    return op in decomposition.decompositions or not (
        lowered is None or hasattr(lowered, "_is_fallback_handler")
    )
