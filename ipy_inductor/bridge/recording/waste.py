"""Work that a compile did for nothing, as its graphs and their models show it. `%inductor_tune` measures the cure."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

import torch

from ipy_inductor.diagnose.locations import Sources
from ipy_inductor.report.record import Finding, FindingKind, Graph, new_finding

from .graph import RecordedGraph
from .layers import equal_layers

# Below these, compiling by layers has too little to win to be worth a line under the cell.
_SLOW_SECONDS, _MANY_NODES, _MANY_LAYERS = 10.0, 200, 4
_BY_LAYERS = (
    "`for layer in layers: layer.compile()` compiles one for all, and may lose some speed. "
    "`%inductor_tune` measures that trade."
)
_NO_GRAD = (
    "Unless a later cell runs a backward, call it under `torch.no_grad()`: it then saves nothing, and can fuse more. "
    "`%inductor_tune` measures the gain."
)


def findings(graphs: Sequence[RecordedGraph], sources: Sources) -> Iterator[Finding]:
    """At most one of each kind."""
    own = [one for one in graphs if one.entry["status"] == "ok" and not one.entry["earlier"]]
    for find in (_slow_compile, _needless_gradients):
        graph, finding = next(((one, found) for one in own if (found := find(one, graphs))), (None, None))
        if graph and finding:
            finding["locations"] = list(filter(None, [graph.call_site and sources.best(graph.call_site)]))
            yield finding


def _slow_compile(graph: RecordedGraph, graphs: Sequence[RecordedGraph]) -> Finding | None:
    captured = graph.captured
    if captured is None or len(captured.original.graph.nodes) < _MANY_NODES:
        return None
    spans = (span for one in graphs if one.captured is captured for span in one.entry["spans"])
    seconds = sum(span["end"] - span["start"] for span in spans if span["stage"] != "run")
    if seconds < _SLOW_SECONDS:
        return None
    stacks = (node.meta.get("nn_module_stack", {}) for node in captured.original.graph.nodes)
    traced = {path: kind for stack in stacks for path, kind in stack.values()}
    for model in _models(graph):
        for layers in equal_layers(model):
            kind = type(model.get_submodule(layers.example))
            if min(layers.number, sum(one is kind for one in traced.values())) >= _MANY_LAYERS:
                headline = (
                    f"Compiling took {seconds:.0f} s, and each of {layers.number} equal `{kind.__name__}`"
                )
                return _finding("slow_compile", f"{headline} layers was compiled by itself", _BY_LAYERS)
    return None


def _needless_gradients(graph: RecordedGraph, graphs: Sequence[RecordedGraph]) -> Finding | None:
    if graph.role != "forward" or has_run_backward([one.entry for one in graphs]):
        return None
    models = _models(graph)
    if not models or any(one.training for one in models):
        return None
    headline = (
        f"`{type(models[0]).__name__}` is in `eval()`, but records gradients for a backward that never ran"
    )
    return _finding("needless_gradients", headline, _NO_GRAD)


def has_run_backward(graphs: Sequence[Graph]) -> bool:
    """A backward can be compiled, or come from a cache, and never run. Its trial tells, if trials are on."""
    has_trials = any(one["trial"] for one in graphs)
    return any("backward" in one["id"] and (one["trial"] or not has_trials) for one in graphs)


def _models(graph: RecordedGraph) -> list[torch.nn.Module]:
    models = graph.captured.call.holding.models() if graph.captured and graph.captured.call else []
    return [one for one in models if isinstance(one, torch.nn.Module)]


def _finding(kind: FindingKind, headline: str, hint: str) -> Finding:
    finding = new_finding(kind, headline)
    finding["rule"], finding["hints"] = kind, [hint]
    return finding
