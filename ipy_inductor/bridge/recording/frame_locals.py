"""What torch's frames know about a failure that its exception does not say."""

from __future__ import annotations

import contextlib
import dataclasses
import inspect
import re
import sys
from collections.abc import Callable, Sequence
from types import FrameType
from typing import TYPE_CHECKING, Any

from ipy_inductor import user_code
from ipy_inductor.diagnose.evidence import Evidence, Origin, Place, TracedNode, bound
from ipy_inductor.diagnose.rules.operators import CALLED_OPERATOR, CHECKED_OPERATOR

from . import features, provenance

if TYPE_CHECKING:
    import torch
    from torch._inductor.utils import InputType

Frames = Sequence[FrameType]  # outermost first

_IN_PLACE_OPERATORS = re.compile(
    r"setitem|i(?:add|sub|mul|matmul|truediv|floordiv|mod|pow|and|or|xor|[lr]shift)"
)


@dataclasses.dataclass(frozen=True)
class TensorLike:
    shape: tuple[int, ...]
    stride: tuple[int, ...]
    dtype: torch.dtype
    device: torch.device
    requires_grad: bool
    is_leaf: bool


@dataclasses.dataclass
class Operation:
    """A call that raised on fake tensors, with a `TensorLike` for each of them."""

    function: Callable[..., Any] | str  # a string names a method of the first argument
    args: tuple[Any, ...]
    kwargs: dict[str, Any]


def add_to(evidence: Evidence, frames: Frames) -> None:
    message = bound(evidence.root().message)
    in_backward = any(frame.f_code.co_name == "_engine_run_backward" for frame in frames)
    with if_still_there():
        if not evidence.traced or evidence.kind != "exception":
            evidence.traced = list(being_traced(frames).stack) or evidence.traced
        evidence.traced_module = evidence.traced_module or _exported_module(frames)
    with if_still_there():
        if (evidence.kind == "timeout" or in_backward or "mutat" in message) and (
            graph := _traced_graph(frames)
        ):
            evidence.nodes = [_traced_node(node) for node in graph.nodes if node.op.startswith("call")]
    with if_still_there():
        evidence.shares_backward = in_backward and _shares_backward(frames)
    with if_still_there():
        evidence.is_fullgraph = any(
            one["one_graph"] for one in locals_of(frames, "_dynamo/convert_frame.py", "_compile")
        )
    with if_still_there():
        if evidence.kind == "exception" and (graph := _traced_graph(frames)):
            evidence.features = features.used_in(graph)
    with if_still_there():
        if checked := CHECKED_OPERATOR.search(message) or CALLED_OPERATOR.search(message):
            evidence.fake_function = _fake_function("::".join(checked.groups()))


def if_still_there() -> contextlib.suppress:
    """Torch's variables change names between releases. That should cost one fact, not the diagnosis."""
    return contextlib.suppress(KeyError, AttributeError)


def being_traced(frames: Frames) -> Origin:
    """The user's code as Dynamo is following it, or as export is running it."""
    translators = dict.fromkeys(
        one["self"] for one in locals_of(frames, "_dynamo/symbolic_convert.py", "run")
    )
    if translators:
        summaries = (translator.frame_summary() for translator in translators)
        stack = tuple((one.filename, one.lineno or 0, one.name) for one in summaries)
        return Origin(stack, provenance.traced_module(frames), "", guess=False)
    starts = [n for n, frame in enumerate(frames) if _is_in(frame, "export/_trace.py", "_non_strict_export")]
    inside = frames[starts[0] :] if starts else ()
    places = [(frame.f_code.co_filename, frame.f_lineno, frame.f_code.co_name) for frame in inside]
    model = [place for place in places if not user_code.is_runtime(place[0]) or _is_layer(place)]
    return Origin(tuple(model), _exported_module(inside), "", guess=False)


def rejected_operation(frames: Frames) -> Operation | None:
    """The call on fake tensors that the exception came out of, if its sizes are all known."""
    calls = [
        *(
            (one["node"].target, one["args"], one["kwargs"])
            # Torch 2.16 raises the error anew, without the frames that are further in.
            for function in ("run_node", "_get_fake_value_impl")
            for one in locals_of(frames, "_dynamo/utils.py", function)
            if "args" in one
        ),
        *(
            (one["func"], one["args"], one["kwargs"] or {})
            for one in locals_of(frames, "_export/non_strict_utils.py", "__torch_function__")
        ),
    ]
    if not calls:
        return None
    function, args, kwargs = calls[0]
    try:
        return Operation(function, *sys.modules["torch.utils._pytree"].tree_map(_described, (args, kwargs)))
    except _Unknown:
        return None


def graph_inputs(frames: Frames) -> list[InputType] | None:
    """What Dynamo's graph was called with, if the failure came from that call."""
    calls = locals_of(frames, "_functorch/aot_autograd.py", "forward")
    return next((list(one["runtime_args"]) for one in calls if "runtime_args" in one), None)


class _Unknown(Exception):
    pass


def _described(value: Any) -> Any:
    torch = sys.modules["torch"]
    if isinstance(value, (torch.SymInt, torch.SymFloat, torch.SymBool)):
        if value.node.hint is None:
            raise _Unknown
        return _described(value.node.hint)
    if isinstance(value, slice):
        return slice(*map(_described, (value.start, value.stop, value.step)))
    if type(value).__name__ == "FakeTensor" and value.layout == torch.strided:
        shape, stride = (tuple(map(_described, sizes)) for sizes in (value.shape, value.stride()))
        return TensorLike(shape, stride, value.dtype, value.device, value.requires_grad, value.is_leaf)
    plain = (bool, int, float, complex, str, torch.dtype, torch.device, torch.memory_format, torch.Size)
    if value is None or value is ... or type(value) in plain:
        return value
    raise _Unknown


def _is_in(frame: FrameType, file: str, function: str) -> bool:
    return frame.f_code.co_name == function and frame.f_code.co_filename.replace("\\", "/").endswith(file)


def locals_of(frames: Frames, file: str, function: str) -> list[dict[str, Any]]:
    """Of the calls of one function, but for those that have been cleared."""
    return [dict(frame.f_locals) for frame in frames if _is_in(frame, file, function) and frame.f_locals]


def _is_layer(place: Place) -> bool:
    return place[2] == "forward" and "/torch/nn/" in place[0].replace("\\", "/")


def _exported_module(frames: Frames) -> str | None:
    names = [
        one.get("module_qualified_name") for one in locals_of(frames, "fx/_symbolic_trace.py", "call_module")
    ]
    return re.sub(r"^(?:_export_root|mod)\b\.?", "", names[-1] or "") or None if names else None


def _traced_graph(frames: Frames) -> torch.fx.Graph | None:
    """Dynamo's, finished and with the backend; or else one that is being traced, as far as it has got."""
    graphs = [
        *(one["gm"].graph for one in locals_of(frames, "_dynamo/output_graph.py", "_call_user_compiler")),
        *(one["self"].output.graph for one in locals_of(frames, "_dynamo/symbolic_convert.py", "run")[:1]),
        *(one["self"].graph for one in locals_of(frames, "fx/_symbolic_trace.py", "trace")),
        *(one["gm"].graph for one in locals_of(frames, "export/_trace.py", "_produce_guards_callback")),
    ]
    # Torch 2.16 empties Dynamo's graph once the failure has left it.
    return next((graph for graph in graphs if graph.nodes), None)


def _traced_node(node: torch.fx.Node) -> TracedNode:
    result = node.meta.get("example_value")
    written = node.kwargs.get("out") or (node.args[0] if node.args and _writes_in_place(node) else None)
    storages = frozenset(filter(None, map(_storage, (node, *node.all_input_nodes))))
    sizes = ", ".join(map(str, result.shape)) if _storage(node) else ""
    return TracedNode(provenance.origin_of(node), f"[{sizes}]", storages, _storage(written))


def _writes_in_place(node: torch.fx.Node) -> bool:
    name = node.target if isinstance(node.target, str) else getattr(node.target, "__name__", "")
    name = name.partition(".")[0]  # an overload's
    if name.endswith("_") and not name.endswith(("__", "requires_grad_")):
        return name not in ("and_", "or_", "not_", "is_")
    is_operator = getattr(node.target, "__module__", None) == "_operator"
    # `inplace` is the last argument of the activations and of dropout.
    is_flagged = node.kwargs.get("inplace") is True or (
        getattr(node.target, "__module__", None) == "torch.nn.functional" and node.args[-1] is True
    )
    return is_flagged or (is_operator and _IN_PLACE_OPERATORS.fullmatch(name) is not None)


def _storage(node: torch.fx.node.Argument) -> int | None:
    value = getattr(node, "meta", {}).get("example_value", "")
    is_dense = type(value).__name__ == "FakeTensor" and value.layout == sys.modules["torch"].strided
    return int(value.untyped_storage()._cdata) if is_dense else None


def _shares_backward(frames: Frames) -> bool:
    running = [one["ctx"] for one in locals_of(frames, "_aot_autograd/runtime_wrappers.py", "backward")]
    wanted = [
        getattr(tensor, "grad_fn", None)
        for one in locals_of(frames, "torch/autograd/__init__.py", "grad")
        for tensor in sys.modules["torch.utils._pytree"].tree_leaves(one["inputs"])
    ]
    compiled = [node for node in (*running, *wanted) if type(node).__name__ == "CompiledFunctionBackward"]
    return any(_differentiable_results(node) > 1 for node in compiled)


def _differentiable_results(node: torch.autograd.graph.Node) -> int:
    return sum(bool(output.requires_grad) for output in node._forward_cls.metadata.output_info)


def _fake_function(name: str) -> Place | None:
    definition = sys.modules["torch._library.custom_ops"].OPDEFS.get(name)
    kernel = sys.modules["torch._library.simple_registry"].singleton.find(name).fake_impl.kernel
    function = definition._abstract_fn if definition else kernel and inspect.unwrap(kernel.func)
    code = getattr(function, "__code__", None)
    if code is None or user_code.is_runtime(code.co_filename):
        return None
    return code.co_filename, code.co_firstlineno, code.co_name
