"""The smallest part of a graph that fails as the whole does. Cures are tried there, in seconds."""

from __future__ import annotations

import contextlib
import dataclasses
import sys
from collections.abc import Callable

import torch

from ipy_inductor.bridge.carry import Uncarried
from ipy_inductor.bridge.checking import attributes
from ipy_inductor.bridge.isolation.replayer import Replayer
from ipy_inductor.bridge.recording.captured_graph import CapturedGraph
from ipy_inductor.bridge.replay.attempt import Variant
from ipy_inductor.bridge.replay.compare import Tolerance
from ipy_inductor.bridge.replay.outcome import Outcome
from ipy_inductor.diagnose.evidence import Origin
from ipy_inductor.options import Options
from ipy_inductor.report.record import Failure, Progress

from . import search, versus_eager
from .cures.inductor import SUSPECTS_FIRST, GraphCures
from .side_by_side import side_by_side

_RADII = (1, 3, 8)
_MAX_BYTES = 256 << 20  # of a graph's inputs; beyond it, a failure at compile time is studied without data


@dataclasses.dataclass
class Bench:
    """What all of one search's attempts have in common."""

    clock: search.Clock
    variant: Variant  # with the user's tolerances
    timeout: float  # after which one attempt counts as a hang

    @classmethod
    def of(
        cls,
        activity: str,
        kind: str,
        size: int,
        options: Options,
        budget: float | None,
        on_progress: Callable[[Progress], None],
    ) -> Bench:
        """`kind` is the failure's. Without a budget, the size of the call sets one."""
        clock = search.Clock(activity, budget or search.budget_for(size), on_progress)
        timeout = options.timeout or clock.budget * (0.25 if kind in ("timeout", "interrupt") else 2)
        return cls(clock, Variant(Tolerance(options.rtol, options.atol)), timeout)

    def replayer(self, captured: CapturedGraph) -> Replayer:
        lifted, built_in = attributes.as_inputs(captured)
        return Replayer(lifted if built_in else captured, sys.maxsize, self.clock.tick)


@dataclasses.dataclass
class Part:
    replayer: Replayer
    bench: Bench
    needs_data: bool
    baseline: Outcome = dataclasses.field(default_factory=Outcome)
    blamed: list[Origin] = dataclasses.field(default_factory=list)  # likeliest first

    def attempt(self, setup: str, *, list_operators: bool = False) -> Outcome:
        if not self.needs_data:
            return self.replayer.compile_only(setup, self.bench.timeout, list_operators=list_operators)[0]
        variant = dataclasses.replace(self.bench.variant, setup=setup, list_operators=list_operators)
        return versus_eager.compare(self.replayer, variant, self.bench.timeout)[0]

    def cures(self, failure: Failure, whole: Replayer) -> GraphCures:
        examples = [node.meta.get("example_value") for node in whole.captured.original.graph.nodes]
        is_half = any(getattr(one, "dtype", None) in (torch.float16, torch.bfloat16) for one in examples)
        words = f"{'gpu' if whole.captured.uses_gpu else 'cpu'}{' half' * is_half}"
        named = f"{(failure['operator'] or {'target': ''})['target']} {failure['headline']}"
        return GraphCures(self.baseline, self.blamed, named, whole.steps(), whole.captured.state, words)


def find(whole: Replayer, failure: Failure, setup: str, bench: Bench, *, real_inputs: bool = False) -> Part:
    """The whole graph if no part will do; its baseline then says whether it fails at all."""
    steps, rank = whole.steps(), search.suspicion(failure)
    blamed = sorted((step for step in steps if rank(step) < len(failure["locations"])), key=rank)
    at_compile_time = failure["stage"] != "run" and failure["kind"] != "mismatch"

    def tried(replayer: Replayer) -> Part:
        part = Part(
            replayer, bench, not (at_compile_time and replayer.input_bytes > _MAX_BYTES), blamed=blamed
        )
        with contextlib.suppress(*(() if replayer is whole else (Uncarried,))):
            part.baseline = part.attempt(setup, list_operators=True)
        return part

    bench.clock.doing = "reproducing the failure"
    seeds = [position for position, step in enumerate(steps) if rank(step) == 0]
    smaller = [] if real_inputs or failure["kind"] == "timeout" else _smaller(whole, seeds, at_compile_time)
    with contextlib.closing(side_by_side(tried, smaller, bench.clock)) as parts:
        for _, part in parts:
            if not (part.baseline.eager_error or search.why_not_reproduced(failure, part.baseline, 0)):
                return part
    part = tried(whole)
    is_large = len({use.operator for use in part.baseline.uses}) > SUSPECTS_FIRST
    if is_large and part.baseline.symptom and part.needs_data and not (seeds or failure["operator"]):
        variant = dataclasses.replace(bench.variant, setup=setup)
        suspects = versus_eager.first_to_fail(
            whole, variant, bench.timeout, bench.clock, lambda outcome: outcome.symptom is not None
        )
        part.blamed = [*(suspect.origin for suspect in suspects), *blamed]
    return part


def _smaller(whole: Replayer, seeds: list[int], at_compile_time: bool) -> list[Replayer]:
    """Parts around the blamed steps, smallest first. Sizes seldom matter to a compiler, so large ones are cut too."""
    cuts = {len(cut.steps()): cut for radius in _RADII if seeds and (cut := whole.around(seeds, radius))}
    parts = [cuts[size] for size in sorted(cuts) if size <= len(whole.steps()) * 2 / 3]
    large = [one for one in (*parts, whole) if at_compile_time and one.input_bytes > _MAX_BYTES]
    small = [one for one in parts if one not in large]
    return [
        *small,
        *filter(None, (one.with_small_inputs() for one in large[:2])),
        *(one for one in parts if one in large),
    ]
