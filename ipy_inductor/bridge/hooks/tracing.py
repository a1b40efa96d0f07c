"""Hooks in what traces a model besides Dynamo: torch.export, symbolic shapes, and AOTAutograd's backward."""

from __future__ import annotations

import sys
import traceback
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Concatenate

from ipy_inductor.bridge import patch_points
from ipy_inductor.bridge.patching import P, Patch, R
from ipy_inductor.bridge.recording import frame_locals, provenance
from ipy_inductor.bridge.recording.recorder import Recorder
from ipy_inductor.diagnose import stages
from ipy_inductor.diagnose.evidence import ShapeGuard

from . import dynamo
from .common import hook, observed

if TYPE_CHECKING:
    import sympy
    from torch.fx.experimental.symbolic_shapes import ShapeEnv

# Export prints this attribute of an exception, the graph so far, to stderr: a page for each layer.
_PRINTED = "partial_fx_graph"
_HELD_BACK = "_ipy_inductor_partial_graph"


@hook
def _export(recorder: Recorder, original: Callable[P, R], /, *args: P.args, **kwargs: P.kwargs) -> R:
    if recorder.timeline.activity:
        return original(*args, **kwargs)
    with recorder.timeline.active() as activity:
        with recorder.shield("Following export"):
            recorder.exported = True
            activity.compile_id, activity.call_site = "export", dynamo.call_site()
            recorder.timeline.enter_stage("trace")
        try:
            return observed(recorder, lambda: original(*args, **kwargs))
        except Exception as error:
            with recorder.shield("Following export"):
                if _HELD_BACK in vars(error):
                    vars(error)[_PRINTED] = vars(error).pop(_HELD_BACK)
                    recorder.logbook.log("kernel", "STDERR", str(vars(error)[_PRINTED]))
                incident = recorder.incidents.behind(error)
                if incident and stages.is_models_own(incident.evidence):
                    recorder.incidents.remove(incident)
            raise


@hook
def _trace_for_export(
    recorder: Recorder, original: Callable[P, R], /, *args: P.args, **kwargs: P.kwargs
) -> R:
    try:
        return original(*args, **kwargs)
    except Exception as error:
        activity = recorder.timeline.activity
        if recorder.divert and activity and activity.compile_id == "export" and _PRINTED in vars(error):
            vars(error)[_HELD_BACK] = vars(error).pop(_PRINTED)
        raise


@hook
def _log_guard(
    recorder: Recorder,
    original: Callable[Concatenate[ShapeEnv, str, sympy.Basic, P], R],
    shapes: ShapeEnv,
    prefix: str,
    guard: sympy.Basic,
    /,
    *args: P.args,
    **kwargs: P.kwargs,
) -> R:
    activity = recorder.timeline.activity
    if activity and activity.stage in ("trace", "aot"):
        with recorder.shield("Finding where a dimension was fixed"):
            frames = [frame for frame, _ in traceback.walk_stack(sys._getframe(1))][::-1]
            # A decomposition can fix a size too, while AOTAutograd interprets Dynamo's graph.
            nodes = provenance.suspects_in(frames) if activity.stage == "aot" else []
            if nodes or activity.stage == "trace":
                origin = nodes[0].origin if nodes else frame_locals.being_traced(frames)
                activity.shape_guards.append(ShapeGuard(str(guard), origin))
    return original(shapes, prefix, guard, *args, **kwargs)


@hook
def _set_stack_trace(recorder: Recorder, original: Callable[[Sequence[str]], R], stack: Sequence[str]) -> R:
    if activity := recorder.timeline.activity:
        with recorder.shield("Finding the forward line of a backward"):
            activity.differentiating = "".join(stack or ())
    return original(stack)


PATCHES = (
    Patch(patch_points.EXPORT, _export),
    Patch(patch_points.STRICT_EXPORT, _trace_for_export),
    Patch(patch_points.NON_STRICT_EXPORT, _trace_for_export),
    Patch(patch_points.LOG_GUARD, _log_guard),
    Patch(patch_points.SET_STACK_TRACE, _set_stack_trace),
)
