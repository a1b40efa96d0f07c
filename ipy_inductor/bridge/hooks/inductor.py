"""Hooks in Inductor: each graph from Dynamo, each graph from AOTAutograd, and each compiled result."""

from __future__ import annotations

import dataclasses
import sys
from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, Any, Concatenate

from ipy_inductor.bridge import patch_points
from ipy_inductor.bridge.patching import P, Patch, R
from ipy_inductor.bridge.recording import history, trace
from ipy_inductor.bridge.recording.graph import RecordedGraph, Role
from ipy_inductor.bridge.recording.recorder import Recorder
from ipy_inductor.bridge.recording.timeline import Activity
from ipy_inductor.errors import InductorCompileError
from ipy_inductor.report.record import Stage

from . import calls, dynamo
from .common import hook, observed

if TYPE_CHECKING:
    import torch
    from torch._inductor.output_code import CompiledFxGraph, CompiledFxGraphConstants
    from torch._inductor.utils import InputType


@hook
def _compile_fx(
    recorder: Recorder,
    original: Callable[..., Callable[..., R]],
    module: torch.fx.GraphModule,
    inputs: list[InputType],
    /,
    *args: Any,
    **kwargs: Any,
) -> Callable[..., R]:
    if kwargs.get("config_patches"):  # it applies them and calls itself again
        return original(module, inputs, *args, **kwargs)
    with recorder.timeline.active() as activity:
        captured = None
        with recorder.shield("Keeping the captured graph"):
            from ipy_inductor.bridge.recording.captured_graph import CapturedGraph

            activity.call_site = activity.call_site or dynamo.call_site()
            captured = CapturedGraph.take(module, inputs)
            history.captured_graphs[captured.name] = captured
            captured.call = dynamo.keep_call(recorder)
            recorder.config.update(captured.state.changed_settings())
        activity.captured = captured
        recorder.timeline.enter_stage("aot")
        compiled = observed(recorder, lambda: original(module, inputs, *args, **kwargs))
        # What AOTInductor gives is files. Its package is checked once it has been loaded.
        if (
            captured
            and callable(compiled)
            and not sys.modules["torch._inductor.virtualized"].V.aot_compilation
        ):
            with recorder.shield("--check"):
                compiled = recorder.wrap_compiled(captured, compiled) if recorder.wrap_compiled else compiled
        return compiled


@hook
def _compile_fx_inner(
    recorder: Recorder, original: Callable[P, R], /, *args: P.args, **kwargs: P.kwargs
) -> R:
    with recorder.timeline.active() as activity:
        if (graph := _new_graph(recorder, activity, kwargs)) is None:
            return original(*args, **kwargs)
        with recorder.timeline.working_on(graph):
            try:
                compiled = observed(recorder, lambda: original(*args, **kwargs))
            except Exception as error:
                inner = vars(error).get("inner_exception")
                if isinstance(inner, InductorCompileError):
                    raise inner from None
                raise
        # Only now: with dynamic shapes, a backward that fails is compiled again at its first use.
        if graph.role == "backward":
            history.awaiting_backward.discard(graph.pair)
        return compiled


def _new_graph(recorder: Recorder, activity: Activity, options: Mapping[str, Any]) -> RecordedGraph | None:
    """`options` are Inductor's own for the graph."""
    with recorder.shield(patch_points.COMPILE_FX_INNER.feature):
        role: Role = "inference" if options.get("is_inference") else "forward"
        role = "backward" if options.get("is_backward") else role
        graph = _listed_graph(recorder, _origin_of(activity, role, options.get("graph_id")), role)
        graph.pair = options.get("graph_id")
        recorder.timeline.graph_changed(graph)
        return graph
    return None


def _origin_of(activity: Activity, role: Role, pair: int | None) -> Activity:
    """A backward is compiled at its first use, perhaps cells after the frame that it comes of."""
    if role == "forward" and pair is not None:
        kept = dataclasses.replace(activity, spans=[], artifacts=dict(activity.artifacts))
        history.awaiting_backward.put(pair, kept)
    return history.awaiting_backward.get(pair, activity) if role == "backward" else activity


def _listed_graph(recorder: Recorder, activity: Activity, role: Role) -> RecordedGraph:
    compile_id = activity.compile_id
    if compile_id == "?":
        compile_id = str(
            sys.modules["torch._guards"].CompileContext.current_compile_id() or len(recorder.graphs)
        )
    graph = recorder.graphs.add(f"{compile_id} {'backward' if role == 'backward' else 'forward'}", role)
    graph.captured, graph.call_site = activity.captured, activity.call_site or dynamo.call_site()
    graph.entry["function"] = activity.function[2] if activity.function else ""
    # Until it is known to need the kernel: a cache hit compiles nothing anywhere.
    if recorder.options.isolation == "off":
        graph.entry["reason"] = "isolation is off"
    elif not patch_points.CODEGEN_AND_COMPILE.probe():
        graph.entry["reason"] = f"this torch has no {patch_points.CODEGEN_AND_COMPILE.name}"
    graph.entry["isolated"] = graph.entry["reason"] is None
    if graph.captured:
        graph.captured.graphs.append(graph.entry)
    for name, text in activity.artifacts.items():
        title, artifact_role, roles = trace.ARTIFACTS[name]
        if role in roles:
            graph.add_artifact(title, "python", artifact_role, text)
    return graph


@hook
def _codegen_and_compile(
    recorder: Recorder, original: Callable[P, CompiledFxGraph], /, *args: P.args, **kwargs: P.kwargs
) -> CompiledFxGraph:
    with recorder.timeline.active() as activity:
        if (graph := activity.graph or _new_graph(recorder, activity, {"is_inference": True})) is None:
            return original(*args, **kwargs)
        graph.generated, job = True, None
        with recorder.shield(patch_points.CODEGEN_AND_COMPILE.feature):
            from ipy_inductor.bridge.isolation.compile import compile_graph
            from ipy_inductor.bridge.jobs.compile import Compile

            job = Compile.of_call(*args, **kwargs)
        if job is None:
            graph.stay_in_kernel(recorder.options, "this torch is not understood")
            return original(*args, **kwargs)
        with recorder.timeline.working_on(graph):
            return compile_graph(recorder, graph, lambda: original(*args, **kwargs), job)


@hook
def _post_compile(
    recorder: Recorder,
    original: Callable[Concatenate[CompiledFxGraph, list[InputType], CompiledFxGraphConstants, P], R],
    compiled: CompiledFxGraph,
    /,
    example_inputs: list[InputType],
    constants: CompiledFxGraphConstants,
    *args: P.args,
    **kwargs: P.kwargs,
) -> R:
    result = original(compiled, example_inputs, constants, *args, **kwargs)
    with recorder.shield("Following a compiled graph"), recorder.timeline.active() as activity:
        # There is none yet after a hit in AOTAutograd's cache.
        if graph := activity.graph or _new_graph(
            recorder, activity, {**compiled.fx_kwargs, "graph_id": None}
        ):
            with recorder.timeline.working_on(graph):
                pass  # hands it the stages so far
            if not graph.generated and patch_points.CODEGEN_AND_COMPILE.probe():
                graph.add_cached(compiled)
            graph.remember(compiled.cache_key)
            # After the original, whose CUDA-graph and alignment wrappers hold on to the callable.
            calls.first_call(recorder, graph, compiled, constants)
    return result


def _in_stage(point: patch_points.PatchPoint, stage: Stage) -> Patch:
    @hook
    def run(recorder: Recorder, original: Callable[P, R], /, *args: P.args, **kwargs: P.kwargs) -> R:
        with recorder.timeline.active() as activity:
            outer = activity.stage
            recorder.timeline.enter_stage(stage)
            result = observed(recorder, lambda: original(*args, **kwargs))
            recorder.timeline.enter_stage(outer)
            return result

    return Patch(point, run)


PATCHES = (
    Patch(patch_points.COMPILE_FX, _compile_fx),
    Patch(patch_points.COMPILE_FX_INNER, _compile_fx_inner),
    Patch(patch_points.CODEGEN_AND_COMPILE, _codegen_and_compile),
    _in_stage(patch_points.PRE_GRAD_PASSES, "pass"),
    _in_stage(patch_points.JOINT_PASSES, "pass"),
    Patch(patch_points.POST_COMPILE, _post_compile),
    _in_stage(patch_points.LOAD_PACKAGE, "build"),
)
