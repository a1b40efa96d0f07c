"""Hooks around calls of compiled graphs, for trials."""

from __future__ import annotations

import sys
from typing import Any

from ipy_inductor.bridge.patching import Patch, Patches
from ipy_inductor.bridge.recording import triton_ir
from ipy_inductor.bridge.recording.graph import RecordedGraph, line_maps
from ipy_inductor.bridge.recording.recorder import Recorder
from ipy_inductor.report.record import new_graph

from .common import Original, hook
from .guard import TrialGuard


def first_call(recorder: Recorder, graph: RecordedGraph, compiled: Any, constants: Any) -> None:
    with recorder.shield("Reading Triton's IR"):
        triton_ir.add_compiled(graph, _module(compiled))
    options = recorder.options
    if options.trial == "off" or options.isolation == "off":
        if graph.captured and graph.role != "forward":
            graph.captured.unpin()
        return
    from ipy_inductor.bridge.isolation.trial import Trial

    trial = Trial(compiled, constants.unwrap(compiled), graph, options)
    TrialGuard.install(trial, recorder.observer.recorder_for)
    if options.trial == "always":
        recorder.trials[id(compiled)] = trial


@hook
def _every_call(recorder: Recorder, original: Original, compiled: Any, inputs: Any) -> Any:
    trial = None
    if recorder.options.trial == "always" and not isinstance(compiled.current_callable, TrialGuard):
        with recorder.shield("--trial always"):
            trial = _trial_for(recorder, compiled)
    if trial:
        try:
            trial.attempt(recorder, inputs)
        finally:
            if trial.has_crashed:
                TrialGuard.install(trial, recorder.observer.recorder_for)
    return original(compiled, inputs)


def _trial_for(recorder: Recorder, compiled: Any) -> Any:
    from ipy_inductor.bridge.isolation.trial import Trial

    if id(compiled) not in recorder.trials:
        frozen = {name: getattr(_module(compiled), name) for name in compiled.frozen_param_names}
        graph = compiled_earlier(compiled.cache_key, compiled.source_code)
        constants = {**(compiled.constants or {}), **frozen}
        recorder.trials[id(compiled)] = Trial(compiled, constants, graph, recorder.options)
    return recorder.trials[id(compiled)]


def compiled_earlier(key: str, code: str) -> RecordedGraph:
    graph = RecordedGraph(new_graph("compiled earlier"), "inference", key=key)
    graph.entry["reason"] = "it was compiled before this capture"
    graph.lines = line_maps.get(key, graph.lines)
    graph.add_code(code)
    return graph


def _module(compiled: Any) -> Any:
    return sys.modules.get(f"torch._inductor.runtime.compile_tasks.{compiled.cache_key}")


EVERY_CALL = Patches(
    Patch("torch._inductor.output_code", "CompiledFxGraph.__call__", _every_call, "--trial always")
)
