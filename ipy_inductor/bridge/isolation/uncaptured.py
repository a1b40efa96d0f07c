"""After a failure in an ordinary cell, find the call and the graph in the frames that the exception has kept."""

from __future__ import annotations

import ast
import contextlib
import functools
import traceback
from collections.abc import Iterator, Sequence
from types import FrameType
from typing import Any

import torch
from torch._inductor.utils import InputType

from ipy_inductor import user_code
from ipy_inductor.bridge.recording import incidents
from ipy_inductor.bridge.recording.calls import kept_call
from ipy_inductor.bridge.recording.calls.kept_call import KeptCall
from ipy_inductor.bridge.recording.captured_graph import CapturedGraph
from ipy_inductor.bridge.recording.graph import RecordedGraph
from ipy_inductor.bridge.recording.recorder import Recorder
from ipy_inductor.bridge.replay import graph_variants
from ipy_inductor.bridge.replay.settings import INDUCTOR
from ipy_inductor.bridge.replay.variant import Variant
from ipy_inductor.diagnose import stages, syntax

from . import replayer

_MODES = (torch.no_grad, torch.enable_grad, torch.set_grad_enabled, torch.inference_mode, torch.autocast)


def recover(recorder: Recorder, error: BaseException, *, use_worker: bool) -> None:
    """Give the recorder what a capture would have kept. None of the user's Python is run again."""
    evidence = incidents.evidence_of(error, live=False)
    if not stages.is_about_compiling(evidence):
        return
    callers = list(traceback.walk_tb(error.__traceback__))
    position = next((n for n, (frame, _) in enumerate(callers) if kept_call.is_wrapper(frame)), None)
    with contextlib.ExitStack() as stack:
        for frame, line in callers[:position]:
            for context in _contexts_around(frame, line):
                stack.enter_context(context)
        if position is not None:
            recorder.calls.append(KeptCall.of(callers[position][0], callers[:position]))
        captured = _graph_in(error)
    if captured is None:
        return
    captured.call = recorder.calls[-1] if recorder.calls else None
    graph = recorder.graphs.add(_compile_id(error), "inference")
    graph.captured, graph.entry["reason"] = captured, "the cell was not captured"
    graph.add_artifact(
        "Dynamo graph", "python", "dynamo", captured.original.print_readable(print_output=False)
    )
    with recorder.timeline.working_on(graph):
        recorder.incidents.add(error, evidence)
    evidence.stage = stages.stage_of(evidence)
    if evidence.stage == "build" and use_worker:
        _generate_again(graph, captured, recorder.options.timeout)


def _generate_again(graph: RecordedGraph, captured: CapturedGraph, timeout: float | None) -> None:
    """A compiler's message names a generated line, and only generating it shows whose that is."""
    sender = replayer.of_graph(captured, replayer.Conditions(timeout=timeout))
    if lowered := replayer.compile_only(sender, Variant())[1].lowered:
        lowered.fill(graph)


def _compile_id(error: BaseException) -> str:
    """Such as "0/0", by which torch's logs know the graph."""
    ids = (frame.f_locals.get("compile_id") for frame in _compilers_frames(error))
    return str(next(filter(None, ids), 1))


def _compilers_frames(error: BaseException) -> list[FrameType]:
    """Torch cuts its own frames from the traceback, but the first that it keeps still leads back to them."""
    innermost = vars(error).get("first_useful_frame")
    return [frame for frame, _ in traceback.walk_stack(innermost)] if innermost else []


def _graph_in(error: BaseException) -> CapturedGraph | None:
    frames = _compilers_frames(error)
    for frame in frames:
        if frame.f_code.co_name == "compile_fx" and "model_" in frame.f_locals:
            module, values = frame.f_locals["model_"], frame.f_locals["example_inputs_"]
            # Torch 2.16 empties Dynamo's graph once the failure has left it.
            captured = (
                CapturedGraph.take(module, values) if module.graph.nodes else _inductors_graph_in(frames)
            )
            if captured is None:
                return None
            captured.state.config = {**captured.state.config, **_options_in(frames)}
            return captured
    # A backward is compiled at its first use, long after its call has returned.
    for frame in frames:
        if {"bw_module", "placeholder_list"} <= frame.f_locals.keys():
            return _from_aten(frame.f_locals["bw_module"], frame.f_locals["placeholder_list"])
    return None


def _inductors_graph_in(frames: list[FrameType]) -> CapturedGraph | None:
    given = (frame.f_locals for frame in frames if frame.f_code.co_name == "_compile_fx_inner")
    return next((_from_aten(one["gm"], one["example_inputs"]) for one in given), None)


def _from_aten(module: torch.fx.GraphModule, fake_inputs: Sequence[InputType]) -> CapturedGraph:
    values = [None if torch.is_tensor(one) else one for one in fake_inputs]
    with torch.no_grad():
        captured = CapturedGraph.take(graph_variants.from_aten(module), values)
    captured.uses_gpu = torch.cuda.is_initialized()
    return captured


def _options_in(frames: list[FrameType]) -> dict[tuple[str, str], Any]:
    given = (frame.f_locals.get("config_patches") for frame in frames if frame.f_code.co_name == "compile_fx")
    return {(INDUCTOR, key): value for one in given for key, value in (one or {}).items()}


def _contexts_around(frame: FrameType, line: int) -> Iterator[contextlib.AbstractContextManager[None]]:
    """The modes and settings that were in force there, made anew: the blocks have ended since."""
    if frame.f_code.co_name == "decorate_context" and "ctx_factory" in frame.f_locals:
        yield frame.f_locals["ctx_factory"]()
    elif frame.f_code.co_name == "decorate_autocast" and "autocast_instance" in frame.f_locals:
        yield frame.f_locals["autocast_instance"]
    elif user_code.is_user(frame.f_code.co_filename):
        for call in _with_items(frame, line):
            # Its names may be gone, or stand for other things by now.
            with contextlib.suppress(NameError, AttributeError, TypeError, ValueError):
                if _is_torchs_context(_value(call.func, frame)):
                    keywords = {one.arg or "": _value(one.value, frame) for one in call.keywords}
                    yield _value(call.func, frame)(*(_value(one, frame) for one in call.args), **keywords)


def _with_items(frame: FrameType, line: int) -> Iterator[ast.Call]:
    code = frame.f_code
    for node in syntax.statements((code.co_filename, line, code.co_name)):
        if isinstance(node, ast.With) and node.lineno >= code.co_firstlineno:
            yield from (item.context_expr for item in node.items if isinstance(item.context_expr, ast.Call))


def _is_torchs_context(maker: Any) -> bool:
    is_setting = isinstance(getattr(maker, "__self__", None), torch.utils._config_module.ConfigModule)
    return (is_setting and maker.__name__ == "patch") or (
        isinstance(maker, type) and issubclass(maker, _MODES)
    )


def _value(node: ast.expr, frame: FrameType) -> Any:
    """Of a literal or a dotted name. Raises ValueError for anything that would run code."""
    if not isinstance(node, (ast.Name, ast.Attribute)):
        return ast.literal_eval(node)
    first, *rest = ast.unparse(node).split(".")
    names = {**frame.f_globals, **frame.f_locals}
    if first not in names:
        raise NameError(first)
    return functools.reduce(getattr, rest, names[first])
