"""The compile job: post-grad passes, lowering, codegen and build."""

from __future__ import annotations

import contextlib
import dataclasses
import sys
import types
from collections.abc import Callable, Iterator
from typing import Any, Concatenate
from unittest import mock

import torch
from torch._dispatch.python import enable_python_dispatcher
from torch._dynamo import utils as dynamo_utils
from torch._dynamo.metrics_context import MetricsContext
from torch._functorch._aot_autograd import logging_utils
from torch._guards import CompileContext, TraceId, TracingContext
from torch._inductor import async_compile, compile_fx
from torch._inductor.debug import DebugContext
from torch._inductor.graph import GraphLowering
from torch._inductor.output_code import CompiledFxGraph
from torch._inductor.utils import InputType
from torch._inductor.virtualized import V
from torch.fx._lazy_graph_module import _use_lazy_graph_module
from torch.fx.experimental.symbolic_shapes import ShapeEnv

from ipy_inductor.bridge import patch_points
from ipy_inductor.bridge.carry import counters, fx_graphs, shapes, triton_kernels
from ipy_inductor.bridge.carry.pickling import Packer, Pickled, Serializer
from ipy_inductor.bridge.carry.sameness.conditions import Conditions, Effects, Watch
from ipy_inductor.bridge.carry.state import Baseline
from ipy_inductor.bridge.patching import P, Patch
from ipy_inductor.bridge.recording import incidents, line_map, provenance
from ipy_inductor.bridge.recording.events import FeatureFailed, SuspectsSeen
from ipy_inductor.diagnose.evidence import Suspect
from ipy_inductor.report import notices
from ipy_inductor.worker import exceptions, link
from ipy_inductor.worker.messages import HelperDied

from . import early_build, triton_pool
from .base import TorchJob

_TRACING_FIELDS = (
    "aot_graph_name",
    "output_strides",
    "force_unspec_int_unbacked_size_like",
    "fakify_first_call",
)


@dataclasses.dataclass
class ThreadContext:
    """What Inductor reads from the thread that calls it. The whole tracing context would drag in the model."""

    tracing: dict[str, Any] | None
    trace_id: TraceId | None
    triton_kernels: triton_kernels.Used
    debug_folder: str | None
    aot_names: tuple[list[str], int, str]
    python_dispatcher: bool
    fake_cache: shapes.CacheEntries

    @classmethod
    def take(cls, module: torch.fx.GraphModule) -> ThreadContext:
        tracing = None
        if context := TracingContext.try_get():
            tracing = {name: getattr(context, name) for name in ("fake_mode", *_TRACING_FIELDS)}
            if metadata := context.fw_metadata:
                kept = {name: getattr(metadata, name) for name in ("bw_donated_idxs", "static_input_indices")}
                tracing["fw_metadata"] = types.SimpleNamespace(**kept)
        names = (list(logging_utils.graph_being_compiled), logging_utils.nth_graph, logging_utils.model_name)
        folder = vars(V.debug).get("_path")
        return cls(
            tracing,
            CompileContext.current_trace_id(),
            triton_kernels.used_by(module),
            folder,
            names,
            torch._C._dispatch_tls_is_dispatch_key_included(torch._C.DispatchKey.PythonDispatcher),
            shapes.decisive_cache_entries(fx_graphs.all_nodes(module)),
        )

    @contextlib.contextmanager
    def entered(self) -> Iterator[None]:
        triton_kernels.install(self.triton_kernels)
        shapes.add_cache_entries(self.fake_cache)
        logging_utils.graph_being_compiled, logging_utils.nth_graph, logging_utils.model_name = self.aot_names
        tracing = compiling = None
        if self.tracing:
            tracing = TracingContext(self.tracing["fake_mode"])
            vars(tracing).update(self.tracing)
        if self.trace_id:
            compiling = CompileContext(self.trace_id.compile_id)
            compiling.attempt = self.trace_id.attempt
        with (
            enable_python_dispatcher() if self.python_dispatcher else contextlib.nullcontext(),
            torch._guards.tracing(tracing),
            torch._guards.compile_context(compiling),
            _use_lazy_graph_module(torch._dynamo.config.use_lazy_graph_module),
            Patch(patch_points.DEBUG_FOLDER, lambda *_: self.debug_folder).applied(),
            DebugContext(),
        ):
            yield


@dataclasses.dataclass
class CompileResult:
    compiled: CompiledFxGraph = None  # None with an error
    triton: triton_pool.Answers = dataclasses.field(default_factory=dict)
    cudagraphs: bool = False
    shape_env: ShapeEnv | None = None
    guards: shapes.AddedGuards = dataclasses.field(default_factory=shapes.AddedGuards)
    saved_code: list[str] = dataclasses.field(default_factory=list)
    counts: counters.Counts = dataclasses.field(default_factory=counters.Counts)
    effects: Effects = dataclasses.field(default_factory=Effects)
    error: list[exceptions.Packed[Pickled]] = dataclasses.field(default_factory=list)
    suspects: list[Suspect] = dataclasses.field(default_factory=list)


@dataclasses.dataclass
class Compile(TorchJob[CompileResult]):
    """A call of `fx_codegen_and_compile`."""

    module: torch.fx.GraphModule
    example_inputs: list[InputType]
    inputs_to_check: list[int]
    options: dict[str, Any]
    region_name: str | None
    context: ThreadContext = dataclasses.field(init=False)  # taken only if the job is sent
    conditions: Conditions = dataclasses.field(init=False)

    @classmethod
    def of_call(cls, *args: Any, **options: Any) -> Compile:
        module, example_inputs, inputs_to_check = args
        region_name = options.pop("compile_region_name", None)
        return cls(module, example_inputs, inputs_to_check, options, region_name)

    def prepare(self, packer: Packer, baseline: Baseline) -> None:
        self.conditions = Conditions.take(packer, baseline)

    def is_outdated(self, baseline: Baseline) -> bool:
        return "conditions" in vars(self) and self.conditions.is_outdated(baseline)

    def perform(self, serializer: Serializer) -> CompileResult:
        shape_env = vars(self.module).get("shape_env") or compile_fx.shape_env_from_inputs(
            self.example_inputs
        )
        result = CompileResult(shape_env=shape_env)
        guards, watch = shapes.GuardWatch(shape_env), Watch(self.conditions, serializer.originals)
        counters.reset()
        async_compile.CompiledTritonKernels.cache_clear()
        triton_pool.forget()
        # Our wrappers around loop bodies double the depth of the deepest recursion.
        sys.setrecursionlimit(2 * max(sys.getrecursionlimit(), 2000))
        with (
            self.context.entered(),
            line_map.mapping(link.emit) as mapper,
            early_build.PATCHES.applied(),
            mock.patch.object(GraphLowering, "save_output_code", result.saved_code.append),
        ):
            link.inspect_samples(lambda frames: _inspect(mapper, frames))
            try:
                with watch.compiling():
                    result.compiled = self._compile()
                result.triton = triton_pool.answers_for(result.compiled.source_code)
            except BaseException as error:
                link.retire()
                result.error = exceptions.pack(error, serializer.pack)
                try:
                    result.suspects = incidents.evidence_of(error, live=False, names=mapper.names).suspects
                except Exception as fault:
                    link.emit(FeatureFailed("Finding your line", *notices.describe(fault)))
        result.cudagraphs, result.guards = bool(self.options["cudagraphs"]), guards.added()
        result.counts = counters.take()
        # A death in Inductor's pool is a crash, which no doubt may hand on to the kernel.
        if all(one.name != "BrokenProcessPool" for one in result.error):
            result.effects = watch.effects()
        return result

    def _compile(self) -> CompiledFxGraph:
        compiler = compile_fx._InProcessFxCompile()
        compiler.compile_region_name = self.region_name
        # Inductor adds to an open metrics record and event, both of which belong to the kernel's compile.
        with (
            Patch(patch_points.CLOSE_METRICS, _close_unlogged).applied(),
            dynamo_utils.get_metrics_context(),
            dynamo_utils.dynamo_timed("inductor_in_worker", log_pt2_compile_event=True),
        ):
            compiled = compiler.codegen_and_compile(
                self.module, self.example_inputs, self.inputs_to_check, self.options
            )
        compiled.prepare_for_serialization()
        compiled.fx_kwargs = {}
        return compiled


def _close_unlogged(
    original: Callable[Concatenate[MetricsContext, P], None],
    metrics: MetricsContext,
    /,
    *args: P.args,
    **kwargs: P.kwargs,
) -> None:
    with mock.patch.object(metrics, "_on_exit", lambda *_: None):
        original(metrics, *args, **kwargs)


def _inspect(mapper: line_map.LineMapper, frames: list[types.FrameType]) -> SuspectsSeen:
    """Also checks on Inductor's pool, which waits for ever if its own helper process dies."""
    for pool in list(async_compile._pool_set):
        helper = getattr(pool, "process", None)
        waiting = any(frame.f_code.co_name == "_wait_futures" for frame in frames)
        if helper and waiting and (code := helper.poll()) is not None:
            link.emit(HelperDied("compile pool of Inductor", code))
    return SuspectsSeen(provenance.suspects_in(frames, mapper.names))
