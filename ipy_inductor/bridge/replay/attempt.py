"""The job that runs a captured graph eagerly, compiles it, runs that, and compares the two."""

from __future__ import annotations

import contextlib
import dataclasses
from collections.abc import Callable
from typing import Any, Concatenate

import torch
from torch._functorch import config as functorch_config
from torch._inductor import compile_fx, config, metrics
from torch._inductor.utils import InputType

from ipy_inductor.bridge import patch_points
from ipy_inductor.bridge.carry import triton_kernels
from ipy_inductor.bridge.carry.pickling import Serializer
from ipy_inductor.bridge.jobs.base import TorchJob
from ipy_inductor.bridge.patching import P, Patch, R
from ipy_inductor.bridge.recording import incidents
from ipy_inductor.plain import count
from ipy_inductor.worker import link

from . import graph_call, graph_variants, inputs, survey
from .compare import Results, Tolerance
from .outcome import Outcome, Symptom


@dataclasses.dataclass(frozen=True)
class Variant:
    """How an attempt departs from what the kernel did."""

    tolerance: Tolerance = dataclasses.field(default_factory=Tolerance)
    setup: str = ""  # a workaround's code
    steps: int | None = None  # only this many of the graph's steps
    steady: bool = False  # no dropout, and other random numbers from ATen
    read_caches: bool = False
    list_operators: bool = False


@dataclasses.dataclass
class ReplayedGraph:
    module: torch.fx.GraphModule
    values: list[InputType]  # None where a tensor is gone
    computed: list[int]  # the positions of those that are not leaves
    triton: triton_kernels.Used

    def prepare(self) -> None:
        link.retire()
        triton_kernels.install(self.triton)
        self.values = inputs.completed(self.module, self.values)

    def call(self) -> graph_call.Call:
        return graph_call.Call(self.values, graph_call.names_in(self.module), self.computed)


def symptom_of(error: BaseException) -> Symptom:
    return Symptom.of_exception(incidents.evidence_of(error, live=False).root())


def keep_out_of_caches(*, read: bool = False) -> None:
    """Their keys leave out lowerings and fallbacks, so the kernel could be served an experiment's code."""
    if not read:
        config.fx_graph_cache = functorch_config.enable_autograd_cache = False
    config.fx_graph_remote_cache = functorch_config.enable_remote_autograd_cache = False
    for point in (patch_points.SAVE_GRAPH, patch_points.SAVE_AUTOGRAD):
        Patch(point, lambda *args, **kwargs: None).apply()
    config.trace.enabled = False


@dataclasses.dataclass
class Attempt(TorchJob[None]):
    contents = "the graph or an input"
    runs_operators = True

    graph: ReplayedGraph
    variant: Variant

    def perform(self, serializer: Serializer) -> None:
        graph, variant, outcome = self.graph, self.variant, Outcome()
        graph.prepare()
        if variant.steps is not None:
            graph.module = graph_variants.prefix(graph.module, variant.steps)
        if variant.steady:
            graph_variants.switch_off_dropout(graph.module)
            config.fallback_random = True
        keep_out_of_caches(read=variant.read_caches)
        if variant.list_operators:
            _list_operators(graph, outcome)
        try:
            outcome.symptom = _compare(graph, variant, outcome)
        except Exception as error:
            outcome.symptom = symptom_of(error)
        link.emit(outcome)


def _compare(graph: ReplayedGraph, variant: Variant, outcome: Outcome) -> Symptom | None:
    eager, has_backward, is_random = _reference(graph, outcome)

    def again(wide: bool) -> Results:
        call = graph.call().widen() if wide else graph.call()
        return {**call.forward(graph.module), **(call.backward() if has_backward else {})}

    comparison = graph_call.comparison_with(eager, variant.tolerance, again)
    values = variant.steady or not is_random
    outcome.begin("forward")
    exec(variant.setup, {})
    metrics.reset()
    call = graph.call()
    results = call.forward(_compiled(graph))
    outcome.kernels = metrics.generated_kernel_count
    if eager and (difference := comparison.first_difference(results, values=values)):
        return difference
    outcome.compared = graph_call.counted(results, graph.values)
    if not (has_backward if eager else call.has_backward):
        return None
    outcome.begin("backward")
    if not call.has_backward:
        return Symptom("mismatch", "type", text="no output requires grad, where one of eager's does")
    gradients = call.backward()
    outcome.compared = [*outcome.compared, count(len(gradients), "gradient")]
    outcome.kernels = metrics.generated_kernel_count
    return comparison.first_difference(gradients, values=values) if eager else None


def _reference(graph: ReplayedGraph, outcome: Outcome) -> tuple[Results, bool, bool]:
    """Eager's results, whether they include gradients, and whether they took random numbers."""
    torch.manual_seed(0)
    call, before = graph.call(), graph_call.random_state()
    try:
        results = call.forward(graph.module)
    except Exception as error:
        outcome.eager_error = symptom_of(error).text
        return {}, False, False
    is_random = graph_call.random_state() != before
    outcome.is_random = is_random
    try:
        gradients = call.backward() if call.has_backward else {}
    except Exception as error:
        outcome.caveats = [f"Gradients were not compared, since eager has none ({symptom_of(error).text})."]
        gradients = {}
    return {**results, **gradients}, bool(gradients), is_random


def _compiled(graph: ReplayedGraph) -> Callable[..., Any]:
    mode, fakes = inputs.faked(graph.module, graph.values)
    module = graph_variants.copy_of(graph.module)  # the compiler rewrites it, and eager may yet run again
    with (
        graph_call.modes_restored(),
        torch._guards.tracing(torch._guards.TracingContext(mode)),
        config.patch({"triton.cudagraphs": False}),  # a replay would overwrite earlier results
    ):
        return compile_fx.compile_fx(module, inputs.with_history(fakes, graph.computed))  # type: ignore[no-any-return]


def _list_operators(graph: ReplayedGraph, outcome: Outcome) -> None:
    def lowering(
        original: Callable[Concatenate[torch.fx.GraphModule, P], R],
        module: torch.fx.GraphModule,
        /,
        *args: P.args,
        **options: P.kwargs,
    ) -> R:
        outcome.uses += survey.uses_in(module, bool(options.get("is_backward")))
        link.emit(outcome)
        return original(module, *args, **options)

    Patch(patch_points.CODEGEN_AND_COMPILE, lowering).apply()
    survey.report_rewrites()
    eager, call = survey.Survey(graph.module), graph.call()
    with contextlib.suppress(Exception), eager.watching:
        call.forward(eager.run)
        call.backward()
    outcome.uses += eager.uses()
