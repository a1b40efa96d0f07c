"""Compile one graph in a worker or, with a reason, in the kernel."""

from __future__ import annotations

import dataclasses
import functools
import sys
from collections.abc import Callable

import torch
from torch._inductor import config as inductor_config
from torch._inductor.choices import InductorChoices
from torch._inductor.graph import GraphLowering
from torch._inductor.output_code import CompiledFxGraph, CompiledFxGraphConstantsWithGm
from torch._inductor.virtualized import V, threadlocal

from ipy_inductor.bridge import devices
from ipy_inductor.bridge.carry import Uncarried, config, counters, fx_graphs, operators, shapes
from ipy_inductor.bridge.carry.fingerprints import is_foreign
from ipy_inductor.bridge.carry.pickling import Serializer
from ipy_inductor.bridge.carry.state import State
from ipy_inductor.bridge.jobs import triton_pool
from ipy_inductor.bridge.jobs.compile import Compile, CompileResult, ThreadContext
from ipy_inductor.bridge.raising import passing_through_torch
from ipy_inductor.bridge.recording import incidents, line_map
from ipy_inductor.bridge.recording.graph import RecordedGraph
from ipy_inductor.bridge.recording.recorder import Recorder
from ipy_inductor.bridge.shared_pool import pool
from ipy_inductor.diagnose.evidence import Evidence
from ipy_inductor.errors import CompileCrash
from ipy_inductor.worker import exceptions
from ipy_inductor.worker.outcomes import Interrupted, Stopped

from . import blame, remote
from .prints import ShownPrints


def compile_graph(
    recorder: Recorder, graph: RecordedGraph, in_kernel: Callable[[], CompiledFxGraph], job: Compile
) -> CompiledFxGraph:
    reason, prints = "isolation is off", ShownPrints()
    if recorder.options.isolation != "off":
        try:
            result, serializer = _in_worker(recorder, graph, job, prints)
            failure = _failure_in(recorder, result, serializer) if result.error else None
            if failure is None:
                return _accept(recorder, job, result, serializer)
        except (Stopped, Interrupted) as stop:
            raise remote.reported(recorder, stop, compiling=True) from None
        except Exception as error:
            reason = remote.reason_for(recorder, "Compiling in a worker", error)
        else:
            with prints.not_repeated():
                if compiled := _confirm(recorder, graph, in_kernel, job, failure):
                    return compiled
            if not failure.is_confirmed:
                with recorder.shield("Bringing back what the passes did"):
                    _take_effects(result, serializer)
            recorder.incidents.add(failure.error, failure.evidence)
            raise failure.error
    graph.stay_in_kernel(recorder.options, reason)
    pool.settle()  # the kernel may need the memory of a worker that is ending
    with prints.not_repeated():
        return _in_kernel(recorder, graph, in_kernel)


def _in_kernel(
    recorder: Recorder, graph: RecordedGraph, compile_here: Callable[[], CompiledFxGraph]
) -> CompiledFxGraph:
    graph.lines.clear()
    recorder.timeline.enter_stage("pass")
    recorder.timeline.graph_changed(graph)
    with line_map.mapping(functools.partial(recorder.take_event, "kernel")) as mapper:
        try:
            return compile_here()
        except (Exception, KeyboardInterrupt) as error:
            recorder.incidents.observe(error, mapper.names)
            raise


def _in_worker(
    recorder: Recorder, graph: RecordedGraph, job: Compile, prints: ShownPrints
) -> tuple[CompileResult, Serializer]:
    nodes = fx_graphs.all_nodes(job.module)
    values = [node.meta.get("val") for node in nodes]
    uses_gpu = devices.any_gpu(value.device.type for value in values if isinstance(value, torch.Tensor))
    if reason := _why_not(job, nodes, uses_gpu):
        raise Uncarried(reason)
    state = graph.state = State.take()
    state = dataclasses.replace(state, config=config.for_inductor(state.config))
    job.context = ThreadContext.take(job.module)
    recorder.timeline.enter_stage("pass", "worker")
    request = remote.Request(job, state, uses_gpu, recorder.options.timeout)
    return remote.run(request, prints.noting(remote.listener(recorder)))


def _why_not(job: Compile, nodes: list[torch.fx.Node], uses_gpu: bool) -> str | None:
    names = {getattr(node.target, "__name__", None) for node in nodes}
    if V.aot_compilation:
        return "AOTInductor builds its library from the real weights, which stay in the kernel"
    if job.options.get("fx_wrapper"):
        return "fx_wrapper makes a live module, not code that can be loaded"
    if uses_gpu and job.options.get("cpp_wrapper") and not inductor_config.triton.autotune_at_compile_time:
        return "cpp_wrapper without autotune_at_compile_time runs the graph on the real inputs"
    if any(
        is_foreign(handler) and not isinstance(handler, InductorChoices)
        for handler in vars(threadlocal).values()
    ):
        return "one of the handlers in Inductor's `V` is yours"
    # https://github.com/pytorch/pytorch/issues/197211
    if torch.cuda.is_initialized() and any(buffer.is_pinned() for buffer in _attributes(job.module, nodes)):
        return "a constant is in pinned memory, and its copy would not be"
    tunes = inductor_config.max_autotune or inductor_config.max_autotune_gemm
    if tunes and any(buffer.is_mkldnn for buffer in _attributes(job.module, nodes)):
        return "autotuning runs kernels on packed weights, which cannot be copied faithfully"
    if any(map(is_foreign, _autotuning_hooks())):
        return "a function of yours prepares or receives the results of autotuning"
    if any(operators.is_collective(node.target) for node in nodes):
        return "collectives need the kernel's process group"
    if {"with_effects", "invoke_subgraph"} <= names:
        return "the effects of a nested compile region are known only in the kernel"
    return None


def _autotuning_hooks() -> list[object]:
    selector = getattr(sys.modules.get("torch._inductor.select_algorithm"), "_ALGORITHM_SELECTOR_CACHE", None)
    return [*getattr(selector, "preprocessing_fns", ()), *getattr(selector, "feedback_saver_fns", ())]


def _attributes(module: torch.fx.GraphModule, nodes: list[torch.fx.Node]) -> list[torch.Tensor]:
    values = (getattr(module, node.target, None) for node in nodes if node.op == "get_attr")
    return [value for value in values if isinstance(value, torch.Tensor)]


def _accept(
    recorder: Recorder, job: Compile, result: CompileResult, serializer: Serializer
) -> CompiledFxGraph:
    """Leave the kernel as a compile of its own would have."""
    recorder.timeline.enter_stage("build")
    compiled = result.compiled
    compiled.fx_kwargs = job.options
    with triton_pool.reusing(result.triton):
        compiled.after_deserialization(CompiledFxGraphConstantsWithGm(job.module))
    shapes.add_guards(result.shape_env, result.guards)
    job.options["cudagraphs"].value = result.cudagraphs
    # Last, since the kernel compiles the graph itself if anything above fails, and would repeat these.
    _take_effects(result, serializer)
    return compiled


def _take_effects(result: CompileResult, serializer: Serializer) -> None:
    result.effects.apply(serializer.originals)
    counters.add(result.counts)
    if GraphLowering.save_output_code is not None:
        for code in result.saved_code:
            GraphLowering.save_output_code(code)


@dataclasses.dataclass
class _Failure:
    error: BaseException
    evidence: Evidence
    is_confirmed: bool = False  # by a compile in the kernel, which has then had its effects there


def _failure_in(recorder: Recorder, result: CompileResult, serializer: Serializer) -> _Failure:
    error = exceptions.unpack(result.error, serializer.unpack)
    activity = recorder.timeline.activity
    evidence = incidents.evidence_of(error, activity.stage if activity else None)
    if reason := blame.workers_own(evidence):
        raise Uncarried(reason)
    if any(raised.type == "BrokenProcessPool" for raised in evidence.chain):
        crash = passing_through_torch(CompileCrash)(
            "While compiling a graph, a process of Inductor's pool died"
        )
        crash.__cause__, error = error, crash
        evidence = incidents.evidence_of(error, evidence.stage)
    evidence.process, evidence.suspects = "worker", result.suspects
    return _Failure(error, evidence)


def _confirm(
    recorder: Recorder,
    graph: RecordedGraph,
    in_kernel: Callable[[], CompiledFxGraph],
    job: Compile,
    failure: _Failure,
) -> CompiledFxGraph | None:
    """If the kernel does otherwise than the worker, that is what counts: its graph is given, or its error raised."""
    if isinstance(failure.error, CompileCrash) or not blame.needs_confirming(failure.evidence):
        return None
    would_repeat_passes = job.conditions.reach.has_foreign_code and not blame.is_in_fake_tensors(
        failure.evidence
    )
    if would_repeat_passes or recorder.options.isolation == "require":
        failure.evidence.unconfirmed = True
        return None
    pool.settle()
    outcome = blame.differs_in_kernel(recorder, failure.evidence, in_kernel)
    if outcome is None:
        failure.is_confirmed = True
        return None
    reason = f"it failed in the worker as it does not in the kernel ({blame.summary(failure.evidence)})"
    graph.stay_in_kernel(recorder.options, reason)
    graph.lines.clear()
    if isinstance(outcome, Exception):
        recorder.incidents.observe(outcome)
        raise outcome
    graph.add_code(outcome.source_code)
    return outcome
