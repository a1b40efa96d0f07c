"""A graph as Dynamo captured it, with its inputs."""

from __future__ import annotations

import collections
import contextlib
import dataclasses
from collections.abc import Callable, Sequence
from typing import Any, Concatenate

import torch
from torch._inductor import compile_fx, config
from torch._inductor.utils import InputType
from torch.utils._pytree import tree_leaves

from ipy_inductor.bridge import patch_points
from ipy_inductor.bridge.carry import triton_kernels
from ipy_inductor.bridge.patching import P, Patch, R
from ipy_inductor.bridge.recording import provenance
from ipy_inductor.bridge.replay import arithmetic, chance, graph_variants, inputs, survey
from ipy_inductor.bridge.replay.outcome import Counted, Outcome, Products
from ipy_inductor.bridge.replay.results import Key, Results, is_same
from ipy_inductor.bridge.replay.variant import Variant
from ipy_inductor.diagnose.evidence import Origin
from ipy_inductor.report.record import Replayed
from ipy_inductor.worker import link

from .subject import Run, Subject, modes_restored


@dataclasses.dataclass
class Graph(Subject):
    has_separate_runs = True

    module: torch.fx.GraphModule
    values: list[InputType]  # None where a tensor is gone
    computed: list[int]  # the positions of those that are not leaves
    triton: triton_kernels.Used | None = None

    @property
    def replayed(self) -> Replayed:
        return "graph"

    @property
    def made_up(self) -> int:
        """How many of its inputs are random ones."""
        return inputs.count_missing(self.module, self.values)

    @property
    def input_bytes(self) -> int:
        return inputs.bytes_of(self.module, self.values)

    def steps(self) -> list[Origin]:
        """What `Variant.steps` counts."""
        return [provenance.origin_of(node) for node in graph_variants.steps(self.module)]

    def complete(self) -> None:
        """In a worker: with its Triton kernels, and random inputs for those that are gone."""
        if self.triton:
            triton_kernels.install(self.triton)
        self.values = inputs.completed(self.module, self.values)

    def prepare(self, variant: Variant, outcome: Outcome, products: Products) -> None:
        self._variant, self._outcome = variant, outcome
        self.complete()
        outcome.lacks_cuda_graphs = config.triton.cudagraphs and torch.cuda.is_initialized()
        if variant.steps is not None:
            self.module = graph_variants.prefix(self.module, variant.steps)
        if variant.randomness == "steady":
            chance.switch_off_dropout(self.module)
        if variant.list_operators:
            self._list_operators()

    def apply_change(self) -> None:
        exec(self._variant.change.code, {})

    def load(self, *, compiled: bool = False, wide: bool = False) -> Run:
        return self.run_with(self._compiled() if compiled else self.module, wide=wide)

    def run_with(self, function: Callable[..., Any], *, wide: bool = False) -> GraphRun:
        """`function` takes the place of the graph, as an interpreter of it does."""
        return GraphRun(function, self.values, names_in(self.module), self.computed, wide=wide)

    def _compiled(self) -> Callable[..., Any]:
        mode, fakes = inputs.faked(self.module, self.values)
        module = graph_variants.copy_of(self.module)  # the compiler rewrites it, and eager may yet run again
        with (
            modes_restored(),
            torch._guards.tracing(torch._guards.TracingContext(mode)),
            config.patch({"triton.cudagraphs": False}),  # they need Dynamo to tell one step from the next
        ):
            name = self._variant.backend
            backend = compile_fx.compile_fx if name == "inductor" else torch._dynamo.lookup_backend(name)
            return backend(module, inputs.with_history(fakes, self.computed))  # type: ignore[no-any-return]

    def _list_operators(self) -> None:
        Patch(patch_points.CODEGEN_AND_COMPILE, self._lowering).apply()
        survey.report_rewrites()
        eager = survey.Survey(self.module)
        run = self.run_with(eager.run)
        with contextlib.suppress(Exception), eager.watching:
            run.forward()
            run.backward()
        self._outcome.uses += eager.uses()

    def _lowering(
        self,
        original: Callable[Concatenate[torch.fx.GraphModule, P], R],
        module: torch.fx.GraphModule,
        /,
        *args: P.args,
        **options: P.kwargs,
    ) -> R:
        self._outcome.uses += survey.uses_in(module, bool(options.get("is_backward")))
        link.emit(self._outcome)
        return original(module, *args, **options)


class GraphRun(Run):
    def __init__(
        self,
        function: Callable[..., Any],
        values: Sequence[InputType],
        names: Sequence[str],
        computed: Sequence[int],
        *,
        wide: bool = False,
    ) -> None:
        super().__init__()
        self._function, self._originals, self._computed = function, values, computed
        copies = inputs.copied(values)
        self.leaves = dict(zip(names, map(_widened, copies) if wide else copies, strict=True))

    def forward(self) -> None:
        arguments = inputs.with_history(list(self.leaves.values()), self._computed)
        before = chance.torchs_state()
        with modes_restored():
            self.outputs = tree_leaves(self._function(*arguments))
        self.is_random = chance.torchs_state() != before
        self.results |= results_of(self.outputs, list(self.leaves), self._originals, arguments)
        self.counts = counted(self.results, self._originals)


def _widened(value: InputType) -> InputType:
    if not isinstance(value, torch.Tensor):
        return value
    return arithmetic.widened(value.detach()).requires_grad_(value.requires_grad)


def names_in(module: torch.fx.GraphModule) -> list[str]:
    """Of its inputs, each unique."""
    names = [inputs.short_name(node.name) for node in module.graph.find_nodes(op="placeholder")]
    return [f"{name} ({n})" if names.count(name) > 1 else name for n, name in enumerate(names)]


def results_of(
    outputs: Sequence[InputType],
    names: Sequence[str],
    before: Sequence[InputType],
    after: Sequence[InputType],
) -> dict[Key, InputType]:
    """An input that the call left alone is given as the very tensor from `before`, which needs no comparing."""
    labels = ["the output"] if len(outputs) == 1 else [f"output {n}" for n in range(len(outputs))]
    results = {Key("output", label): output for label, output in zip(labels, outputs, strict=True)}
    for name, old, new in zip(names, before, after, strict=True):
        if isinstance(old, torch.Tensor):
            results[Key("state", f"the input {name}, after the call,")] = old if is_same(old, new) else new
    return results


def counted(results: Results, before: Sequence[InputType]) -> collections.Counter[Counted]:
    untouched = set(map(id, before))
    counts: collections.Counter[Counted] = collections.Counter()
    for key, value in results.items():
        if key.kind == "output":
            counts["output"] += 1
        elif key.kind == "state" and id(value) not in untouched:
            counts["changed input"] += 1
    return counts
