"""Run the timing job, and make figures of what it sends. The profile and the tuner share this."""

from __future__ import annotations

import dataclasses
import math
import statistics
from collections.abc import Callable, Sequence
from typing import NamedTuple

from ipy_inductor.bridge.carry import Uncarried
from ipy_inductor.bridge.isolation.replayer import Replayer
from ipy_inductor.bridge.profiling import packages
from ipy_inductor.bridge.profiling.kernels import KernelsTimed
from ipy_inductor.bridge.profiling.stopwatch import Function, Tally
from ipy_inductor.bridge.profiling.timing import Doing, Round, Side, Time, WarmedUp
from ipy_inductor.bridge.profiling.traits import Traits
from ipy_inductor.bridge.recording.calls.kept_call import KeptCall
from ipy_inductor.bridge.recording.waste import has_run_backward
from ipy_inductor.bridge.replay.change import Change
from ipy_inductor.bridge.replay.job import Disallowed
from ipy_inductor.bridge.replay.subjects.whole import Whole
from ipy_inductor.remedy import wholes, words
from ipy_inductor.remedy.bench import Bench
from ipy_inductor.remedy.kept import Kept
from ipy_inductor.remedy.search import Clock, size_of
from ipy_inductor.report.record import Graph, Stage, Verdict
from ipy_inductor.worker.messages import Event
from ipy_inductor.worker.outcomes import Stopped

FEWEST_ROUNDS = 5  # for any claim
SMALLEST_DIFFERENCE = 1.05  # two processes that run the same code differ by about this much
_Z_99 = 2.58


class Speedup(NamedTuple):
    eager: float  # seconds
    compiled: float
    low: float
    high: float
    verdict: Verdict


@dataclasses.dataclass
class Measured:
    """It is filled in as the job goes on. With any round, all but the kernels are there."""

    warmed_up: WarmedUp = dataclasses.field(default_factory=lambda: WarmedUp(0.0, False))
    sides: dict[bool, Side] = dataclasses.field(default_factory=dict)  # by whether it is compiled
    traits: Traits | None = None
    rounds: list[Round] = dataclasses.field(default_factory=list)
    kernels: KernelsTimed | None = None
    steered_rounds: list[Round] = dataclasses.field(default_factory=list)  # with the allocator's other way
    problem: str | None = None  # why it ended early

    def take(self, replayer: Replayer[Whole], job: Time, clock: Clock, what: str) -> None:
        """Raises OutOfTime and Unavailable."""

        def listen(event: Event) -> None:
            match event:
                case Doing(text):
                    clock.doing = f"{what}: {text}"
                case WarmedUp():
                    self.warmed_up = event
                case Side():
                    self.sides[event.compiled] = event
                case Traits():
                    self.traits = event
                case Round():
                    (self.steered_rounds if event.freed else self.rounds).append(event)
                case KernelsTimed():
                    self.kernels = event

        try:
            outcome = replayer.run(job, listen)
        except Disallowed as disallowed:
            self.problem = words.of_refusal(disallowed.refusal)
            return
        except (Uncarried, Stopped) as reason:
            self.problem = str(reason)
            return
        if outcome.symptom:
            self.problem = f"in a worker the {outcome.replayed} failed ({outcome.symptom.text})"

    def tallies(self, compiled: bool) -> list[Tally]:
        return [tally for one in self.rounds if (tally := one.compiled if compiled else one.eager)]

    def in_function(self, function: Function, tally: Tally, compiled: bool) -> float:
        """With its part of the backward."""
        share = self.sides[compiled].backward_shares.get(function, 0.0)
        return tally.in_calls.get(function, 0.0) + share * tally.backward_seconds

    def speedup(
        self, seconds: Callable[[Tally, bool], float | None] = lambda tally, _: tally.per_step
    ) -> Speedup | None:
        """`seconds` picks a time from one side of a round. None if no round has it on both sides."""
        sides = ([seconds(one, compiled) for one in self.tallies(compiled)] for compiled in (False, True))
        pairs = [(eager, compiled) for eager, compiled in zip(*sides, strict=True) if eager and compiled]
        if not pairs:
            return None
        eager, compiled = (statistics.median(side) for side in zip(*pairs, strict=True))
        low, high = median_range([eager / compiled for eager, compiled in pairs])
        low, high = min(low, eager / compiled), max(high, eager / compiled)
        return Speedup(eager, compiled, low, high, verdict(low, high, len(pairs)))


def median_range(values: Sequence[float]) -> tuple[float, float]:
    """Holds the true median with 99% confidence, by the sign test, which assumes no distribution."""
    ordered = sorted(values)
    left_out = max(0, int((len(ordered) - _Z_99 * math.sqrt(len(ordered))) / 2) - 1)
    return ordered[left_out], ordered[-1 - left_out]


def verdict(low: float, high: float, rounds: int) -> Verdict:
    if rounds < FEWEST_ROUNDS:
        return "unclear"
    return (
        "faster" if low > SMALLEST_DIFFERENCE else "slower" if high < 1 / SMALLEST_DIFFERENCE else "unclear"
    )


def subjects(kept: Kept, bench: Bench) -> wholes.Wholes:
    calls = [wholes.calls_candidate(chosen_calls(kept), bench.conditions)] if kept.calls else []
    return wholes.Wholes([*wholes.largest(kept, bench.conditions), *calls], bench)


def naming_sources(kept: Kept) -> Change:
    """Has a cell's replayer copy the models too that a package may have been made from."""
    names = kept.cell.variables().items() if kept.cell and kept.ran_package else ()
    return Change(live="\n".join(name for name, value in names if packages.could_be_its_source(value)))


def chosen_calls(kept: Kept) -> list[KeptCall]:
    """For want of a cell: the last that had a backward, since an optimizer's step alone says little, or the last."""
    trained = (call for call in kept.calls[::-1] if has_run_backward(graphs_of(kept, [call])))
    return kept.calls.leading_to(next(trained, kept.calls[-1])) if kept.calls else []


def graphs_of(kept: Kept, calls: Sequence[KeptCall]) -> list[Graph]:
    return [entry for one in kept.graphs if one.call in calls for entry in one.graphs]


def ran_backward(kept: Kept) -> bool | None:
    """Through the chosen calls. None if they were compiled earlier, so that nothing tells."""
    graphs = [one for one in graphs_of(kept, chosen_calls(kept)) if not one["earlier"]]
    return has_run_backward(graphs) if graphs else None


def largest_size(kept: Kept) -> int:
    return max((size_of(one, kept.calls) for one in kept.graphs), default=size_of(None, kept.calls))


def compile_stages(graphs: Sequence[Graph]) -> dict[Stage, float]:
    found: dict[Stage, float] = {}
    for span in (span for graph in graphs for span in graph["spans"] if span["stage"] != "run"):
        found[span["stage"]] = found.get(span["stage"], 0.0) + span["end"] - span["start"]
    return found
