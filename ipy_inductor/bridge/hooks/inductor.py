"""Hooks in Inductor: each graph from Dynamo, each graph from AOTAutograd, and each compiled result."""

from __future__ import annotations

import collections
import dataclasses
import sys
from typing import Any

from ipy_inductor.bridge.patching import Patch
from ipy_inductor.bridge.recording import trace
from ipy_inductor.bridge.recording.graph import RecordedGraph
from ipy_inductor.bridge.recording.recorder import Activity, Recorder
from ipy_inductor.errors import InductorCompileError
from ipy_inductor.report.record import Stage

from . import calls, dynamo
from .common import Original, hook, observed

_BACKWARDS_KEPT = 32
# A backward graph is compiled at its first use, perhaps cells later. By Inductor's id for the pair.
awaiting_backward: collections.OrderedDict[Any, Activity] = collections.OrderedDict()


@hook
def _compile_fx(
    recorder: Recorder, original: Original, module: Any, inputs: Any, /, *args: Any, **kwargs: Any
) -> Any:
    if kwargs.get("config_patches"):  # it applies them and calls itself again
        return original(module, inputs, *args, **kwargs)
    with recorder.active() as activity:
        captured = None
        with recorder.shield("Keeping the captured graph"):
            from ipy_inductor.bridge.carry import config
            from ipy_inductor.bridge.recording.captured_graph import CapturedGraph

            recorder.config.update(config.changed())
            captured = CapturedGraph.take(module, inputs)
        activity.captured = captured
        activity.call_site = activity.call_site or dynamo.call_site()
        recorder.enter_stage("aot")
        compiled = observed(recorder, lambda: original(module, inputs, *args, **kwargs))
        if captured and callable(compiled):
            with recorder.shield("--check"):
                compiled = recorder.observer.wrap_compiled(recorder, captured, compiled)
        return compiled


@hook
def _compile_fx_inner(recorder: Recorder, original: Original, /, *args: Any, **options: Any) -> Any:
    with recorder.active() as activity:
        graph = _new_graph(recorder, activity, _role(options), options.get("graph_id"))
        with recorder.working_on(graph):
            try:
                compiled = observed(recorder, lambda: original(*args, **options))
            except Exception as error:
                inner = vars(error).get("inner_exception")
                if isinstance(inner, InductorCompileError):
                    raise inner from None
                raise
        # Only now: with dynamic shapes, a backward that fails is compiled again at its first use.
        if graph.role == "backward":
            awaiting_backward.pop(options.get("graph_id"), None)
        return compiled


def _role(options: dict[str, Any]) -> str:
    if options.get("is_backward"):
        return "backward"
    return "inference" if options.get("is_inference") else "forward"


def _new_graph(recorder: Recorder, activity: Activity, role: str, pair: Any) -> RecordedGraph:
    if role == "forward" and pair is not None:
        awaiting_backward[pair] = dataclasses.replace(activity, spans=[], artifacts=dict(activity.artifacts))
        if len(awaiting_backward) > _BACKWARDS_KEPT:
            awaiting_backward.popitem(last=False)
    elif role == "backward":
        activity = awaiting_backward.get(pair, activity)
    compile_id = activity.compile_id
    if compile_id == "?":
        compile_id = str(
            sys.modules["torch._guards"].CompileContext.current_compile_id() or len(recorder.graphs)
        )
    graph = recorder.add_graph(f"{compile_id} {'backward' if role == 'backward' else 'forward'}", role)
    graph.captured, graph.call_site = activity.captured, activity.call_site or dynamo.call_site()
    # Until it is known to need the kernel: a cache hit compiles nothing anywhere.
    graph.entry["isolated"] = True
    if recorder.options.isolation == "off":
        graph.stay_in_kernel(recorder.options, "isolation is off")
    elif not hasattr(sys.modules.get(_MODULE), "fx_codegen_and_compile"):
        graph.stay_in_kernel(recorder.options, "this torch has no fx_codegen_and_compile")
    if graph.captured:
        graph.captured.graphs.append(graph.entry)
    for name, text in activity.artifacts.items():
        title, artifact_role, roles = trace.ARTIFACTS[name]
        if role in roles:
            graph.add_artifact(title, "python", artifact_role, text)
    recorder.tell("graph", graph.entry)
    return graph


@hook
def _codegen_and_compile(recorder: Recorder, original: Original, /, *args: Any, **kwargs: Any) -> Any:
    with recorder.active() as activity:
        graph = activity.graph or _new_graph(recorder, activity, "inference", None)
        graph.generated = True
        try:
            from ipy_inductor.bridge.isolation.compile import compile_graph
            from ipy_inductor.bridge.jobs.compile import Task

            options = dict(kwargs)
            task = Task(*args, region_name=options.pop("compile_region_name", None), options=options)  # type: ignore[misc]
        except Exception as error:
            graph.stay_in_kernel(
                recorder.options, f"this torch is not understood ({type(error).__name__}: {error})"
            )
        else:
            with recorder.working_on(graph):
                return compile_graph(recorder, graph, lambda: original(*args, **kwargs), task)
        return original(*args, **kwargs)


@hook
def _post_compile(recorder: Recorder, original: Original, compiled: Any, /, *args: Any, **kwargs: Any) -> Any:
    """Every graph passes here, whichever cache it came from."""
    result = original(compiled, *args, **kwargs)
    with recorder.shield("Following a compiled graph"), recorder.active() as activity:
        graph = activity.graph
        if graph is None:  # a hit in AOTAutograd's cache
            graph = _new_graph(recorder, activity, _role(compiled.fx_kwargs), None)
            with recorder.working_on(graph):
                pass  # hands it the stages so far
        if not graph.generated and hasattr(sys.modules[_MODULE], "fx_codegen_and_compile"):
            graph.add_cached(compiled)
        graph.remember(compiled.cache_key)
        # After the original, whose CUDA-graph and alignment wrappers hold on to the callable.
        calls.first_call(recorder, graph, compiled, kwargs.get("constants") or args[1])
    return result


def _in_stage(stage: Stage) -> Any:
    @hook
    def run(recorder: Recorder, original: Original, /, *args: Any, **kwargs: Any) -> Any:
        with recorder.active() as activity:
            outer = activity.stage
            recorder.enter_stage(stage)
            result = observed(recorder, lambda: original(*args, **kwargs))
            recorder.enter_stage(outer)
            return result

    return run


_MODULE = "torch._inductor.compile_fx"
_STAGES = "The timeline of stages"
PATCHES = (
    Patch(_MODULE, "compile_fx", _compile_fx, "Checking, minimizing and workarounds"),
    Patch(_MODULE, "_compile_fx_inner", _compile_fx_inner, "Following graphs"),
    Patch(_MODULE, "fx_codegen_and_compile", _codegen_and_compile, "Isolation"),
    Patch(_MODULE, "_recursive_pre_grad_passes", _in_stage("pass"), _STAGES),
    Patch(_MODULE, "_recursive_joint_graph_passes", _in_stage("pass"), _STAGES),
    Patch("torch._inductor.output_code", "CompiledFxGraph.post_compile", _post_compile, "Trials"),
    Patch("torch._inductor.package", "load_package", _in_stage("build"), "Following AOTInductor's loading"),
)
