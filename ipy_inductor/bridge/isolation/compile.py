"""Compile one graph in a worker or, with a reason, in the kernel."""

from __future__ import annotations

import dataclasses
import functools
from collections.abc import Callable

import torch
from torch._inductor import config as inductor_config
from torch._inductor.graph import GraphLowering
from torch._inductor.output_code import CompiledFxGraph, CompiledFxGraphConstantsWithGm
from torch._inductor.virtualized import V

from ipy_inductor import user_code
from ipy_inductor.bridge import devices
from ipy_inductor.bridge.carry import Uncarried, config, counters, fx_graphs, mutations, operators, shapes
from ipy_inductor.bridge.carry.pickling import Serializer
from ipy_inductor.bridge.carry.state import State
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

from . import remote


def compile_graph(
    recorder: Recorder, graph: RecordedGraph, in_kernel: Callable[[], CompiledFxGraph], job: Compile
) -> CompiledFxGraph:
    reason = "isolation is off"
    if recorder.options.isolation != "off":
        try:
            result = _accept(recorder, job, *_in_worker(recorder, graph, job))
        except (Stopped, Interrupted) as stop:
            raise remote.reported(recorder, stop, compiling=True) from None
        except Exception as error:
            reason = remote.reason_for(recorder, "Compiling in a worker", error)
        else:
            if isinstance(result, BaseException):
                raise result
            return result
    graph.stay_in_kernel(recorder.options, reason)
    pool.settle()  # the kernel may need the memory of a worker that is ending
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


def _in_worker(recorder: Recorder, graph: RecordedGraph, job: Compile) -> tuple[CompileResult, Serializer]:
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
    return remote.run(request, remote.listener(recorder))


def _why_not(job: Compile, nodes: list[torch.fx.Node], uses_gpu: bool) -> str | None:
    names = {getattr(node.target, "__name__", None) for node in nodes}
    if V.aot_compilation:
        return "AOTInductor builds its library from the real weights, which stay in the kernel"
    if job.options.get("fx_wrapper"):
        return "fx_wrapper makes a live module, not code that can be loaded"
    if uses_gpu and job.options.get("cpp_wrapper") and not inductor_config.triton.autotune_at_compile_time:
        return "cpp_wrapper without autotune_at_compile_time runs the graph on the real inputs"
    tunes = inductor_config.max_autotune or inductor_config.max_autotune_gemm
    if tunes and any(buffer.is_mkldnn for buffer in _attributes(job.module, nodes)):
        return "autotuning runs kernels on packed weights, which cannot be copied faithfully"
    if any(operators.is_collective(node.target) for node in nodes):
        return "collectives need the kernel's process group"
    if {"with_effects", "invoke_subgraph"} <= names:
        return "the effects of a nested compile region are known only in the kernel"
    return None


def _attributes(module: torch.fx.GraphModule, nodes: list[torch.fx.Node]) -> list[torch.Tensor]:
    values = (getattr(module, node.target, None) for node in nodes if node.op == "get_attr")
    return [value for value in values if isinstance(value, torch.Tensor)]


def _accept(
    recorder: Recorder, job: Compile, result: CompileResult, serializer: Serializer
) -> CompiledFxGraph | BaseException:
    """Leave the kernel as a compile of its own would have. Gives what that would have returned or raised."""
    error = _filed(recorder, result, serializer) if result.error else None
    compiled = result.compiled
    if error is None:
        recorder.timeline.enter_stage("build")
        compiled.fx_kwargs = job.options
        compiled.after_deserialization(CompiledFxGraphConstantsWithGm(job.module))
        shapes.add_guards(result.shape_env, result.guards)
        job.options["cudagraphs"].value = result.cudagraphs
    # Last, since the kernel compiles the graph itself if anything above fails, and would repeat these.
    mutations.apply(serializer.originals, result.mutated)
    counters.add(result.counts)
    if GraphLowering.save_output_code is not None:
        for code in result.saved_code:
            GraphLowering.save_output_code(code)
    return compiled if error is None else error


def _filed(recorder: Recorder, result: CompileResult, serializer: Serializer) -> BaseException:
    error = exceptions.unpack(result.error, serializer.unpack)
    evidence = incidents.evidence_of(error)
    if reason := _transports_fault(evidence):
        raise Uncarried(reason)
    if any(raised.type == "BrokenProcessPool" for raised in evidence.chain):
        crash = passing_through_torch(CompileCrash)(
            "While compiling a graph, a process of Inductor's pool died"
        )
        crash.__cause__, error = error, crash
        evidence = incidents.evidence_of(error)
    evidence.process, evidence.suspects = "worker", result.suspects
    recorder.incidents.add(error, evidence)
    return error


def _transports_fault(evidence: Evidence) -> str | None:
    """Why a failure may be due only to the worker. The kernel then shows what really happens."""
    for raised in evidence.chain:
        if Uncarried.__name__ in raised.bases:
            return raised.message
    root = evidence.root()
    text = f"{root.type}: {root.message}".partition("\n")[0]
    files = [step.file for raised in evidence.up_to_root() for step in raised.steps]
    # The worker has only those of the notebook's names, modules and operators that the code mentions.
    lacks_a_name = ({"NameError", "ImportError"} & set(root.bases) and _in_users_code(files)) or (
        "AttributeError" in root.bases and ("_OpNamespace" in text or "'__main__'" in text)
    )
    is_ours = bool(files) and user_code.is_ours(files[-1])
    if lacks_a_name or is_ours or devices.is_workers_own(text):
        return f"it failed in the worker for a cause that the kernel may not have ({text})"
    return None


def _in_users_code(files: list[str]) -> bool:
    return any(map(user_code.is_user, files)) and not any(map(user_code.generated_key, files))
