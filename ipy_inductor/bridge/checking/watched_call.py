"""One real call of a compiled graph: copies of its inputs from before, and what came of it.

The compiled code runs once, as it would unchecked. To call it again would run custom operators twice,
advance CUDA graphs, and compile the backward before the user has chosen `retain_graph`.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch._inductor.utils import InputType
from torch.autograd.graph import Node, get_gradient_edge
from torch.utils._pytree import tree_leaves

from ipy_inductor.bridge.carry import Uncarried
from ipy_inductor.bridge.isolation import repeatable, replayer
from ipy_inductor.bridge.isolation.replayer import Conditions, Replayer
from ipy_inductor.bridge.recording.captured_graph import CapturedGraph
from ipy_inductor.bridge.replay import inputs
from ipy_inductor.bridge.replay.compare import Tolerance
from ipy_inductor.bridge.replay.outcome import Outcome
from ipy_inductor.bridge.replay.results import Results, gradient_of, is_same
from ipy_inductor.bridge.replay.subjects.graph import Graph, names_in, results_of
from ipy_inductor.bridge.replay.variant import Variant
from ipy_inductor.diagnose.evidence import Origin
from ipy_inductor.options import Options
from ipy_inductor.worker.messages import Event

from . import attributes
from .non_finite import NonFinite
from .own_backward import Backward, WithOwnBackward
from .watched_graph import WatchedGraph

Gradients = Sequence["torch.Tensor | None"]
Tangents = dict[int, torch.Tensor]


class WatchedCall:
    """Make it before the call. Raises Uncarried if the graph cannot run in a worker."""

    def __init__(
        self, captured: CapturedGraph, given: Sequence[InputType], options: Options, call_site: Origin
    ) -> None:
        self._captured, self._options = captured, options
        captured.use(given)
        self._graph, self._attributes = attributes.as_inputs(captured)
        given = [*given, *self._attributes]
        replayer.of_graph(
            self._graph, Conditions(), options.max_trial_bytes
        )  # refuses before anything is copied
        self.call_site = call_site
        self._parameters = {n: one for n, one in enumerate(given) if isinstance(one, torch.nn.Parameter)}
        computed = [n for n, value in enumerate(given) if isinstance(value, torch.Tensor) and value.grad_fn]
        with repeatable.outside_modes():
            try:
                self.inputs = inputs.with_history(inputs.copied(given), computed)
            except torch.OutOfMemoryError:
                raise Uncarried("there is no memory for a copy of its inputs") from None
            self._names = names_in(self._graph.original)
            self._edges = {
                get_gradient_edge(value)[:2]: name
                for name, value in zip(self._names, given, strict=True)
                if _requires_grad(value) and torch.is_grad_enabled()
            }

    def replayer(self, waiting: Callable[[], None], backward: Backward | None = None) -> Replayer[Graph]:
        """Of the graph, on this call's inputs."""
        self._graph.use(self.inputs)
        options = self._options
        conditions = Conditions(waiting, options.timeout, options.allow_effects)
        graph = replayer.of_graph(self._graph, conditions, options.max_trial_bytes)
        return graph.of(WithOwnBackward(**vars(graph.subject), backward=backward))

    def keep_inputs(self) -> None:
        """Have the captured graph stand for this call. It keeps no parameters alive, so those are the user's."""
        own = self.inputs[: len(self.inputs) - len(self._attributes)]
        self._captured.use([self._parameters.get(n, value) for n, value in enumerate(own)])
        self._captured.pin(self._options.max_trial_bytes)

    def results(self, given: Sequence[InputType], returned: Any) -> Results:
        with repeatable.outside_modes():
            return results_of(tree_leaves(returned), self._names, self.inputs, [*given, *self._attributes])

    def judge(
        self, results: Results, backward: Backward | None, waiting: Callable[[], None]
    ) -> tuple[Outcome, NonFinite | None]:
        options, sender, events = self._options, self.replayer(waiting, backward), list[Event]()
        graph = WatchedGraph(**vars(sender.subject), results=results)
        graph.finds_non_finite = options.check_every is not None or bool(backward and backward.fills_unused)
        tolerance = Tolerance(options.rtol, options.atol)
        variant = Variant(tolerance=tolerance, backward=backward is not None, weighs_rounding=True)
        outcome = sender.of(graph).attempt(variant, events.append)
        return outcome, next((event for event in events if isinstance(event, NonFinite)), None)

    def undo(self, given: Sequence[InputType]) -> None:
        """Take back what the call wrote to its inputs."""
        with repeatable.outside_modes():
            for before, after in zip(self.inputs, [*given, *self._attributes], strict=True):
                if isinstance(after, torch.Tensor) and not is_same(before, after):
                    old, new = before.untyped_storage(), after.untyped_storage()
                    if old.nbytes() == new.nbytes():
                        new.copy_(old)

    def watch_backward(self, returned: Any, seen: Callable[[Results, Backward], None]) -> bool:
        """Have the call's first backward passed to `seen`. False if its gradients cannot be told apart."""
        outputs = {n: value for n, value in enumerate(tree_leaves(returned)) if _requires_grad(value)}
        node = next((one.grad_fn for one in outputs.values() if _is_compiled(one.grad_fn)), None)
        # The edges hold the user's earlier graph, and the hooks hold us.
        edges, self._edges = self._edges, {}
        if node is None or torch._dynamo.config.compiled_autograd:  # that would trace our hooks
            return False
        # Inputs that share memory go in as their base, so their gradients come out as one.
        if {edge for edge in node.next_functions if edge[0]} != edges.keys():
            return False
        positions = {one.output_nr: n for n, one in outputs.items() if one.grad_fn is node}
        _BackwardHooks(node, positions, [edges.get(edge) for edge in node.next_functions], seen)
        return True


class _BackwardHooks:
    """On the node itself: a tensor's own hook would get the gradients from its other uses too."""

    def __init__(
        self,
        node: Node,
        positions: dict[int, int],
        names: list[str | None],
        seen: Callable[[Results, Backward], None],
    ) -> None:
        self._positions, self._names = positions, names
        self._seen: Callable[[Results, Backward], None] | None = seen
        self._tangents: Tangents = {}
        # `backward()` may be called in a compiled function, where Dynamo would trace these.
        node.register_prehook(torch.compiler.disable(self._before))
        node.register_hook(torch.compiler.disable(self._after))

    def _before(self, tangents: Gradients) -> None:
        given = {number: one for number, one in enumerate(tangents) if one is not None}
        # AOTAutograd adds the base of outputs that are views as an output of its own, which eager lacks.
        if not given.keys() <= self._positions.keys():
            self._seen = None
        if self._seen:
            with repeatable.outside_modes():
                self._tangents = {self._positions[n]: one.detach().clone() for n, one in given.items()}

    def _after(self, gradients: Gradients, _: Gradients) -> None:
        seen, tangents, self._seen, self._tangents = self._seen, self._tangents, None, {}
        if seen and tangents:
            named = zip(self._names, gradients, strict=True)
            seen(
                {gradient_of(name): one for name, one in named if name and one is not None},
                Backward.under_way(tangents),
            )


def has_backward(returned: Any) -> bool:
    return any(_requires_grad(one) and one.grad_fn is not None for one in tree_leaves(returned))


def _requires_grad(value: InputType) -> bool:
    return isinstance(value, torch.Tensor) and value.requires_grad


def _is_compiled(node: Node | None) -> bool:
    return node is not None and node.name() == "CompiledFunctionBackward"
