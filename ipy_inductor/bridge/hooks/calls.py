"""Hooks around calls of compiled graphs, for trials."""

from __future__ import annotations

import contextlib
import sys
from collections.abc import Callable, Iterator
from types import ModuleType
from typing import TYPE_CHECKING

from ipy_inductor.bridge import patch_points
from ipy_inductor.bridge.patching import Patch, Patches, R
from ipy_inductor.bridge.recording import triton_ir
from ipy_inductor.bridge.recording.graph import RecordedGraph, compiled_earlier
from ipy_inductor.bridge.recording.recorder import Recorder

from .common import hook
from .guard import TrialGuard

if TYPE_CHECKING:
    from torch._inductor.output_code import CompiledFxGraph, CompiledFxGraphConstants
    from torch._inductor.utils import InputType

    from ipy_inductor.bridge.isolation.trial import Trial

# For --trial always: those of each capture under way, by the id of the compiled graph.
_trials: dict[Recorder, dict[int, Trial]] = {}


@contextlib.contextmanager
def trying_every_call(recorder: Recorder) -> Iterator[None]:
    _trials[recorder] = {}
    try:
        yield
    finally:
        del _trials[recorder]


def first_call(
    recorder: Recorder, graph: RecordedGraph, compiled: CompiledFxGraph, constants: CompiledFxGraphConstants
) -> None:
    with recorder.shield("Reading Triton's IR"):
        triton_ir.add_compiled(graph, _module(compiled))
    options = recorder.options
    state, graph.state = graph.state, None
    if not options.has_trials:
        if graph.captured and graph.role != "forward":
            graph.captured.unpin()
        return
    from ipy_inductor.bridge.isolation.trial import Trial

    trial = Trial(compiled, constants.unwrap(compiled), graph, options, state)
    TrialGuard.install(trial, recorder.observer.recorder_opener())
    if recorder in _trials:
        _trials[recorder][id(compiled)] = trial


@hook
def _every_call(
    recorder: Recorder,
    original: Callable[[CompiledFxGraph, list[InputType]], R],
    compiled: CompiledFxGraph,
    inputs: list[InputType],
) -> R:
    trial = None
    if recorder in _trials and not isinstance(compiled.current_callable, TrialGuard):
        with recorder.shield("--trial always"):
            trial = _trial_for(recorder, compiled)
    if trial:
        try:
            trial.attempt(recorder, inputs)
        finally:
            if trial.has_crashed:
                TrialGuard.install(trial, recorder.observer.recorder_opener())
    return original(compiled, inputs)


def _trial_for(recorder: Recorder, compiled: CompiledFxGraph) -> Trial:
    from ipy_inductor.bridge.isolation.trial import Trial

    if id(compiled) not in _trials[recorder]:
        frozen = {name: getattr(_module(compiled), name) for name in compiled.frozen_param_names}
        graph = compiled_earlier(compiled.cache_key, compiled.source_code)
        constants = {**(compiled.constants or {}), **frozen}
        _trials[recorder][id(compiled)] = Trial(compiled, constants, graph, recorder.options, None)
    return _trials[recorder][id(compiled)]


def _module(compiled: CompiledFxGraph) -> ModuleType | None:
    return sys.modules.get(f"torch._inductor.runtime.compile_tasks.{compiled.cache_key}")


EVERY_CALL = Patches(Patch(patch_points.CALL_COMPILED, _every_call))
