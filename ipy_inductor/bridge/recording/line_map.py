"""Watch Inductor compile one graph: its stages, its nodes, and the node behind each generated statement.

Nothing here changes the generated text, so cache keys stay as they are.
"""

from __future__ import annotations

import contextlib
import dataclasses
import functools
import sys
import threading
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, Any, Concatenate, SupportsIndex

from ipy_inductor.bridge import patch_points
from ipy_inductor.bridge.patching import P, Patch, Patches, R
from ipy_inductor.diagnose.generated import match_statements
from ipy_inductor.report import notices
from ipy_inductor.report.record import Stage
from ipy_inductor.worker.messages import Listener

from . import provenance
from .events import (
    FeatureFailed,
    FeatureMissing,
    FusionListed,
    GuardAdded,
    KernelMapped,
    NodesListed,
    StageEntered,
)
from .provenance import OWNER

if TYPE_CHECKING:
    import sympy
    from torch._inductor import ir
    from torch._inductor.codegen.wrapper import PythonWrapperCodegen
    from torch._inductor.dependencies import Dep
    from torch._inductor.graph import GraphLowering
    from torch._inductor.scheduler import Scheduler
    from torch._inductor.utils import DeferredLineBase, IndentedBuffer
    from torch.fx import Node
    from torch.fx.experimental.symbolic_shapes import ShapeEnv
    from torch.fx.proxy import TracerBase


@dataclasses.dataclass
class LineMapper:
    emit: Listener
    names: dict[Node, str] = dataclasses.field(default_factory=dict)  # in the report
    owners: list[Node] = dataclasses.field(default_factory=list)  # whose loop bodies are being traced
    buffers: list[list[tuple[str, str]]] = dataclasses.field(default_factory=list)
    graphs: int = 0
    broken: bool = False


class _Local(threading.local):
    mapper: LineMapper | None = None


_local = _Local()


class _Tagged(str):
    """A generated line that knows its node. Inductor slices lines to dedent them."""

    node: Node

    def __getitem__(self, index: SupportsIndex | slice) -> str:
        return _tagged(super().__getitem__(index), self.node)

    def __reduce__(self) -> tuple[type[str], tuple[str]]:
        return str, (str.__str__(self),)


def _tagged(text: str, node: Node) -> str:
    line = _Tagged(text)
    line.node = node
    return line


@contextlib.contextmanager
def mapping(emit: Listener) -> Iterator[LineMapper]:
    outer, _local.mapper = _local.mapper, LineMapper(emit)
    try:
        with PATCHES.applied():
            for feature, name in PATCHES.missing.items():
                emit(FeatureMissing(feature, name))
            yield _local.mapper
    finally:
        _local.mapper = outer


def _shielded(
    observer: Callable[Concatenate[LineMapper, P], R], *args: P.args, **kwargs: P.kwargs
) -> R | None:
    """A fault of the observer's costs the line map, never the compile."""
    mapper = _local.mapper
    if mapper is None or mapper.broken:
        return None
    try:
        return observer(mapper, *args, **kwargs)
    except RecursionError:  # Inductor has used up the stack, and will say so itself
        return None
    except Exception as error:
        mapper.broken = True
        mapper.emit(FeatureFailed(patch_points.LOWER_GRAPH.feature, *notices.describe(error)))
        return None


def _before(point: patch_points.PatchPoint, observer: Callable[..., None], count: int) -> Patch:
    """The observer gets the first `count` arguments."""

    def hook(original: Callable[P, R], /, *args: P.args, **kwargs: P.kwargs) -> R:
        _shielded(observer, *(*args, *kwargs.values())[:count])
        return original(*args, **kwargs)

    return Patch(point, hook)


def _after(point: patch_points.PatchPoint, observer: Callable[..., None], count: int) -> Patch:
    def hook(original: Callable[P, R], /, *args: P.args, **kwargs: P.kwargs) -> R:
        result = original(*args, **kwargs)
        _shielded(observer, *(*args, *kwargs.values())[:count])
        return result

    return Patch(point, hook)


def _virtual() -> Any:
    return sys.modules["torch._inductor.virtualized"].V


def _stage(point: patch_points.PatchPoint, stage: Stage) -> Patch:
    return _before(point, lambda mapper: mapper.emit(StageEntered(stage)), 0)


def _guard_added(mapper: LineMapper, shapes: ShapeEnv, prefix: str, guard: sympy.Basic) -> None:
    if isinstance(node := getattr(_virtual().graph, "current_node", None), sys.modules["torch.fx"].Node):
        mapper.emit(GuardAdded(str(guard), provenance.origin_of(node)))


def _lowering_starts(mapper: LineMapper, lowering: GraphLowering) -> None:
    graph = lowering.module.graph
    if not mapper.graphs:
        mapper.emit(StageEntered("lowering"))
    prefix = f"{lowering.name or mapper.graphs}." if mapper.graphs else ""
    mapper.graphs += 1
    if next(iter(graph.nodes)) not in mapper.names:
        mapper.names.update({node: prefix + node.name for node in graph.nodes})
        mapper.emit(NodesListed(provenance.rows_of(graph, mapper.names)))


def _ir_node_made(mapper: LineMapper, node: ir.IRNode) -> None:
    """Loop bodies are traced long after lowering, so each remembers the node that it was made for."""
    function = vars(node).get("inner_fn")
    owner = getattr(_virtual().graph, "current_node", None) if function else None
    if function and owner is not None and OWNER not in getattr(function, "__dict__", ()):
        object.__setattr__(node, "inner_fn", provenance.owned(function, owner, mapper.owners))


def _store_function(
    original: Callable[[ir.ComputedBuffer], Callable[P, R]], buffer: ir.ComputedBuffer
) -> Callable[P, R]:
    store = original(buffer)
    owner = _shielded(lambda _: getattr(buffer.data.inner_fn, "__dict__", {}).get(OWNER))
    mapper = _local.mapper
    return provenance.owned(store, owner, mapper.owners) if owner is not None and mapper else store


def _current_owner() -> Node | None:
    current = getattr(_virtual().interpreter, "current_node", None)
    return current.meta.get(OWNER) if current is not None else None


def _create_node(
    original: Callable[Concatenate[TracerBase, P], Node],
    tracer: TracerBase,
    /,
    *args: P.args,
    **kwargs: P.kwargs,
) -> Node:
    node = original(tracer, *args, **kwargs)
    if type(tracer).__name__ == "LightTracer":
        _shielded(_stamp, node)
    return node


def _stamp(mapper: LineMapper, node: Node) -> None:
    if (owner := mapper.owners[-1] if mapper.owners else _current_owner()) is not None:
        node.meta[OWNER] = owner


def _line_written(mapper: LineMapper, buffer: IndentedBuffer, line: str | DeferredLineBase) -> None:
    text = line if isinstance(line, str) else vars(line).get("line") if hasattr(line, "__dict__") else None
    node = text.node if type(text) is _Tagged else _current_owner() if text else None
    if node is not None:
        written = buffer._lines[-1]
        if isinstance(written, str):
            buffer._lines[-1] = _tagged(written, node)
        else:
            written.line = _tagged(written.line, node)


def _text_made(mapper: LineMapper, buffer: IndentedBuffer) -> None:
    lines = (line if isinstance(line, str) else getattr(line, "line", None) for line in buffer._lines)
    tagged = [line for line in lines if type(line) is _Tagged and line.node in mapper.names]
    if tagged:
        mapper.buffers.append(
            [(part.strip(), mapper.names[line.node]) for line in tagged for part in line.split("\n")]
        )


def _kernel_defined(mapper: LineMapper, wrapper: PythonWrapperCodegen, name: str, body: str) -> None:
    """Inductor also generates variants that it throws away; the one that was kept matches best."""
    buffers, mapper.buffers = mapper.buffers, []
    if buffers:
        best = max(reversed(buffers), key=lambda statements: len(match_statements(statements, body)))
        mapper.emit(KernelMapped(name, best))


def _scheduled(mapper: LineMapper, scheduler: Scheduler) -> None:
    names = mapper.names
    lines: list[tuple[str, str | None]] = []
    for group in scheduler.nodes:
        lines.append((f"{group.get_name()}: {type(group).__name__}", None))
        for member in group.get_nodes():
            origins = [names[one] for one in getattr(member.node, "origins", ()) if one in names]
            owner = names.get(getattr(member.node, "origin_node", None), origins[-1] if origins else None)
            kind = type(vars(member.node).get("data", member.node)).__name__
            lines.append((f"  {member.get_name()}: {kind} of {', '.join(origins)}", owner))
            for verb, accesses in (
                ("reads", member.read_writes.reads),
                ("writes", member.read_writes.writes),
            ):
                lines += [(f"    {verb} {one.name}{_index(one)}", owner) for one in accesses]
    mapper.emit(FusionListed(lines))


def _index(access: Dep) -> str:
    return f"[{_printed(access.index)}]" if type(access).__name__ == "MemoryDep" else ""


@functools.lru_cache(maxsize=4096)
def _printed(index: sympy.Expr) -> str:
    """Printing is slow, and the same few recur."""
    return str(index)


PATCHES = Patches(
    _before(patch_points.LOWER_GRAPH, _lowering_starts, 1),
    _before(patch_points.LOG_GUARD, _guard_added, 3),
    _stage(patch_points.GENERATE_CODE, "codegen"),
    _stage(patch_points.BUILD_MODULE, "build"),
    _before(patch_points.SCHEDULE, _scheduled, 1),
    _after(patch_points.MAKE_IR_NODE, _ir_node_made, 1),
    Patch(patch_points.STORE_FUNCTION, _store_function),
    Patch(patch_points.CREATE_NODE, _create_node),
    _after(patch_points.WRITE_LINE, _line_written, 2),
    _after(patch_points.JOIN_LINES, _text_made, 1),
    _before(patch_points.DEFINE_KERNEL, _kernel_defined, 3),
)
