"""Write what a search tries and finds into a failure or a finding, as it happens."""

from __future__ import annotations

import threading
from collections.abc import Callable
from typing import Literal

from ipy_inductor.bridge.replay.outcome import CallOutcome, Outcome
from ipy_inductor.diagnose.locations import Sources
from ipy_inductor.plain import count
from ipy_inductor.remedy.workarounds import Plan
from ipy_inductor.report.record import Attempt, Failure, Finding, Record

MAX_OFFERS = 3
UNFINISHED = "under way"  # keeps the place of an attempt, since they end in any order


class Offers:
    def __init__(self, record: Record, subject: Failure | Finding, on_change: Callable[[], None]) -> None:
        self._record, self._subject, self._on_change = record, subject, on_change
        self._earlier, subject["workarounds"], subject["attempts"] = subject["workarounds"], [], []
        self._attempts: dict[Plan, Attempt] = {}
        self._lock = threading.Lock()
        self.plans: list[Plan] = []  # one for each workaround

    @property
    def tried(self) -> str:
        return count(sum(one["outcome"] != UNFINISHED for one in self._attempts.values()), "attempt")

    @property
    def proven(self) -> int:
        return sum(one["proof"] == "call" for one in self._subject["workarounds"])

    def note(self, plan: Plan, outcome: str) -> None:
        """A later word on the same plan replaces the earlier."""
        with self._lock:
            self._attempts[plan] = Attempt(title=plan.title, outcome=outcome)
            self._subject["attempts"] = list(self._attempts.values())

    def offer(self, plan: Plan, proof: Literal["call", "part"], measured: str) -> None:
        for other in [one for one in self.plans if set(plan.cures) <= set(one.cures)]:
            self.withdraw(other)  # the same, or with cures that are not needed
        sources = Sources()
        position = self.proven if proof == "call" else len(self.plans)
        self._subject["workarounds"].insert(position, plan.as_workaround(proof, measured, sources))
        self.plans.insert(position, plan)
        self._record["sources"] = {**sources.texts(), **self._record["sources"]}
        self._on_change()

    def withdraw(self, plan: Plan) -> None:
        if plan in self.plans:
            del self._subject["workarounds"][self.plans.index(plan)]
            self.plans.remove(plan)

    def end(self, note: str) -> None:
        self._subject["workarounds"] = self._subject["workarounds"][:MAX_OFFERS] or self._earlier
        self._subject["attempts"] = [one for one in self._subject["attempts"] if one["outcome"] != UNFINISHED]
        self._subject["fix_note"] = note


def in_words(outcome: Outcome) -> str:
    if outcome.eager_error:
        return f"eager fails: {outcome.eager_error}"
    if outcome.symptom:
        return f"{'wrong result' if outcome.symptom.kind == 'mismatch' else 'fails'}: {outcome.symptom.text}"
    if outcome.compared:
        return "compiles and matches eager"
    return "traces" if isinstance(outcome, CallOutcome) else "compiles"


def measured_on_call(outcome: CallOutcome) -> str:
    made = f"{count(outcome.graphs, 'graph')} with {count(outcome.kernels, 'generated kernel')}"
    matched = f"matched eager on your inputs in {', '.join(outcome.compared) or 'all that it changes'}"
    return " ".join([f"With it the call makes {made}, and {matched}.", *outcome.caveats])


def measured_on_graph(outcome: Outcome, made_up: int) -> str:
    kernels = f"With it the part has {count(outcome.kernels, 'generated kernel')}"
    if not outcome.compared:
        return f"{kernels}; it was compiled, and not run."
    return " ".join(
        [f"{kernels}, and matched eager on {'random' if made_up else 'your'} inputs.", *outcome.caveats]
    )
