"""Everything that is known of one graph, and its entry in the record."""

from __future__ import annotations

import collections
import dataclasses
import re
from typing import TYPE_CHECKING, Any

from ipy_inductor.bridge.raising import passing_through_torch
from ipy_inductor.diagnose import generated, locations
from ipy_inductor.diagnose.evidence import LineMap, Origin
from ipy_inductor.errors import IsolationError
from ipy_inductor.options import Options
from ipy_inductor.report.record import Artifact, Graph, Link, Node

if TYPE_CHECKING:
    from .captured_graph import CapturedGraph

_MAPS_KEPT = 64
# By the key of the generated module: a graph can fail at run time long after its own capture.
line_maps: collections.OrderedDict[str, LineMap] = collections.OrderedDict()
_FILE_COMMENT = re.compile(r"^[ \t]*# File: .*\n", re.MULTILINE)


@dataclasses.dataclass(eq=False)
class RecordedGraph:
    entry: Graph
    role: str  # "forward" (it has a backward), "inference" or "backward"
    lines: LineMap = dataclasses.field(default_factory=LineMap)
    captured: CapturedGraph | None = None
    call_site: Origin | None = None
    generated: bool = False  # Inductor was asked for code, so no cache had it
    key: str | None = None  # of its generated module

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

    def take_event(self, kind: str, data: Any) -> None:
        """From `attribution`."""
        if kind == "nodes":
            self.lines.nodes.update({row.name: row for row in data})
        elif kind == "statements":
            self.lines.statements[data[0]] = data[1]
        elif kind == "fusion":
            links = [
                Link(line=number, node=node, file=None, file_line=None)
                for number, (_, node) in enumerate(data, 1)
                if node
            ]
            self.add_artifact("fusion IR", "text", "fusion", "\n".join(text for text, _ in data), links)

    def add_cached(self, compiled: Any) -> None:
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
        line_maps[key] = self.lines
        line_maps.move_to_end(key)
        if len(line_maps) > _MAPS_KEPT:
            line_maps.popitem(last=False)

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
