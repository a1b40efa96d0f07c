"""The job that compiles a captured graph from Dynamo's fake examples. It needs no data, and runs nothing."""

from __future__ import annotations

import contextlib
import dataclasses
from collections.abc import Callable
from typing import Concatenate
from unittest import mock

import torch
from torch._functorch import config as functorch_config
from torch._guards import TracingContext
from torch._inductor import compile_fx, metrics
from torch._inductor.graph import GraphLowering

from ipy_inductor.bridge import patch_points
from ipy_inductor.bridge.carry import triton_kernels
from ipy_inductor.bridge.carry.pickling import Serializer
from ipy_inductor.bridge.jobs.base import TorchJob
from ipy_inductor.bridge.patching import P, Patch, R
from ipy_inductor.bridge.recording import incidents, line_map
from ipy_inductor.bridge.recording.events import LineMapEvent
from ipy_inductor.bridge.recording.graph import RecordedGraph
from ipy_inductor.diagnose.evidence import Evidence
from ipy_inductor.worker import link
from ipy_inductor.worker.messages import Event

from . import graph_variants, inputs, survey
from .attempt import keep_out_of_caches
from .outcome import Outcome, Symptom


@dataclasses.dataclass
class Lowered:
    """The last graph that Inductor was given, and what came of it."""

    module: torch.fx.GraphModule | None = None
    events: list[LineMapEvent] = dataclasses.field(default_factory=list)
    code: list[str] = dataclasses.field(default_factory=list)
    evidence: Evidence | None = None  # if it failed

    def fill(self, graph: RecordedGraph) -> None:
        for event in self.events:
            graph.take_event(event)
        for code in self.code[-1:]:
            graph.add_code(code)


@dataclasses.dataclass
class CompileOnly(TorchJob[Lowered]):
    module: torch.fx.GraphModule
    triton: triton_kernels.Used
    setup: str = ""  # a workaround's code
    list_operators: bool = False

    def perform(self, serializer: Serializer) -> Lowered:
        link.retire()
        triton_kernels.install(self.triton)
        keep_out_of_caches()
        self._outcome, self._lowered = Outcome(), Lowered()
        examples = inputs.examples_of(self.module)
        mode = torch._guards.detect_fake_mode(examples)
        inputs.settle_floats(self.module, examples)
        if self.list_operators:
            survey.report_rewrites()
            eager = survey.Survey(self.module)
            with contextlib.suppress(Exception), mode, eager.watching:
                eager.run(*examples)
            self._outcome.uses += eager.uses()
        exec(self.setup, {})
        self._outcome.begin("forward")
        metrics.reset()
        try:
            with (
                Patch(patch_points.CODEGEN_AND_COMPILE, self._lower).applied(),
                torch._guards.tracing(TracingContext(mode)),
                functorch_config.patch(force_non_lazy_backward_lowering=True),
            ):
                compile_fx.compile_fx(self.module, examples)
        except Exception as error:
            evidence = self._lowered.evidence = self._lowered.evidence or incidents.evidence_of(
                error, live=False
            )
            self._outcome.symptom = Symptom.of_exception(evidence.root())
        self._outcome.kernels = metrics.generated_kernel_count
        link.emit(self._outcome)
        return self._lowered

    def _lower(
        self,
        original: Callable[Concatenate[torch.fx.GraphModule, P], R],
        module: torch.fx.GraphModule,
        /,
        *args: P.args,
        **kwargs: P.kwargs,
    ) -> R:
        is_backward = bool(kwargs.get("is_backward"))
        lowered = self._lowered = Lowered(graph_variants.from_aten(module))
        self._outcome.uses += survey.uses_in(module, is_backward)
        self._outcome.begin("backward" if is_backward else "forward")

        def keep(event: Event) -> None:
            if isinstance(event, LineMapEvent):
                lowered.events.append(event)

        with (
            line_map.mapping(keep) as mapper,
            mock.patch.object(GraphLowering, "save_output_code", lowered.code.append),
        ):
            try:
                return original(module, *args, **kwargs)
            except Exception as error:
                lowered.evidence = incidents.evidence_of(error, live=False, names=mapper.names)
                raise
