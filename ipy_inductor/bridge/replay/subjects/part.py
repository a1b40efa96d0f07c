"""Less than a graph and its data: a few operators cut from one, or one that is compiled and not run."""

from __future__ import annotations

import contextlib
import dataclasses
from collections.abc import Callable, Sequence
from typing import Concatenate
from unittest import mock

import torch
from torch._functorch import config as functorch_config
from torch._guards import TracingContext
from torch._inductor import compile_fx
from torch._inductor.graph import GraphLowering
from torch._inductor.utils import InputType

from ipy_inductor.bridge import patch_points
from ipy_inductor.bridge.carry import triton_kernels
from ipy_inductor.bridge.patching import P, Patch, R
from ipy_inductor.bridge.recording import incidents, line_map
from ipy_inductor.bridge.recording.events import LineMapEvent
from ipy_inductor.bridge.replay import graph_variants, inputs, survey
from ipy_inductor.bridge.replay.outcome import Lowered, Outcome, Products
from ipy_inductor.bridge.replay.variant import Variant
from ipy_inductor.report.record import Replayed
from ipy_inductor.worker.messages import Event

from .graph import Graph
from .subject import Run, Subject


class Part(Graph):
    """Its tensors are all made up. The makers raise Uncarried if it cannot stand alone."""

    @classmethod
    def of(cls, module: torch.fx.GraphModule, values: Sequence[InputType] = ()) -> Part:
        examples = inputs.examples_of(module)
        values = values or [None if torch.is_tensor(one) else inputs.hint(one) for one in examples]
        return cls(module, list(values), [], triton_kernels.used_by(module))

    @classmethod
    def around(cls, graph: Graph, positions: Sequence[int], radius: int) -> Part:
        steps = graph_variants.steps(graph.module)
        return cls.of(graph_variants.around(graph.module, {steps[n] for n in positions}, radius))

    @classmethod
    def with_small_inputs(cls, graph: Graph) -> Part | None:
        values = inputs.shortened(graph.module)
        return cls.of(graph.module, values) if values else None

    @property
    def replayed(self) -> Replayed:
        return "part"

    @property
    def made_up(self) -> int:
        return len(self.values)


@dataclasses.dataclass
class WithoutData(Subject):
    """Compiles the forward and the backward from Dynamo's fake examples. There is no reference to run."""

    module: torch.fx.GraphModule
    triton: triton_kernels.Used | None

    @property
    def replayed(self) -> Replayed:
        return "part"

    def prepare(self, variant: Variant, outcome: Outcome, products: Products) -> None:
        self._variant, self._outcome, self._products = variant, outcome, products
        if self.triton:
            triton_kernels.install(self.triton)
        self._examples = inputs.examples_of(self.module)
        self._mode = torch._guards.detect_fake_mode(self._examples)
        inputs.settle_floats(self.module, self._examples)
        if variant.list_operators:
            survey.report_rewrites()
            eager = survey.Survey(self.module)
            with contextlib.suppress(Exception), self._mode, eager.watching:
                eager.run(*self._examples)
            outcome.uses += eager.uses()

    def apply_change(self) -> None:
        exec(self._variant.change.code, {})

    def load(self, *, compiled: bool = False, wide: bool = False) -> Run:
        with (
            Patch(patch_points.CODEGEN_AND_COMPILE, self._lower).applied(),
            torch._guards.tracing(TracingContext(self._mode)),
            functorch_config.patch(force_non_lazy_backward_lowering=True),
        ):
            compile_fx.compile_fx(self.module, self._examples)
        return _NotRun()

    def _lower(
        self,
        original: Callable[Concatenate[torch.fx.GraphModule, P], R],
        module: torch.fx.GraphModule,
        /,
        *args: P.args,
        **kwargs: P.kwargs,
    ) -> R:
        is_backward = bool(kwargs.get("is_backward"))
        lowered = self._products.lowered = Lowered(graph_variants.from_aten(module))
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
                self._outcome.evidence = incidents.evidence_of(error, live=False, names=mapper.names)
                raise


class _NotRun(Run):
    def forward(self) -> None:
        pass
