"""Whose fault a failure is: does the same graph, or the one operation that tracing rejected, run in eager?"""

from __future__ import annotations

import math

import torch
from torch.utils._pytree import tree_leaves

from ipy_inductor.bridge import devices
from ipy_inductor.bridge.carry import Uncarried, fx_graphs
from ipy_inductor.bridge.carry.state import State
from ipy_inductor.bridge.recording import provenance
from ipy_inductor.bridge.recording.frame_locals import Operation, TensorLike
from ipy_inductor.bridge.recording.incidents import Incident
from ipy_inductor.bridge.replay.eager import EagerError, RunGraph, RunOperation
from ipy_inductor.bridge.replay.inputs import count_missing
from ipy_inductor.diagnose.evidence import EagerRun
from ipy_inductor.report.record import Stage
from ipy_inductor.worker.outcomes import Interrupted, JobFailed, Stopped, Unavailable

from . import remote, repeatable

_SECONDS = 20  # the report waits for the answer
_TORCHS_MODULES = ("torch", "_operator", "builtins", "math")
# Tracing cannot go on, whatever eager does.
_NO_REJECTION = {
    "GuardOnDataDependentSymNode", "DataDependentOutputException", "DynamicOutputShapeException",
    "UnsupportedOperatorException", "UnsupportedFakeTensorException",
}  # fmt: skip


def ask(incident: Incident, stage: Stage, max_bytes: int) -> EagerRun | None:
    """None if it cannot be told without running the user's Python again, or in the time."""
    try:
        with repeatable.outside_modes():
            if stage != "trace":
                return _about_graph(incident, stage, max_bytes)
            kinds = {kind for raised in incident.evidence.chain for kind in raised.bases}
            if incident.operation and not kinds & _NO_REJECTION:
                return _about_operation(incident.operation, max_bytes)
    except JobFailed:
        raise
    except (Uncarried, Unavailable, Stopped, Interrupted):
        pass
    return None


def _about_operation(operation: Operation, max_bytes: int) -> EagerRun | None:
    tensors = [one for one in tree_leaves((operation.args, operation.kwargs)) if isinstance(one, TensorLike)]
    size = sum(math.prod(one.shape) * one.dtype.itemsize for one in tensors)
    if size > max_bytes or not _is_torchs(operation.function):
        return None
    uses_gpu = devices.any_gpu(one.device.type for one in tensors)
    error = _run(remote.Request(RunOperation(operation), State.take().for_running(), uses_gpu, _SECONDS))
    return EagerRun(error.text if error else None)


def _about_graph(incident: Incident, stage: Stage, max_bytes: int) -> EagerRun | None:
    captured = incident.captured
    if captured is None:
        return None
    module = captured.original
    # At run time, the inputs that the graph was compiled with may be those of an earlier call.
    values = incident.inputs if stage == "run" else captured.inputs()
    if values is None or len(values) != len(captured.inputs()) or count_missing(module, values):
        return None
    calls = (node for node in fx_graphs.all_nodes(module) if node.op in ("call_function", "call_module"))
    if not all(node.op == "call_function" and _is_torchs(node.target) for node in calls):
        return None
    repeatable.refuse_unless_repeatable([], [*values, *module.state_dict().values()], max_bytes)
    computed = [n for n, value in enumerate(values) if isinstance(value, torch.Tensor) and value.grad_fn]
    is_backward = bool(
        incident.evidence.differentiating or (incident.graph and incident.graph.role == "backward")
    )
    job = RunGraph(module, values, computed, is_backward)
    error = _run(remote.Request(job, captured.state.for_running(), captured.uses_gpu, _SECONDS))
    if error is None:
        return EagerRun(None)
    node = next((node for node in module.graph.nodes if node.name == error.node), None)
    return EagerRun(error.text, error.in_backward, provenance.origin_of(node) if node else None)


def _run(request: remote.Request[EagerError | None]) -> EagerError | None:
    return remote.run(request, lambda event: None)[0]


def _is_torchs(target: torch.fx.node.Target) -> bool:
    """Neither a custom operator, a collective, nor a function that was allowed into the graph."""
    if isinstance(target, (torch._ops.OpOverload, torch._ops.OpOverloadPacket)):
        return str(target).startswith(("aten.", "prims.")) and "_print" not in str(target)
    if isinstance(target, str) or getattr(target, "__objclass__", None) is torch._C.TensorBase:
        return True
    module = getattr(target, "__module__", None) or ""
    is_custom = module.startswith(("torch._library", "torch.distributed")) or "triton" in str(target)
    return module.partition(".")[0] in _TORCHS_MODULES and not is_custom
