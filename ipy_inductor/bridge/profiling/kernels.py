"""The time of each statement of generated code that launches a kernel or calls a library.

Inductor's own `enable_kernel_profile` would build other C++, and tells no two calls of one library routine apart.
"""

from __future__ import annotations

import ast
import collections
import contextlib
import dataclasses
import re
import sys
import types
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING

import torch
from torch.autograd.profiler_util import FunctionEvent

from ipy_inductor.bridge import patch_points
from ipy_inductor.bridge.patching import P, Patch
from ipy_inductor.bridge.recording import line_map
from ipy_inductor.bridge.recording.events import LineMapEvent
from ipy_inductor.worker.messages import Event

from .close_up import seconds_of

if TYPE_CHECKING:
    from torch._inductor.output_code import CompiledFxGraph

_LABEL = "ipy_inductor"
_RANGE = "_ipy_inductor_range"
_LAUNCH = re.compile(
    r"(?:torch\.ops\.|(?=extern_kernels\.|aten\.|cpp_|triton_)|(?=\w+\.run$))([\w.]+?)(?:\.run|\.default)?"
)
_IN_GRAPH = "## Call CompiledFxGraph"


@dataclasses.dataclass
class Generated:
    key: str
    code: str
    backward: bool
    line_map: list[LineMapEvent]


@dataclasses.dataclass
class Launch:
    name: str
    graph: int | None  # position in `KernelsTimed.graphs`; None for an operator that runs in eager
    line: int  # of that graph's code
    seconds: float = 0.0  # in one call of the user's function
    calls: float = 0.0


@dataclasses.dataclass
class KernelsTimed(Event):
    graphs: list[Generated]
    launches: list[Launch]


def watch_codegen(*, with_lines: bool) -> list[Generated]:
    """The list grows as Inductor compiles."""
    generated = []

    def mapped(
        original: Callable[P, CompiledFxGraph], /, *args: P.args, **kwargs: P.kwargs
    ) -> CompiledFxGraph:
        events: list[Event] = []
        with line_map.mapping(events.append) if with_lines else contextlib.nullcontext():
            compiled = original(*args, **kwargs)
        lines = [event for event in events if isinstance(event, LineMapEvent)]
        generated.append(
            Generated(compiled.cache_key, compiled.source_code, bool(kwargs.get("is_backward")), lines)
        )
        return compiled

    Patch(patch_points.CODEGEN_AND_COMPILE, mapped).apply()
    return generated


@contextlib.contextmanager
def in_ranges(graphs: list[Generated]) -> Iterator[None]:
    """Swaps the code of the modules' functions, since torch's wrappers already hold the functions."""
    with contextlib.ExitStack() as undoing:
        for position, graph in enumerate(graphs):
            for function, code in _with_ranges(graph, position):
                undoing.callback(setattr, function, "__code__", function.__code__)
                function.__code__ = code
        yield


def measure(events: list[FunctionEvent], calls: int, graphs: list[Generated]) -> KernelsTimed:
    """`events` are those of so many `calls`, `in_ranges`."""
    times: dict[str, list[float]] = collections.defaultdict(list)
    for event in filter(_is_launch, events):
        times[event.name].append(seconds_of(event))
    launches = []
    for label, seconds in times.items():
        _, *place = label.split()
        launch = (
            Launch(place[2], int(place[0]), int(place[1]))
            if place
            else Launch(label.replace("::", "."), None, 0)
        )
        # By the median, since one call in twenty may be preempted. An operator's calls in eager differ in size.
        total = sorted(seconds)[len(seconds) // 2] * len(seconds) if len(seconds) == calls else sum(seconds)
        launches.append(dataclasses.replace(launch, seconds=total / calls, calls=len(seconds) / calls))
    return KernelsTimed(graphs, launches)


def _is_launch(event: FunctionEvent) -> bool:
    if event.name.startswith(_LABEL):
        return True
    parent = event.cpu_parent
    while parent and not parent.name.startswith((_LABEL, _IN_GRAPH, "aten::")):
        parent = parent.cpu_parent
    return parent is None and event.name.startswith("aten::")


def _with_ranges(graph: Generated, position: int) -> Iterator[tuple[types.FunctionType, types.CodeType]]:
    module = sys.modules[f"torch._inductor.runtime.compile_tasks.{graph.key}"]
    vars(module)[_RANGE] = torch._C._profiler._RecordFunctionFast
    tree = ast.parse(graph.code)
    ast.fix_missing_locations(_InRanges(position).visit(tree))
    for code in _functions_in(compile(tree, module.__file__ or graph.key, "exec")):
        if code.co_name == "call" or code.co_name.startswith("partition_"):
            owner = getattr(module, "Runner", module) if code.co_name == "call" else module
            function = getattr(owner, code.co_name, None)
            if isinstance(function, types.FunctionType) and function.__code__.co_freevars == code.co_freevars:
                yield function, code


def _functions_in(code: types.CodeType) -> Iterator[types.CodeType]:
    for constant in code.co_consts:
        if isinstance(constant, types.CodeType):
            yield constant
            yield from _functions_in(constant)


@dataclasses.dataclass
class _InRanges(ast.NodeTransformer):
    graph: int

    def visit(self, statement: ast.AST) -> ast.AST:
        if not isinstance(statement, (ast.Expr, ast.Assign)):
            return self.generic_visit(statement)
        call = statement.value
        launch = _LAUNCH.fullmatch(ast.unparse(call.func)) if isinstance(call, ast.Call) else None
        if not launch:
            return statement
        label = f"{_LABEL} {self.graph} {statement.lineno} {launch[1]}"
        context = ast.Call(ast.Name(_RANGE, ast.Load()), [ast.Constant(label)], [])
        return ast.copy_location(ast.With([ast.withitem(context)], [statement]), statement)
