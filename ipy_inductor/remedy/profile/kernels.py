"""From the timed statements of generated code to kernels with the user's lines."""

from __future__ import annotations

import collections
import re
from collections.abc import Hashable, Sequence

from ipy_inductor import user_code
from ipy_inductor.bridge.profiling.kernels import Generated, KernelsTimed, Launch
from ipy_inductor.bridge.recording.graph import RecordedGraph
from ipy_inductor.diagnose import generated
from ipy_inductor.diagnose.evidence import Origin, Place
from ipy_inductor.diagnose.locations import Sources, distinct
from ipy_inductor.report.record import Graph, Location, TimedKernel, artifacts_of, new_graph

_MAX_KERNELS = 500
_INDEX = re.compile(r"\b\d+\b")
_COMMENT = re.compile(r"#.*")


def kernels_of(
    timed: KernelsTimed, listed: Sequence[Graph], site: Sequence[Place], sources: Sources
) -> list[TimedKernel]:
    """Slowest first. The launches of one kernel on the same shapes, in layers that are alike, are one entry."""
    graphs = [_Graph(one, listed, site, sources) for one in timed.graphs]
    found: dict[Hashable, TimedKernel] = {}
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
        shapes = None
        if launch.graph is not None:
            graphs[launch.graph].describe(launch, kernel)
            shapes = graphs[launch.graph].shapes(launch)
        places = kernel["locations"]
        lines = frozenset((one["file"], one["line"], _INDEX.sub("*", one["module"] or "")) for one in places)
        kernel = found.setdefault((launch.name, launch.graph, lines, shapes), kernel)
        # Inductor generates a kernel once, so its lines know only the first of the layers that share it.
        is_shared = (
            kernel["calls"] and launch.graph is not None and graphs[launch.graph].has_kernel(launch.name)
        )
        for place, other in zip(kernel["locations"], places, strict=True):
            place["module"] = _both(place["module"], other["module"])
            if is_shared and place["module"]:
                place["module"] = _INDEX.sub("*", place["module"])
        kernel["seconds"] += launch.seconds
        kernel["calls"] += launch.calls
    return sorted(found.values(), key=lambda kernel: -kernel["seconds"])[:_MAX_KERNELS]


def _both(module: str | None, other: str | None) -> str | None:
    """With `*` for each number in which they differ."""
    if not (module and other) or module.count(".") != other.count("."):
        return module
    pairs = zip(module.split("."), other.split("."), strict=True)
    return ".".join("*" if one != two and one.isdigit() else one for one, two in pairs)


class _Graph:
    def __init__(
        self, made: Generated, listed: Sequence[Graph], site: Sequence[Place], sources: Sources
    ) -> None:
        self._site, self._sources, self._backward = site, sources, made.backward
        graph = RecordedGraph(new_graph(""), "inference")
        graph.add_code(made.code)
        for event in made.line_map:
            graph.take_event(event)
        self._lines, self._artifacts = graph.lines, artifacts_of(graph.entry)
        self._in_wrapper = generated.origins_by_line(self._artifacts["wrapper"], graph.lines)
        self._id = next((one["id"] for one in listed if _is_same_code(one, made.code)), None)

    def has_kernel(self, name: str) -> bool:
        return name in self._artifacts

    def describe(self, launch: Launch, kernel: TimedKernel) -> None:
        is_generated = self.has_kernel(launch.name)
        kernel["part"] = "backward" if self._backward else "forward"
        kernel["locations"] = self._places(self._origins(launch))
        if self._id:
            kernel["graph"] = self._id
            kernel["artifact"], kernel["artifact_line"] = (
                (launch.name, None) if is_generated else ("wrapper", launch.line)
            )

    def shapes(self, launch: Launch) -> tuple[str, ...] | None:
        """Of a library call's inputs. A generated kernel has its shapes built in."""
        name = self._in_wrapper.get(launch.line, (None,))[0]
        if self.has_kernel(launch.name) or name not in self._lines.nodes:
            return None
        nodes = self._lines.nodes
        return tuple(nodes[one].value for one in nodes[name].inputs if one in nodes)

    def _origins(self, launch: Launch) -> list[Origin]:
        kernel = self._artifacts.get(launch.name)
        if kernel and (statements := generated.origins_by_line(kernel, self._lines)):
            return [origin for _, origin in statements.values()]
        return [self._in_wrapper[launch.line][1]] if launch.line in self._in_wrapper else []

    def _place(self, origin: Origin) -> Location | None:
        """A model of torch's own layers has only the line that calls it."""
        if self._site and origin.module and all(user_code.is_torch(path) for path, _, _ in origin.stack):
            return self._sources.locate(self._site[-1], origin.module)
        return self._sources.best(origin)

    def _places(self, origins: Sequence[Origin]) -> list[Location]:
        """The line with the most statements comes first."""
        places = list(filter(None, map(self._place, origins)))
        statements = collections.Counter((place["file"], place["line"]) for place in places)
        return distinct(sorted(places, key=lambda place: -statements[place["file"], place["line"]]))


def _is_same_code(graph: Graph, code: str) -> bool:
    """Comments hold counters and paths of the process that generated it."""
    wrapper = artifacts_of(graph).get("wrapper")
    return (
        wrapper is not None and _COMMENT.sub("", wrapper["text"]).rstrip() == _COMMENT.sub("", code).rstrip()
    )
