"""The smallest part of a graph that fails as the whole does. Cures are tried there, in seconds."""

from __future__ import annotations

import contextlib
import dataclasses

from ipy_inductor.bridge.carry import Uncarried
from ipy_inductor.bridge.isolation import repeatable
from ipy_inductor.bridge.isolation.replayer import Replayer, compile_only
from ipy_inductor.bridge.recording.graph import RecordedGraph
from ipy_inductor.bridge.replay.change import Change
from ipy_inductor.bridge.replay.outcome import Outcome
from ipy_inductor.bridge.replay.subjects.graph import Graph
from ipy_inductor.bridge.replay.subjects.part import Part
from ipy_inductor.diagnose.evidence import Origin
from ipy_inductor.diagnose.failure import diagnose
from ipy_inductor.diagnose.locations import Sources
from ipy_inductor.report.record import Failure, new_failure, new_graph

from . import search
from .bench import Bench
from .first_to_fail import first_to_fail
from .side_by_side import side_by_side

_RADII = (1, 3, 8)
_MAX_BYTES = 256 << 20  # of a graph's inputs; beyond it, a failure at compile time is studied without data
_MANY_OPERATORS = 8


@dataclasses.dataclass(eq=False)
class FailingPart:
    replayer: Replayer[Graph]
    whole: Replayer[Graph]
    failure: Failure
    bench: Bench
    needs_data: bool
    blamed: list[Origin]  # likeliest first
    baseline: Outcome = dataclasses.field(default_factory=lambda: Outcome("part"))

    def attempt(self, code: str, *, list_operators: bool = False) -> Outcome:
        variant = dataclasses.replace(self.bench.variant, change=Change(code), list_operators=list_operators)
        return self.replayer.compare(variant) if self.needs_data else compile_only(self.replayer, variant)[0]


def find(
    whole: Replayer[Graph], failure: Failure, code: str, bench: Bench, *, real_inputs: bool = False
) -> FailingPart:
    """The whole graph if no part will do; its baseline then says whether it fails at all. `code` runs first."""
    steps, rank = whole.subject.steps(), search.suspicion(failure)
    blamed = sorted((step for step in steps if rank(step) < len(failure["locations"])), key=rank)
    at_compile_time = not search.needs_real_values(failure)

    def tried(graph: Graph) -> FailingPart:
        needs_data = not (at_compile_time and graph.input_bytes > _MAX_BYTES)
        part = FailingPart(whole.of(graph), whole, failure, bench, needs_data, blamed)
        try:
            part.baseline = part.attempt(code, list_operators=True)
        except Uncarried:
            if graph is whole.subject:
                raise
        return part

    bench.clock.doing = "reproducing the failure"
    seeds = [position for position, step in enumerate(steps) if rank(step) == 0]
    wants_whole = real_inputs or failure["kind"] == "timeout"
    smaller = [] if wants_whole else _smaller(whole.subject, seeds, at_compile_time)
    with contextlib.closing(side_by_side(tried, smaller, bench.clock)) as parts:
        for _, part in parts:
            if part.baseline.is_conclusive and search.fails_as(failure, part.baseline):
                return part
    part = tried(whole.subject)
    is_large = len({use.operator for use in part.baseline.uses}) > _MANY_OPERATORS
    if is_large and part.baseline.symptom and part.needs_data and not (seeds or failure["operator"]):
        variant = dataclasses.replace(bench.variant, change=Change(code), randomness=part.baseline.randomness)
        suspects = first_to_fail(whole, variant, bench.clock, lambda outcome: outcome.symptom is not None)
        part.blamed = [*(suspect.origin for suspect in suspects), *blamed]
    return part


def failing_alone(graph: Replayer[Graph], outcome: Outcome, code: str, bench: Bench) -> FailingPart | None:
    """If this graph is behind the outcome of a larger subject."""
    assert outcome.symptom
    failure: Failure | None = new_failure("run", outcome.symptom.kind, outcome.symptom.text)
    with contextlib.suppress(Uncarried):
        if outcome.symptom.kind == "exception":
            failure = _diagnosed(graph, code, bench)
        if failure and search.fails_as(failure, (part := find(graph, failure, code, bench)).baseline):
            return part
    return None


def _diagnosed(graph: Replayer[Graph], code: str, bench: Bench) -> Failure | None:
    """What a captured cell would have said of compiling it, if that raises."""
    outcome, products = compile_only(graph, dataclasses.replace(bench.variant, change=Change(code)))
    if (evidence := outcome.evidence) is None:
        return None
    recorded = RecordedGraph(new_graph("replayed"), "inference")
    if products.lowered:
        products.lowered.fill(recorded)
    evidence.graph, evidence.lines = recorded.entry, recorded.lines
    return diagnose(evidence, Sources())


def _smaller(whole: Graph, seeds: list[int], at_compile_time: bool) -> list[Graph]:
    """Parts around the blamed steps, smallest first. Sizes seldom matter to a compiler, so large ones are cut too."""
    cuts: dict[int, Graph] = {}
    for radius in _RADII if seeds else ():
        with contextlib.suppress(Uncarried):
            cut = Part.around(whole, seeds, radius)
            cuts[len(cut.steps())] = cut
    parts = [cuts[size] for size in sorted(cuts) if size <= len(whole.steps()) * 2 / 3]
    large = [one for one in (*parts, whole) if at_compile_time and one.input_bytes > _MAX_BYTES]
    with repeatable.outside_modes():
        shortened = list(filter(None, map(Part.with_small_inputs, large[:2])))
    small = [one for one in parts if not any(one is other for other in large)]
    return [*small, *shortened, *(one for one in large if one is not whole)]
