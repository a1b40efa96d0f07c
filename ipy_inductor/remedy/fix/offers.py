"""Write what a search tries and finds into a failure or a finding, as it happens."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable

from ipy_inductor.bridge.replay.branches import Difference
from ipy_inductor.bridge.replay.outcome import Outcome
from ipy_inductor.diagnose.locations import Sources
from ipy_inductor.plain import count
from ipy_inductor.remedy import words
from ipy_inductor.remedy.plans import Cure, Plan
from ipy_inductor.report.notices import Notices
from ipy_inductor.report.record import Attempt, Failure, Finding, Record, Workaround

from . import edits

MAX_OFFERS = 3
_OTHER_NUMBERS = "It draws its random numbers in another way, so a seed gives other results than before."


@dataclasses.dataclass
class Offer:
    plan: Plan
    workaround: Workaround
    screened: Outcome
    is_final: bool  # else it has passed on a part, and the proof is under way

    @property
    def merit(self) -> tuple[int, ...]:
        """Least is best. Within a rank, that is what was measured: tenths of the work in eager, and then breaks."""
        screened = self.screened
        in_eager = round(10 * (1 - (screened.share_compiled or 1)))
        return self.workaround["proof"] != "call", self.plan.rank, in_eager, len(set(screened.breaks))


class Offers:
    def __init__(self, record: Record, subject: Failure | Finding, on_change: Callable[[], None]) -> None:
        self._record, self._subject, self._on_change = record, subject, on_change
        self._earlier, subject["workarounds"], subject["attempts"] = subject["workarounds"], [], []
        self._attempts: dict[Plan, Attempt] = {}
        self.found: list[Offer] = []

    @property
    def attempts(self) -> int:
        return len(self._attempts)

    @property
    def tried(self) -> str:
        return count(self.attempts, "attempt")

    @property
    def plans(self) -> list[Plan]:
        return [one.plan for one in self.found]

    @property
    def proven(self) -> int:
        return sum(one.is_final for one in self.found)

    def note(self, plan: Plan, outcome: str, *, in_vain: bool = False) -> None:
        """A later word on the same plan replaces the earlier."""
        self._attempts[plan] = Attempt(title=plan.title, outcome=outcome)
        self._subject["attempts"] = list(self._attempts.values())
        if in_vain and len(plan.cures) == 1:
            self._mark_hints(plan.cures[0])

    def _mark_hints(self, cure: Cure) -> None:
        """Those that advise a setting which this cure has tried, torch's own too."""
        hints = self._subject["hints"]
        for setting in cure.settings:
            remark = f"A search has tried `{setting}`, and by itself that did not help."
            hints[:] = [
                f"{hint} {remark}" if setting in hint and remark not in hint else hint for hint in hints
            ]

    def note_fault(self, error: Exception) -> None:
        with Notices(self._record).shield("One of the cures"):
            raise error

    def offer_part(self, plan: Plan, outcome: Outcome, made_up: int) -> None:
        self._add(
            Offer(plan, self._workaround(plan, outcome, words.measured(outcome, made_up), []), outcome, False)
        )

    def offer(self, plan: Plan, outcome: Outcome, measured: str, cells: list[str], screened: Outcome) -> None:
        self._add(Offer(plan, self._workaround(plan, outcome, measured, cells), screened, True))

    def withdraw(self, plan: Plan) -> None:
        self._keep([one for one in self.found if one.plan != plan])

    def end(self, note: str) -> None:
        self._subject["workarounds"] = behind(self._subject["workarounds"], self._earlier)
        self._subject["fix_note"] = note

    def _add(self, offer: Offer) -> None:
        # Without those that have cures which turn out not to be needed.
        others = [one for one in self.found if not set(offer.plan.cures) <= set(one.plan.cures)]
        self._keep(sorted([*others, offer], key=lambda one: one.merit))
        self._on_change()

    def _keep(self, found: list[Offer]) -> None:
        self.found = found
        self._subject["workarounds"] = [one.workaround for one in found]

    def _workaround(self, plan: Plan, outcome: Outcome, measured: str, cells: list[str]) -> Workaround:
        sources = Sources()
        changed = [edit for source in plan.users_sources for edit in edits.line_edits(source, sources)]
        self._record["sources"] = {**sources.texts(), **self._record["sources"]}
        return Workaround(
            title=plan.title,
            code=plan.code,
            cost=f"{plan.cost} {measured}".strip(),
            edits=changed,
            proof="part" if outcome.replayed in ("part", "graph") else "call",
            cells=cells,
            replayed=outcome.replayed,
            differs=_differences(plan, outcome),
        )


def _differences(plan: Plan, outcome: Outcome) -> list[str]:
    is_said = any(one.value in plan.differs for one in (Difference.RANDOM, Difference.DRAW))
    return [*plan.differs, *([_OTHER_NUMBERS] if outcome.draws_otherwise and not is_said else [])]


def behind(new: list[Workaround], earlier: list[Workaround]) -> list[Workaround]:
    """What an earlier search has proven stays, behind what is new."""
    same = [(one["code"], one["edits"]) for one in new]
    both = [*new, *(one for one in earlier if (one["code"], one["edits"]) not in same)]
    return sorted(both, key=lambda one: one["proof"] != "call")[:MAX_OFFERS]
