"""From the timed statements of generated code to kernels with the user's lines."""

from __future__ import annotations

import collections
import re
from collections.abc import Sequence

from ipy_inductor.bridge.profiling.kernels import Generated, KernelsTimed, Launch
from ipy_inductor.bridge.recording.graph import RecordedGraph
from ipy_inductor.diagnose import generated
from ipy_inductor.diagnose.evidence import Origin
from ipy_inductor.diagnose.locations import Sources, distinct
from ipy_inductor.report.record import Graph, Location, TimedKernel, artifacts_of, new_graph

_MAX_KERNELS = 500
_INDEX = re.compile(r"(?<=\.)\d+\b")
_COMMENT = re.compile(r"#.*")


def kernels_of(timed: KernelsTimed, listed: Sequence[Graph], sources: Sources) -> list[TimedKernel]:
    """Slowest first. The launches of one kernel for the same lines and modules are one entry."""
    graphs = [_Graph(one, listed, sources) for one in timed.graphs]
    found: dict[tuple[str, int | None, frozenset[tuple[str, int, str | None]]], TimedKernel] = {}
    for launch in timed.launches:
        kernel = TimedKernel(
            name=launch.name,
            seconds=0.0,
            locations=[],
            calls=0.0,
            part="eager",
            graph=None,
            artifact=None,
            artifact_line=None,
        )
        if launch.graph is not None:
            graphs[launch.graph].describe(launch, kernel)
        lines = frozenset((place["file"], place["line"], place["module"]) for place in kernel["locations"])
        kernel = found.setdefault((launch.name, launch.graph, lines), kernel)
        kernel["seconds"] += launch.seconds
        kernel["calls"] += launch.calls
    return sorted(found.values(), key=lambda kernel: -kernel["seconds"])[:_MAX_KERNELS]


class _Graph:
    def __init__(self, made: Generated, listed: Sequence[Graph], sources: Sources) -> None:
        self._sources, self._backward = sources, made.backward
        graph = RecordedGraph(new_graph(""), "inference")
        graph.add_code(made.code)
        for event in made.line_map:
            graph.take_event(event)
        self._lines, self._artifacts = graph.lines, artifacts_of(graph.entry)
        self._in_wrapper = generated.origins_by_line(self._artifacts["wrapper"], graph.lines)
        self._id = next((one["id"] for one in listed if _is_same_code(one, made.code)), None)

    def describe(self, launch: Launch, kernel: TimedKernel) -> None:
        is_generated = launch.name in self._artifacts
        kernel["part"] = "backward" if self._backward else "forward"
        kernel["locations"] = self._places(self._origins(launch))
        if self._id:
            kernel["graph"] = self._id
            kernel["artifact"], kernel["artifact_line"] = (
                (launch.name, None) if is_generated else ("wrapper", launch.line)
            )

    def _origins(self, launch: Launch) -> list[Origin]:
        kernel = self._artifacts.get(launch.name)
        if kernel and (statements := generated.origins_by_line(kernel, self._lines)):
            return [origin for _, origin in statements.values()]
        return [self._in_wrapper[launch.line][1]] if launch.line in self._in_wrapper else []

    def _places(self, origins: Sequence[Origin]) -> list[Location]:
        """The line with the most statements comes first."""
        places = list(filter(None, map(self._sources.best, origins)))
        for place in places:  # a library's model is all one line of the user's, and its layers are alike
            place["module"] = place["module"] and _INDEX.sub("*", place["module"])
        statements = collections.Counter((place["file"], place["line"]) for place in places)
        return distinct(sorted(places, key=lambda place: -statements[place["file"], place["line"]]))


def _is_same_code(graph: Graph, code: str) -> bool:
    """Comments hold counters and paths of the process that generated it."""
    wrapper = artifacts_of(graph).get("wrapper")
    return (
        wrapper is not None and _COMMENT.sub("", wrapper["text"]).rstrip() == _COMMENT.sub("", code).rstrip()
    )
