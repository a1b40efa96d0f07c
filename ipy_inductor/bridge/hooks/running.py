"""Hooks around calls of compiled graphs, for trials."""

from __future__ import annotations

import sys
from typing import Any

from ipy_inductor.bridge import triton_ir
from ipy_inductor.bridge.graph_run import GraphRun, line_maps
from ipy_inductor.bridge.guard import Guard
from ipy_inductor.bridge.patching import Patch, Patches
from ipy_inductor.bridge.recorder import Recorder
from ipy_inductor.report.record import new_graph

from .common import Original, hook


def first_call(recorder: Recorder, graph: GraphRun, compiled: Any, constants: Any) -> None:
    with recorder.shield("Reading Triton's IR"):
        triton_ir.add_compiled(graph, _module(compiled))
    options = recorder.options
    if options.trial == "off" or options.isolation == "off":
        if graph.program and graph.role != "forward":
            graph.program.unpin()
        return
    from ipy_inductor.bridge.trial import Trial

    trial = Trial(compiled, constants.unwrap(compiled), graph, options)
    Guard.install(trial, recorder.observer.recorder_for)
    if options.trial == "always":
        recorder.trials[id(compiled)] = trial


@hook
def _every_call(recorder: Recorder, original: Original, compiled: Any, inputs: Any) -> Any:
    trial = None
    if recorder.options.trial == "always" and not isinstance(compiled.current_callable, Guard):
        with recorder.shield("--trial always"):
            trial = _trial_for(recorder, compiled)
    if trial:
        try:
            trial.attempt(recorder, inputs)
        finally:
            if trial.has_crashed:
                Guard.install(trial, recorder.observer.recorder_for)
    return original(compiled, inputs)


def _trial_for(recorder: Recorder, compiled: Any) -> Any:
    from ipy_inductor.bridge.trial import Trial

    if id(compiled) not in recorder.trials:
        frozen = {name: getattr(_module(compiled), name) for name in compiled.frozen_param_names}
        graph = compiled_earlier(compiled.cache_key, compiled.source_code)
        constants = {**(compiled.constants or {}), **frozen}
        recorder.trials[id(compiled)] = Trial(compiled, constants, graph, recorder.options)
    return recorder.trials[id(compiled)]


def compiled_earlier(key: str, code: str) -> GraphRun:
    graph = GraphRun(new_graph("compiled earlier"), "inference", key=key)
    graph.entry["reason"] = "it was compiled before this capture"
    graph.lines = line_maps.get(key, graph.lines)
    graph.add_code(code)
    return graph


def _module(compiled: Any) -> Any:
    return sys.modules.get(f"torch._inductor.runtime.compile_tasks.{compiled.cache_key}")


EVERY_CALL = Patches(
    Patch("torch._inductor.output_code", "CompiledFxGraph.__call__", _every_call, "--trial always")
)
