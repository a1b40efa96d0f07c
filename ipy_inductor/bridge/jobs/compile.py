"""The compile job: post-grad passes, lowering, codegen and build."""

from __future__ import annotations

import contextlib
import dataclasses
import sys
import types
from collections.abc import Iterator
from typing import Any
from unittest import mock

import torch
from torch._dynamo import utils as dynamo_utils
from torch._functorch._aot_autograd import logging_utils
from torch._guards import CompileContext, TracingContext
from torch._inductor import async_compile, compile_fx
from torch._inductor.debug import DebugContext
from torch._inductor.graph import GraphLowering
from torch._inductor.virtualized import V
from torch.fx._lazy_graph_module import _use_lazy_graph_module

from ipy_inductor.bridge.carry import counters, mutations, shapes, triton_kernels
from ipy_inductor.bridge.carry.pickling import Serializer
from ipy_inductor.bridge.recording import incidents, line_map
from ipy_inductor.diagnose.evidence import Suspect
from ipy_inductor.worker import exceptions, link

from .base import job

_TRACING_FIELDS = (
    "aot_graph_name",
    "output_strides",
    "force_unspec_int_unbacked_size_like",
    "fakify_first_call",
)


@dataclasses.dataclass
class Task:
    """The arguments of `fx_codegen_and_compile`."""

    module: torch.fx.GraphModule
    example_inputs: Any
    inputs_to_check: Any
    options: dict[str, Any]
    region_name: str | None


@dataclasses.dataclass
class Context:
    """What Inductor reads from the thread that calls it. The whole tracing context would drag in the model."""

    tracing: dict[str, Any] | None
    trace_id: Any
    triton_kernels: triton_kernels.Used
    debug_folder: str | None
    aot_names: tuple[Any, Any, Any]

    @classmethod
    def take(cls, module: torch.fx.GraphModule) -> Context:
        tracing = None
        if context := TracingContext.try_get():
            tracing = {name: getattr(context, name) for name in ("fake_mode", *_TRACING_FIELDS)}
            if metadata := context.fw_metadata:
                kept = {name: getattr(metadata, name) for name in ("bw_donated_idxs", "static_input_indices")}
                tracing["fw_metadata"] = types.SimpleNamespace(**kept)
        names = (list(logging_utils.graph_being_compiled), logging_utils.nth_graph, logging_utils.model_name)
        folder = vars(V.debug).get("_path")
        return cls(tracing, CompileContext.current_trace_id(), triton_kernels.used_by(module), folder, names)

    @contextlib.contextmanager
    def entered(self) -> Iterator[None]:
        triton_kernels.install(self.triton_kernels)
        logging_utils.graph_being_compiled, logging_utils.nth_graph, logging_utils.model_name = self.aot_names
        tracing = compiling = None
        if self.tracing:
            tracing = TracingContext(self.tracing["fake_mode"])
            vars(tracing).update(self.tracing)
        if self.trace_id:
            compiling = CompileContext(self.trace_id.compile_id)
            compiling.attempt = self.trace_id.attempt
        with (
            torch._guards.tracing(tracing),
            torch._guards.compile_context(compiling),
            _use_lazy_graph_module(torch._dynamo.config.use_lazy_graph_module),
            mock.patch.object(DebugContext, "create_debug_dir", lambda *_: self.debug_folder),
            DebugContext(),
        ):
            yield


@dataclasses.dataclass
class Outcome:
    compiled: Any = None
    cudagraphs: bool = False
    shape_env: Any = None
    guards: dict[str, Any] = dataclasses.field(default_factory=dict)
    saved_code: list[str] = dataclasses.field(default_factory=list)
    counts: counters.Counts = dataclasses.field(default_factory=lambda: ({}, {}))
    mutated: list[mutations.Mutation] = dataclasses.field(default_factory=list)
    packed_error: list[exceptions.Packed] | None = None
    suspects: list[Suspect] = dataclasses.field(default_factory=list)
    error: BaseException | None = None  # unpacked, in the kernel


@job
def compile_graph(payload: tuple[Task, Context], serializer: Serializer) -> Outcome:
    task, context = payload
    shape_env = vars(task.module).get("shape_env") or compile_fx.shape_env_from_inputs(task.example_inputs)
    outcome = Outcome(shape_env=shape_env)
    guards, users_objects = shapes.GuardWatch(shape_env), mutations.MutationWatch(serializer.originals)
    counters.reset()
    async_compile.CompiledTritonKernels.cache_clear()
    # Our wrappers around loop bodies double the depth of the deepest recursion.
    sys.setrecursionlimit(2 * max(sys.getrecursionlimit(), 2000))
    with (
        context.entered(),
        line_map.watching(link.emit) as watch,
        mock.patch.object(GraphLowering, "save_output_code", outcome.saved_code.append),
    ):
        link.inspect_samples(lambda frames: _inspect(watch, frames))
        try:
            outcome.compiled = _compile(task)
        except BaseException as error:
            link.retire()
            outcome.packed_error = exceptions.pack(error, serializer.pack)
            with contextlib.suppress(Exception):
                outcome.suspects = watch.suspects(incidents.frames_of(error))
    outcome.cudagraphs, outcome.guards = bool(task.options["cudagraphs"]), guards.added()
    outcome.counts, outcome.mutated = counters.take(), users_objects.mutations()
    return outcome


def _compile(task: Task) -> Any:
    compiler = compile_fx._InProcessFxCompile()
    compiler.compile_region_name = task.region_name
    metrics = dynamo_utils.get_metrics_context()
    # Inductor adds to an open metrics record and event, both of which belong to the kernel's compile.
    with (
        mock.patch.object(metrics, "_on_exit", lambda *_: None),
        metrics,
        dynamo_utils.dynamo_timed("inductor_in_worker", log_pt2_compile_event=True),
    ):
        compiled = compiler.codegen_and_compile(
            task.module, task.example_inputs, task.inputs_to_check, task.options
        )
    compiled.prepare_for_serialization()
    compiled.fx_kwargs = {}
    return compiled


def _inspect(watch: line_map.LineMapper, frames: list[types.FrameType]) -> list[Suspect]:
    """Also stands watch over Inductor's pool, which waits for ever if its own helper process dies."""
    for pool in list(async_compile._pool_set):
        helper = getattr(pool, "process", None)
        waiting = any(frame.f_code.co_name == "_wait_futures" for frame in frames)
        if helper and waiting and (code := helper.poll()) is not None:
            link.emit("helper died", ("compile pool of Inductor", code))
    return watch.suspects(frames)
