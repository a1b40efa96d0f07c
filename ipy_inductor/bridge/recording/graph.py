"""Everything that is known of one graph, and its entry in the record."""

from __future__ import annotations

import copy
import dataclasses
import re
import threading
from typing import TYPE_CHECKING, Literal

from ipy_inductor.bridge.raising import passing_through_torch
from ipy_inductor.diagnose import generated, locations
from ipy_inductor.diagnose.evidence import LineMap, Origin
from ipy_inductor.errors import IsolationError
from ipy_inductor.options import Options
from ipy_inductor.report.record import Artifact, Graph, Link, Node, new_graph

from . import history
from .events import FusionListed, KernelMapped, LineMapEvent, NodesListed

if TYPE_CHECKING:
    from torch._inductor.output_code import CompiledFxGraph

    from ipy_inductor.bridge.carry.state import State

    from .captured_graph import CapturedGraph

Role = Literal["forward", "inference", "backward"]  # a forward has a backward

_FILE_COMMENT = re.compile(r"^[ \t]*# File: .*\n", re.MULTILINE)


@dataclasses.dataclass(eq=False)
class RecordedGraph:
    entry: Graph
    role: Role
    lines: LineMap = dataclasses.field(default_factory=LineMap)
    captured: CapturedGraph | None = None
    call_site: Origin | None = None
    generated: bool = False  # Inductor was asked for code, so no cache had it
    key: str | None = None  # of its generated module
    pair: int | None = None  # Inductor's id for a forward and its backward
    state: State | None = None  # what it was compiled under, until its trial has it
    raised_in_trial: str | None = None  # the type of a plain exception, which the kernel may meet as well

    def stay_in_kernel(self, options: Options, reason: str) -> None:
        self.entry["isolated"], self.entry["reason"] = False, reason
        if options.isolation == "require":
            message = f"Graph {self.entry['id']} cannot be compiled in a worker: {reason}"
            raise passing_through_torch(IsolationError)(message)

    def add_artifact(
        self, name: str, language: str, role: str, text: str, links: list[Link] | None = None
    ) -> Artifact:
        artifacts = self.entry["artifacts"]
        artifacts[:] = [artifact for artifact in artifacts if artifact["name"] != name]
        artifacts.append(Artifact(name=name, language=language, text=text, role=role, links=links or []))
        return artifacts[-1]

    def add_code(self, code: str) -> None:
        self.add_artifact("wrapper", "python", "wrapper", code)
        for name, language, text in generated.kernels_in(code):
            self.add_artifact(name, language, "kernel", text)
        self.entry["fallbacks"] = generated.fallbacks_in(code)

    def take_event(self, event: LineMapEvent) -> None:
        match event:
            case NodesListed():
                self.lines.nodes.update({row.name: row for row in event.rows})
            case KernelMapped():
                self.lines.statements[event.kernel] = event.statements
            case FusionListed(lines):
                links = [
                    Link(line=number, node=node, file=None, file_line=None)
                    for number, (_, node) in enumerate(lines, 1)
                    if node
                ]
                self.add_artifact("fusion IR", "text", "fusion", "\n".join(text for text, _ in lines), links)

    def add_cached(self, compiled: CompiledFxGraph) -> None:
        self.entry["cached"] = True
        self.add_artifact("graph after passes", "python", "post_grad", compiled.inductor_post_grad_graph_str)
        self.add_artifact("torch's own script", "python", "runnable", compiled.runnable_graph_str)
        self.add_code(compiled.source_code)
        if self.captured:
            self.lines.captured = self.captured.origins()
        # An entry still hits after the user's code has moved, so its line numbers cannot be trusted.
        for artifact in self.entry["artifacts"]:
            if artifact["role"] in ("aot", "post_grad"):
                artifact["text"] = _FILE_COMMENT.sub("", artifact["text"])

    def remember(self, key: str) -> None:
        self.key = key
        if self.captured:
            self.captured.keys.append(key)
        history.line_maps.put(key, self.lines)

    def link(self, sources: locations.Sources) -> None:
        """Fill in the entry's nodes, and tie its artifacts to them and to the user's lines."""
        self.entry["nodes"] = [
            Node(
                name=name,
                target=row.origin.target,
                inputs=row.inputs,
                value=row.value,
                location=sources.best(row.origin),
            )
            for name, row in self.lines.nodes.items()
        ]
        for artifact in self.entry["artifacts"]:
            links = []
            for line, (node, origin) in generated.origins_by_line(artifact, self.lines).items():
                place = sources.best(origin)
                file, file_line = (place["file"], place["line"]) if place else (None, None)
                links.append(Link(line=line, node=node, file=file, file_line=file_line))
            artifact["links"] = links


def compiled_earlier(key: str, code: str) -> RecordedGraph:
    graph = RecordedGraph(new_graph("compiled earlier"), "inference", key=key)
    graph.entry["earlier"] = True
    graph.entry["reason"] = "it was compiled before this capture"
    graph.lines = history.line_maps.get(key, graph.lines)
    graph.add_code(code)
    return graph


class GraphList(list[RecordedGraph]):
    """A capture's graphs, with ids that are unique among them."""

    def __init__(self) -> None:
        self._lock = threading.Lock()

    def add(self, name: str, role: Role) -> RecordedGraph:
        with self._lock:
            self.append(RecordedGraph(new_graph(self._unique(name)), role))
            return self[-1]

    def adopt(self, graph: RecordedGraph) -> None:
        """List a graph that an earlier capture compiled."""
        with self._lock:
            if graph not in self:
                graph.entry = {**graph.entry, "id": self._unique(graph.entry["id"])}
                self.append(graph)

    def own_copy(self, graph: RecordedGraph) -> RecordedGraph:
        """The graph itself or, if an earlier capture compiled it, a copy: that one's report is finished."""
        if graph in self:
            return graph
        return dataclasses.replace(graph, entry={**copy.deepcopy(graph.entry), "spans": [], "status": "ok"})

    def _unique(self, name: str) -> str:
        taken = {graph.entry["id"] for graph in self}
        names = (name if count == 1 else f"{name} ({count})" for count in range(1, len(taken) + 2))
        return next(one for one in names if one not in taken)
