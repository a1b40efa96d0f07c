"""From FX nodes, and from the frames that handle them, to the user's lines."""

from __future__ import annotations

import collections
import functools
import re
import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from types import FrameType
from typing import TYPE_CHECKING, Any

from ipy_inductor.bridge.patching import P, R
from ipy_inductor.diagnose.evidence import NodeRow, Origin, Place, Suspect
from ipy_inductor.diagnose.stacks import parse_traceback

if TYPE_CHECKING:
    from torch.fx import Graph, Node

OWNER = "ipy_inductor_owner"  # in a loop-body node's meta: the FX node that it was lowered from
_NEIGHBOURS = 30
_SHORT_TYPES = {"float": "f", "bfloat": "bf", "int": "i", "uint": "u", "complex": "c"}


def owned(function: Callable[P, R], owner: Node, owners: list[Node]) -> Callable[P, R]:
    """While the result runs, `owner` is last in `owners`, and in a frame where `suspects_in` finds it."""

    def _owned(*args: P.args, **kwargs: P.kwargs) -> R:
        owners.append(owner)
        try:
            return function(*args, **kwargs)
        finally:
            owners.pop()

    vars(_owned)[OWNER] = owner
    return _owned


def origin_of(node: Node) -> Origin:
    """A node that a pass made may have no stack of its own; its nearest neighbour's is then a guess."""
    queue, seen = collections.deque([node]), {node}
    while queue and len(seen) < _NEIGHBOURS:
        near = queue.popleft()
        if stack := near.meta.get("stack_trace"):
            frames = _places(stack)
            modules = near.meta.get("nn_module_stack") or near.meta.get("fwd_nn_module_stack")
            return Origin(frames, _module_path(modules), _target(node), guess=near is not node)
        if node.op in ("placeholder", "output"):
            break
        queue.extend(fresh := [one for one in (*near.all_input_nodes, *near.users) if one not in seen])
        seen.update(fresh)
    # A model of torch's own layers has no line to show, but it has modules.
    modules = node.meta.get("nn_module_stack") or node.meta.get("fwd_nn_module_stack")
    return Origin((), _module_path(modules), _target(node), guess=True)


@functools.lru_cache(maxsize=1024)  # an unrolled loop has thousands of nodes with the same few stacks
def _places(stack: str) -> tuple[Place, ...]:
    return tuple(parse_traceback(stack))


def rows_of(graph: Graph, names: Mapping[Node, str]) -> list[NodeRow]:
    return [
        NodeRow(
            names[node],
            [names[one] for one in node.all_input_nodes],
            describe(node.meta.get("val")),
            getattr((node.meta.get("from_node") or [node])[0], "name", node.name),
            origin_of(node),
        )
        for node in graph.nodes
    ]


def describe(value: Any) -> str:
    if isinstance(value, (tuple, list)):
        return f"({', '.join(map(describe, value))})"
    if isinstance(value, sys.modules["torch"].Tensor):
        dtype = re.sub(
            r"^[a-z]+(?=\d)", lambda kind: _SHORT_TYPES.get(kind[0], kind[0]), str(value.dtype)[6:]
        )
        return f"{dtype}[{', '.join(map(str, value.shape))}]"
    return "" if value is None else str(value)[:80]


def suspects_in(frames: Sequence[FrameType], names: Mapping[Node, str] | None = None) -> list[Suspect]:
    """The nodes that a stack (outermost first) was working on, likeliest first."""
    found: dict[Node, bool] = {}
    for frame in reversed(frames):
        for node, certain in _nodes_in(frame):
            if node.meta.get("stack_trace") or node in (names or ()):
                found[node] = found.get(node, False) or certain
    ranked = sorted(found, key=lambda node: not found[node])[:12]
    return [Suspect((names or {}).get(node), origin_of(node), guess=not found[node]) for node in ranked]


def _nodes_in(frame: FrameType) -> Iterator[tuple[Node, bool]]:
    module = frame.f_globals.get("__name__") or ""
    if not module.startswith(
        (
            "torch.fx.interpreter",
            "torch._inductor",
            "torch._functorch",
            __name__,
        )
    ):
        return
    fx_node = sys.modules["torch.fx"].Node
    running = frame.f_code.co_name in ("run_node", "_owned")
    for name, value in list(frame.f_locals.items()):
        # By type alone: Inductor's handlers answer to any attribute.
        kinds = {kind.__name__ for kind in type(value).__mro__}
        if type(value) is fx_node:
            if OWNER in value.meta:
                yield value.meta[OWNER], True
            elif name in ("n", "node", "owner"):
                yield value, running and name != "node"
        elif name in ("self", "node", "node1", "node2", "match"):
            if "BaseSchedulerNode" in kinds:
                parts = [part.node for part in vars(value).get("snodes", [value]) if vars(part).get("node")]
                yield from ((one, False) for part in parts for one in reversed(list(part.origins)))
            elif "IRNode" in kinds:
                yield from ((one, False) for one in reversed(list(vars(value).get("origins", ()))))
            elif "Match" in kinds and type(value).__module__.startswith("torch"):
                yield from ((one, False) for one in value.nodes)


def _target(node: Node) -> str:
    if not node.op.startswith("call"):
        return str(node.op)
    target = node.target
    is_operator = type(target).__module__ == "torch._ops"
    return str(target) if is_operator else getattr(target, "__name__", None) or str(target)


def traced_module(frames: Sequence[FrameType]) -> str | None:
    """The module that Dynamo's innermost translator was in."""
    for frame in reversed(frames):
        if frame.f_code.co_name == "step" and frame.f_code.co_filename.endswith("symbolic_convert.py"):
            return _module_path(getattr(frame.f_locals.get("self"), "nn_module_stack", None))
    return None


def _module_path(stack: Mapping[str, tuple[str, type]] | None) -> str | None:
    if not stack:
        return None
    # Dynamo spells it as source: L['self']._modules['layers'][3].attn
    path = re.sub(r"^getattr\((.*), '(\w+)'\)", r"\1.\2", str(list(stack.values())[-1][0]))
    parts = [
        part
        for part in re.findall(r"\w+", path)
        if part not in ("_modules", "getattr", "_orig_mod", "_export_root")
    ]
    parts = parts[1:] if parts[:1] in (["L"], ["G"]) else parts
    if parts[:2] == ["args", "0"]:  # `self`, as a decorator's wrapper has it
        return ".".join(parts[2:]) or None
    return ".".join(parts[1:] if parts[:1] in (["self"], ["fn"]) else parts) or None
