"""LineMapper Inductor compile one graph: its stages, its nodes, and the node behind each generated statement.

Nothing here changes the generated text, so cache keys stay as they are.
"""

from __future__ import annotations

import contextlib
import dataclasses
import functools
import sys
import threading
from collections.abc import Callable, Iterator
from types import FrameType
from typing import Any

from ipy_inductor.bridge.patching import Patch, Patches
from ipy_inductor.diagnose.evidence import Suspect
from ipy_inductor.diagnose.generated import match_statements

from . import provenance
from .provenance import OWNER

Emit = Callable[[str, Any], Any]


@dataclasses.dataclass
class LineMapper:
    emit: Emit
    names: dict[Any, str] = dataclasses.field(default_factory=dict)  # FX node -> its name in the report
    owners: list[Any] = dataclasses.field(default_factory=list)
    buffers: list[list[tuple[str, str]]] = dataclasses.field(default_factory=list)
    graphs: int = 0
    broken: bool = False

    def suspects(self, frames: list[FrameType]) -> list[Suspect]:
        return provenance.suspects_in(frames, self.names)


class _Local(threading.local):
    watch: LineMapper | None = None


_local = _Local()


class _Tagged(str):
    """A generated line that knows its node. Inductor slices lines to dedent them."""

    node: Any

    def __getitem__(self, index: Any) -> str:
        return _tagged(super().__getitem__(index), self.node)

    def __reduce__(self) -> tuple[Any, ...]:
        return str, (str.__str__(self),)


def _tagged(text: str, node: Any) -> str:
    line = _Tagged(text)
    line.node = node
    return line


@contextlib.contextmanager
def watching(emit: Emit) -> Iterator[LineMapper]:
    outer, _local.watch = _local.watch, LineMapper(emit)
    try:
        with PATCHES.applied():
            for feature, name in PATCHES.missing.items():
                emit("missing", (feature, name))
            yield _local.watch
    finally:
        _local.watch = outer


def _note(function: Callable[..., Any], *args: Any) -> Any:
    """Call one of our observers. Its fault costs the line map, never the compile."""
    watch = _local.watch
    if watch is None or watch.broken:
        return None
    try:
        return function(watch, *args)
    except Exception as error:
        if not isinstance(error, RecursionError):
            watch.broken = True
            watch.emit(
                "notice", f"Mapping generated code to your lines failed: {type(error).__name__}: {error}"
            )
        return None


def _before(observer: Callable[..., None]) -> Callable[..., Any]:
    def hook(original: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
        _note(observer, *args, *kwargs.values())
        return original(*args, **kwargs)

    return hook


def _after(observer: Callable[..., None]) -> Callable[..., Any]:
    def hook(original: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
        result = original(*args, **kwargs)
        _note(observer, result, *args, *kwargs.values())
        return result

    return hook


def _virtual() -> Any:
    return sys.modules["torch._inductor.virtualized"].V


def _stage(stage: str) -> Callable[..., Any]:
    return _before(lambda watch, *_: watch.emit("stage", stage))


def _lowering_starts(watch: LineMapper, lowering: Any, *_: Any) -> None:
    graph = lowering.module.graph
    if not watch.graphs:
        watch.emit("stage", "lowering")
    prefix = f"{lowering.name or watch.graphs}." if watch.graphs else ""
    watch.graphs += 1
    if next(iter(graph.nodes)) not in watch.names:
        watch.names.update({node: prefix + node.name for node in graph.nodes})
        watch.emit("nodes", provenance.rows_of(graph, watch.names))


def _own(function: Callable[..., Any], owner: Any, owners: list[Any]) -> Callable[..., Any]:
    def _owned(*args: Any, **kwargs: Any) -> Any:
        owners.append(owner)
        try:
            return function(*args, **kwargs)
        finally:
            owners.pop()

    vars(_owned)[OWNER] = owner
    return _owned


def _ir_node_made(watch: LineMapper, _: None, node: Any) -> None:
    """Loop bodies are traced long after lowering, so each remembers the node that it was made for."""
    function = vars(node).get("inner_fn")
    owner = getattr(_virtual().graph, "current_node", None) if function else None
    if owner is not None and OWNER not in getattr(function, "__dict__", ()):
        object.__setattr__(node, "inner_fn", _own(function, owner, watch.owners))


def _store_function(original: Callable[..., Any], buffer: Any) -> Any:
    """The store, and a reduction itself, are traced outside the loop's body."""
    store = original(buffer)
    owner = _note(lambda _: getattr(buffer.data.inner_fn, "__dict__", {}).get(OWNER))
    return _own(store, owner, _local.watch.owners) if owner is not None and _local.watch else store


def _current_owner(watch: LineMapper) -> Any:
    current = getattr(_virtual().interpreter, "current_node", None)
    return current.meta.get(OWNER) if current is not None else None


def _create_node(original: Callable[..., Any], tracer: Any, *args: Any, **kwargs: Any) -> Any:
    node = original(tracer, *args, **kwargs)
    if type(tracer).__name__ == "LightTracer":
        _note(_stamp, node)
    return node


def _stamp(watch: LineMapper, node: Any) -> None:
    if (owner := watch.owners[-1] if watch.owners else _current_owner(watch)) is not None:
        node.meta[OWNER] = owner


def _line_written(watch: LineMapper, _: None, buffer: Any, line: Any) -> None:
    text = line if isinstance(line, str) else vars(line).get("line") if hasattr(line, "__dict__") else None
    node = text.node if type(text) is _Tagged else _current_owner(watch) if text else None
    if node is not None:
        written = buffer._lines[-1]
        if isinstance(written, str):
            buffer._lines[-1] = _tagged(written, node)
        else:
            written.line = _tagged(written.line, node)


def _text_made(watch: LineMapper, _: Any, buffer: Any) -> None:
    lines = (line if isinstance(line, str) else getattr(line, "line", None) for line in buffer._lines)
    tagged = [line for line in lines if type(line) is _Tagged and line.node in watch.names]
    if tagged:
        watch.buffers.append(
            [(part.strip(), watch.names[line.node]) for line in tagged for part in line.split("\n")]
        )


def _kernel_defined(watch: LineMapper, wrapper: Any, name: str, body: str, *_: Any) -> None:
    """Inductor also generates variants that it throws away; the one that was kept matches best."""
    buffers, watch.buffers = watch.buffers, []
    if buffers:
        best = max(reversed(buffers), key=lambda statements: len(match_statements(statements, body)))
        watch.emit("statements", (name, best))


def _scheduled(watch: LineMapper, scheduler: Any) -> None:
    lines: list[tuple[str, str | None]] = []
    for group in scheduler.nodes:
        lines.append((f"{group.get_name()}: {type(group).__name__}", None))
        for member in group.get_nodes():
            origins = [watch.names[one] for one in getattr(member.node, "origins", ()) if one in watch.names]
            owner = watch.names.get(
                getattr(member.node, "origin_node", None), origins[-1] if origins else None
            )
            kind = type(vars(member.node).get("data", member.node)).__name__
            lines.append((f"  {member.get_name()}: {kind} of {', '.join(origins)}", owner))
            for verb, accesses in (
                ("reads", member.read_writes.reads),
                ("writes", member.read_writes.writes),
            ):
                lines += [(f"    {verb} {one.name}{_index(one)}", owner) for one in accesses]
    watch.emit("fusion", lines)


def _index(access: Any) -> str:
    # Printing sympy expressions is slow, and the same few recur.
    return f"[{_printed(access.index)}]" if type(access).__name__ == "MemoryDep" else ""


_printed = functools.lru_cache(maxsize=4096)(str)

_GRAPH, _IR, _UTILS = (f"torch._inductor.{name}" for name in ("graph", "ir", "utils"))
_STAGES, _LINES = "The timeline of stages", "Mapping generated code to your lines"
PATCHES = Patches(
    Patch(_GRAPH, "GraphLowering.run", _before(_lowering_starts), _LINES),
    Patch(_GRAPH, "GraphLowering.codegen", _stage("codegen"), _STAGES),
    Patch(_GRAPH, "GraphLowering._compile_to_module_lines", _stage("build"), _STAGES),
    Patch("torch._inductor.scheduler", "Scheduler.codegen", _before(_scheduled), "The fusion IR"),
    Patch(_IR, "IRNode.__post_init__", _after(_ir_node_made), _LINES),
    Patch(_IR, "ComputedBuffer.get_store_function", _store_function, _LINES),
    Patch("torch.fx.proxy", "TracerBase.create_node", _create_node, _LINES),
    Patch(_UTILS, "IndentedBuffer.writeline", _after(_line_written), _LINES),
    Patch(_UTILS, "IndentedBuffer.getvalue", _after(_text_made), _LINES),
    Patch(
        "torch._inductor.codegen.wrapper",
        "PythonWrapperCodegen.define_kernel",
        _before(_kernel_defined),
        _LINES,
    ),
)
