"""Compile one graph in a worker or, with a reason, in the kernel."""

from __future__ import annotations

import dataclasses
import functools
from collections.abc import Callable
from typing import Any

import torch
from torch._inductor import config as inductor_config
from torch._inductor.graph import GraphLowering
from torch._inductor.output_code import CompiledFxGraphConstantsWithGm
from torch._inductor.virtualized import V

from ipy_inductor import user_code
from ipy_inductor.bridge import devices
from ipy_inductor.bridge.carry import Uncarried, config, counters, fx_graphs, mutations, operators, shapes
from ipy_inductor.bridge.carry.state import State
from ipy_inductor.bridge.jobs.compile import Context, Outcome, Task
from ipy_inductor.bridge.raising import passing_through_torch
from ipy_inductor.bridge.recording import incidents, line_map
from ipy_inductor.bridge.recording.graph import RecordedGraph
from ipy_inductor.bridge.recording.recorder import Recorder
from ipy_inductor.bridge.shared_pool import pool
from ipy_inductor.diagnose.evidence import Evidence
from ipy_inductor.errors import CompileCrash
from ipy_inductor.worker import exceptions
from ipy_inductor.worker.outcomes import Interrupted, Stopped, Unavailable

from . import remote


def compile_graph(recorder: Recorder, graph: RecordedGraph, in_kernel: Callable[[], Any], task: Task) -> Any:
    reason = "isolation is off"
    if recorder.options.isolation != "off":
        try:
            outcome = _in_worker(recorder, task)
        except (Stopped, Interrupted) as stop:
            raise remote.reported(recorder, stop, compiling=True) from None
        except (Uncarried, Unavailable) as error:
            reason = str(error)
        except Exception as error:
            reason = f"sending the graph failed: {type(error).__name__}: {error}"
        else:
            return _accept(recorder, task, outcome)
    graph.stay_in_kernel(recorder.options, reason)
    pool.settle()  # the kernel may need the memory of a worker that is ending
    return _in_kernel(recorder, graph, in_kernel)


def _in_kernel(recorder: Recorder, graph: RecordedGraph, compile_here: Callable[[], Any]) -> Any:
    graph.lines.clear()
    recorder.enter_stage("pass")
    recorder.tell("graph", graph.entry)
    with line_map.watching(functools.partial(remote.take_event, recorder, "kernel")) as watch:
        try:
            return compile_here()
        except (Exception, KeyboardInterrupt) as error:
            frames = incidents.frames_of(error)
            recorder.observe(error, lambda evidence: setattr(evidence, "suspects", watch.suspects(frames)))
            raise


def _in_worker(recorder: Recorder, task: Task) -> Outcome:
    nodes = fx_graphs.all_nodes(task.module)
    values = [node.meta.get("val") for node in nodes]
    uses_gpu = devices.any_gpu(value.device.type for value in values if isinstance(value, torch.Tensor))
    if reason := _why_not(task, nodes, uses_gpu):
        raise Uncarried(reason)
    state = State.take()
    state = dataclasses.replace(state, config=config.for_inductor(state.config))
    request = remote.Request(
        "ipy_inductor.bridge.jobs.compile:compile_graph",
        state,
        (task, Context.take(task.module)),
        "the graph",
        uses_gpu=uses_gpu,
        timeout=recorder.options.timeout,
    )
    recorder.enter_stage("pass", "worker")
    result, serializer = remote.run(request, remote.listener(recorder))
    outcome: Outcome = result
    if outcome.packed_error:
        outcome.error = exceptions.unpack(outcome.packed_error, serializer.unpack)
        if reason := _transports_fault(outcome.error):
            raise Uncarried(reason)
    mutations.apply(serializer.originals, outcome.mutated)
    return outcome


def _why_not(task: Task, nodes: list[Any], uses_gpu: bool) -> str | None:
    names = {getattr(node.target, "__name__", None) for node in nodes}
    if V.aot_compilation:
        return "AOTInductor builds its library from the real weights, which stay in the kernel"
    if task.options.get("fx_wrapper"):
        return "fx_wrapper makes a live module, not code that can be loaded"
    if uses_gpu and task.options.get("cpp_wrapper") and not inductor_config.triton.autotune_at_compile_time:
        return "cpp_wrapper without autotune_at_compile_time runs the graph on the real inputs"
    tunes = inductor_config.max_autotune or inductor_config.max_autotune_gemm
    if tunes and any(buffer.is_mkldnn for buffer in _attributes(task.module, nodes)):
        return "autotuning runs kernels on packed weights, which cannot be copied faithfully"
    if any(operators.is_collective(node.target) for node in nodes):
        return "collectives need the kernel's process group"
    if {"with_effects", "invoke_subgraph"} <= names:
        return "the effects of a nested compile region are known only in the kernel"
    return None


def _attributes(module: Any, nodes: list[Any]) -> list[torch.Tensor]:
    values = (getattr(module, node.target, None) for node in nodes if node.op == "get_attr")
    return [value for value in values if isinstance(value, torch.Tensor)]


def _transports_fault(error: BaseException) -> str | None:
    """Why a failure may be due only to the worker. The kernel then shows what really happens."""
    root = incidents.wrapped_in(error)[-1]
    text = f"{type(root).__name__}: {exceptions.text_of(root)}".partition("\n")[0]
    files = [frame.f_code.co_filename for frame in incidents.frames_of(error)]
    for one, _ in incidents.chain_of(error):
        if isinstance(one, Uncarried):
            return str(one)
    # The worker has only those of the notebook's names, modules and operators that the code mentions.
    lacks_a_name = (isinstance(root, (NameError, ImportError)) and _in_users_code(files)) or (
        isinstance(root, AttributeError) and ("_OpNamespace" in text or "'__main__'" in text)
    )
    is_ours = bool(files) and user_code.is_ours(files[-1])
    if lacks_a_name or is_ours or devices.is_workers_own(text):
        return f"it failed in the worker for a cause that the kernel may not have ({text})"
    return None


def _in_users_code(files: list[str]) -> bool:
    return any(map(user_code.is_user, files)) and not any(map(user_code.generated_key, files))


def _accept(recorder: Recorder, task: Task, outcome: Outcome) -> Any:
    """Leave the kernel as a compile of its own would have."""
    counters.add(outcome.counts)
    if GraphLowering.save_output_code is not None:
        for code in outcome.saved_code:
            GraphLowering.save_output_code(code)
    if (error := outcome.error) is not None:
        if any(type(one).__name__ == "BrokenProcessPool" for one, _ in incidents.chain_of(error)):
            error = passing_through_torch(CompileCrash)(
                "While compiling a graph, a process of Inductor's pool died"
            )
            error.__cause__ = outcome.error

        def amend(evidence: Evidence) -> None:
            evidence.process, evidence.suspects = "worker", outcome.suspects

        recorder.observe(error, amend)
        raise error
    recorder.enter_stage("build")
    shapes.add_guards(outcome.shape_env, outcome.guards)
    task.options["cudagraphs"].value = outcome.cudagraphs
    compiled = outcome.compiled
    compiled.fx_kwargs = task.options
    compiled.after_deserialization(CompiledFxGraphConstantsWithGm(task.module))
    return compiled
