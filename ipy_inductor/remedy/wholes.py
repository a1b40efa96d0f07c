"""The user's work as a whole: the cell or the script if it can be had, and else the call."""

from __future__ import annotations

import dataclasses
import functools
import threading
from collections.abc import Callable, Sequence
from typing import Literal, NamedTuple

from ipy_inductor.bridge.carry import Uncarried
from ipy_inductor.bridge.carry.state import State
from ipy_inductor.bridge.isolation import replayer
from ipy_inductor.bridge.isolation.replayer import Conditions, Replayer
from ipy_inductor.bridge.recording.calls.kept_call import KeptCall
from ipy_inductor.bridge.recording.kept_cell import KeptCell, words_in
from ipy_inductor.bridge.replay.change import Change
from ipy_inductor.bridge.replay.outcome import Outcome
from ipy_inductor.bridge.replay.subjects.whole import Whole
from ipy_inductor.bridge.replay.variant import FEW_CALLS, Variant
from ipy_inductor.report.record import Failure, Replayed

from . import words
from .bench import Bench
from .kept import Kept

_GROWTH = 16  # of the number of calls, each time that a loop was cut before it showed anything
_QUIET_SECONDS = 2.0  # in which a loop may yet meet a last batch of another size
_SHARE_OF_BUDGET = 1 / 3  # that finding that number may take


class Candidate(NamedTuple):
    replayed: Replayed
    replayer: Callable[[Change], Replayer[Whole]]  # with all that the change needs


class Passed(NamedTuple):
    """A subject that gave way to the next."""

    replayed: Replayed
    reason: str  # a clause
    outcome: Outcome | None


class Wholes:
    """Its subjects are tried largest first."""

    def __init__(self, candidates: Sequence[Candidate], bench: Bench, calls: int = FEW_CALLS) -> None:
        self._candidates, self._bench, self._fewest_calls = list(candidates), bench, calls
        self.calls = calls  # that the present subject needs to show what is asked
        self.baseline: Outcome | None = None
        self.passed_over: list[Passed] = []

    @classmethod
    def of_failure(cls, failure: Failure, kept: Kept, bench: Bench) -> Wholes:
        calls = kept.calls.failed(kept.failed_graph)
        # By itself, the last call would compile for fixed sizes, and might pass without any cure.
        is_enough = len(calls) > 1 and not (kept.failed_graph and kept.failed_graph.is_dynamic)
        sequences = [calls[-1:], calls] if is_enough else [calls]
        retains_graph = failure["rule"] == "donated_buffer"
        of_calls = [
            calls_candidate(one, bench.conditions, retains_graph=retains_graph) for one in sequences if one
        ]
        return cls(
            [*largest(kept, bench.conditions, catches=failure["handled"] == "caught"), *of_calls], bench
        )

    def __bool__(self) -> bool:
        return bool(self._candidates)

    @property
    def replayed(self) -> Replayed:
        return self._candidates[0].replayed

    def replayer(self, change: Change | None = None) -> Replayer[Whole]:
        return self._candidates[0].replayer(change or Change())

    def variant(self, change: Change | None = None) -> Variant:
        return dataclasses.replace(self._bench.variant, change=change or Change(), calls=self.calls)

    def trace(self, change: Change, *, measures_work: bool = False) -> Outcome:
        """With Dynamo alone."""
        variant = dataclasses.replace(
            self.variant(change),
            compiler="dynamo",
            reference=False,
            measures_work=measures_work,
            quiet_seconds=_QUIET_SECONDS,
        )
        return self.replayer(change).attempt(variant)

    def compare(
        self,
        change: Change,
        *,
        calls: int = 0,
        caches: Literal["ignore", "share"] = "ignore",
        has_eager_parts: bool = False,
        is_users_own: bool = False,
    ) -> Outcome:
        """Compiled with the change, against the subject as it is in eager."""
        variant = dataclasses.replace(
            self.variant(change),
            calls=max(self.calls, calls),
            caches=caches,
            compares_containers=is_users_own,
        )
        if self._bench.is_large:
            # A dropout that runs in eager would not draw Inductor's masks.
            return self.replayer(change).compare(
                variant, first="aten" if has_eager_parts else "matched", last="aten"
            )
        return self.replayer(change).compare(variant)

    def announce(self, doing: str) -> None:
        self._bench.clock.doing = doing

    def give_way(self, reason: str, outcome: Outcome | None = None) -> None:
        self.passed_over.append(Passed(self._candidates.pop(0).replayed, reason, outcome))
        self.calls, self.baseline = self._fewest_calls, None

    def establish(
        self, shows_it: Callable[[Outcome], bool], *, by_tracing: bool, needs_eager: bool = True
    ) -> Outcome | None:
        """Make the first subject that shows what is asked the present one. Returns how it ends without a change."""
        while self._candidates and self.baseline is None:
            self._bench.clock.doing = (
                f"running your {self.replayed} again in a worker, reproducing what it did"
            )
            try:
                outcome = self._unchanged(shows_it, by_tracing)
            except Uncarried as reason:
                self.give_way(str(reason))
                continue
            if shows_it(outcome) and (outcome.is_conclusive or not needs_eager):
                self.baseline = outcome
            else:
                self.give_way(words.why_inconclusive(outcome) or _what_else(outcome), outcome)
        return self.baseline

    def _unchanged(self, shows_it: Callable[[Outcome], bool], by_tracing: bool) -> Outcome:
        clock = self._bench.clock
        end = clock.elapsed + clock.budget * _SHARE_OF_BUDGET
        while True:
            if by_tracing:
                outcome = self.replayer().attempt(dataclasses.replace(self.variant(), compiler="dynamo"))
            else:
                outcome = self.compare(Change())
            if shows_it(outcome):
                is_known = outcome.symptom is None or outcome.symptom.kind == "exception"
                needed = outcome.last_call if outcome.symptom else outcome.calls_needed
                self.calls = (
                    max(self._fewest_calls, min(needed + 2, self.calls + 2)) if is_known else self.calls
                )
                return outcome
            if (
                not (outcome.passed and outcome.was_cut)
                or clock.elapsed + 2 * outcome.loop_seconds * _GROWTH > end
            ):
                return outcome
            self.calls *= _GROWTH


def largest(kept: Kept, conditions: Conditions, *, catches: bool = False) -> list[Candidate]:
    """Those that are more than a call."""
    if script := kept.script:
        make = functools.cache(lambda: replayer.of_script(script, conditions, catches=catches))
        return [Candidate("script", lambda change: make())]
    return [Candidate("cell", _CellReplayers(kept.cell, conditions, catches))] if kept.cell else []


def calls_candidate(
    calls: Sequence[KeptCall], conditions: Conditions, *, count: int = 1, retains_graph: bool = False
) -> Candidate:
    @functools.cache
    def make(code: str) -> Replayer[Whole]:
        return replayer.of_calls(calls, conditions, count=count, retains_graph=retains_graph, code=code)

    return Candidate("call", lambda change: make(change.code if change.reads_names else ""))


class _CellReplayers:
    """The names are copied again for a change that reads others."""

    def __init__(self, cell: KeptCell, conditions: Conditions, catches: bool) -> None:
        self._cell, self._conditions, self._catches = cell, conditions, catches
        self._state, self._lock = State.take(), threading.Lock()
        self._made: dict[frozenset[str], Replayer[Whole]] = {}

    def __call__(self, change: Change) -> Replayer[Whole]:
        cell = self._cell
        edited = [change.live, dict(change.sources).get(cell.path, cell.text)]
        texts = [one.text for one in change.cells] or edited
        names, text = cell.read_by(texts) | cell.read_by([cell.text]), "\n".join([*texts, cell.text])
        # Other words may name more of the user's modules, or more that is in them.
        key = names | words_in("\n".join(texts[:-1]))
        with self._lock:
            if key not in self._made:
                self._made[key] = replayer.of_cell(
                    cell, names, text, self._state, self._conditions, catches=self._catches
                )
            return self._made[key]


def _what_else(outcome: Outcome) -> str:
    if outcome.symptom:
        return f"in a worker it failed in another way ({outcome.symptom.text})"
    if outcome.was_cut:
        return "in a worker it did not do the same in the time that there was for its loop"
    return "in a worker it did not do the same"
