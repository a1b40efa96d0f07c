"""What all of one search's attempts have in common, and what it has to work on."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable

from ipy_inductor.bridge.checking import attributes
from ipy_inductor.bridge.isolation import replayer
from ipy_inductor.bridge.isolation.replayer import Conditions, Replayer
from ipy_inductor.bridge.recording.captured_graph import CapturedGraph
from ipy_inductor.bridge.replay.compare import Tolerance
from ipy_inductor.bridge.replay.subjects.graph import Graph
from ipy_inductor.bridge.replay.variant import Variant
from ipy_inductor.options import Options
from ipy_inductor.report.record import Progress

from . import search


@dataclasses.dataclass
class Bench:
    clock: search.Clock
    variant: Variant  # with the user's tolerances
    conditions: Conditions
    is_large: bool  # a second compile of the whole costs too much
    may_extend: bool  # the budget, which is once, and only if it is not the user's
    sets_timeout: bool  # the user has given none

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
        conditions = Conditions(clock.tick, timeout, options.allow_effects)
        variant = Variant(tolerance=Tolerance(options.rtol, options.atol))
        return cls(clock, variant, conditions, size > search.LARGE, budget is None, not options.timeout)

    def allow_for(self, size: int) -> None:
        """As a proof starts. Where Dynamo stopped early, only now is the size known.

        The first proof gets a budget of its own, or a search that was long would end with nothing.
        """
        self.is_large |= size > search.LARGE
        budget, may_extend = round(self.clock.elapsed + search.budget_for(size)), self.may_extend
        self.may_extend = False
        if may_extend and budget > self.clock.budget:
            if self.sets_timeout and self.conditions.timeout:
                self.conditions.timeout *= budget / self.clock.budget
            self.clock.budget = budget

    def graph(self, captured: CapturedGraph) -> Replayer[Graph]:
        lifted, built_in = attributes.as_inputs(captured)
        return replayer.of_graph(lifted if built_in else captured, self.conditions)
