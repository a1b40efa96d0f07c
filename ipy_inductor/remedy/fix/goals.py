"""What a search is after. For a failure, that it is gone."""

from __future__ import annotations

import abc
import contextlib
import functools

from ipy_inductor.bridge.carry import Uncarried
from ipy_inductor.bridge.carry.state import State
from ipy_inductor.bridge.replay.outcome import Outcome
from ipy_inductor.diagnose import stages
from ipy_inductor.diagnose.evidence import Place
from ipy_inductor.diagnose.failure import recognise
from ipy_inductor.remedy import parts, search
from ipy_inductor.remedy.bench import Bench
from ipy_inductor.remedy.cures.live import Live
from ipy_inductor.remedy.cures.situation import Situation
from ipy_inductor.remedy.parts import FailingPart
from ipy_inductor.remedy.plans import Plan
from ipy_inductor.remedy.wholes import Wholes
from ipy_inductor.report.record import Failure, Finding

_MAX_TEXT = 20_000
# To compile one of an unrolled recurrent layer. A low guess, so that any plan which may fit is tried.
_SECONDS_PER_TIME_STEP = 0.5
_QUIET_SHARE = 1 / 3  # of the calls, at the end, that must compile nothing


class Goal(abc.ABC):
    def __init__(self, wholes: Wholes, live: Live | None, bench: Bench) -> None:
        self.wholes, self.bench, self._live = wholes, bench, live
        self.graph: FailingPart | None = None  # if the failed graph fails by itself

    @abc.abstractmethod
    def shows(self, outcome: Outcome) -> bool:
        """Whether the unchanged subject has done what the kernel did."""

    def shortfall(self, plan: Plan, outcome: Outcome) -> str | None:
        """Why an outcome that passed is no workaround."""
        if not outcome.graphs and outcome.replayed not in ("part", "graph"):
            return "nothing is compiled any more"
        is_unproven = not (outcome.compared or plan.is_users_own)
        if is_unproven and outcome.time_steps * _SECONDS_PER_TIME_STEP > self.bench.clock.budget:
            return f"it traces, but unrolls {outcome.time_steps:,} time steps, too many for the budget"
        if plan.is_users_own and outcome.draws_otherwise:
            return "from one seed it gives other results than your code, even in eager, so the two cannot be compared"
        if any(cure.only_postpones for cure in plan.cures) and (
            outcome.replayed == "call" or not has_settled(outcome)
        ):
            return "it only postpones the limit, since nothing shows that the values come round again"
        return None

    def gain(self, outcome: Outcome) -> str:
        """As a sentence, if there is more to say than that it passes."""
        return "It then hits the recompile limit." if outcome.hit_limit else ""

    def situations(self, plan: Plan, outcome: Outcome) -> list[Situation]:
        """What is left to cure, most pressing first."""
        return [self._of_symptom(plan, outcome)] if outcome.symptom else []

    def also_cures(self, other: Finding, plan: Plan, outcome: Outcome) -> bool:
        """Whether a plan that has reached this goal, with that outcome, does away with another finding too."""
        return False

    @property
    def baseline(self) -> Outcome:
        return self.wholes.baseline or Outcome("call")

    @property
    def live(self) -> Live | None:
        return self._live if self.wholes and self.wholes.replayed == "cell" else None

    def of_part(self, part: FailingPart) -> Situation:
        failure = part.failure
        stack = part.blamed[0].stack if part.blamed else ()
        situation = self._situation(failure["rule"], stack, failure["message"], Plan(), part.baseline)
        situation.find_part = lambda: part
        return situation

    def _of_symptom(self, plan: Plan, outcome: Outcome) -> Situation:
        cause = recognise(outcome.evidence) if outcome.evidence else None
        situation = self._situation(cause.rule if cause else None, outcome.stack, outcome.text, plan, outcome)
        situation.names = cause.names if cause else {}
        if cause and not situation.frames:
            situation.stack = next((origin.stack for origin in (*cause.origins, *cause.also)), ())
        situation.is_tracing = outcome.evidence is not None and stages.stage_of(outcome.evidence) == "trace"
        if not situation.is_tracing:
            situation.find_part = functools.partial(self._find_part, situation)
        return situation

    def _situation(
        self, rule: str | None, stack: tuple[Place, ...], text: str, plan: Plan, outcome: Outcome
    ) -> Situation:
        return Situation(
            rule,
            stack,
            self._state,
            text[:_MAX_TEXT],
            plan=plan,
            outcome=outcome,
            wholes=self.wholes,
            live=self.live,
        )

    @property
    def _state(self) -> State:
        return self.graph.whole.state if self.graph else self.wholes.replayer().state

    def _find_part(self, situation: Situation) -> FailingPart | None:
        """The last graph first: a forward that fails is that one."""
        plan, outcome = situation.plan, situation.outcome
        self.bench.clock.doing = "looking for the graph that fails"
        if outcome.replayed in ("part", "graph"):
            return self.graph and parts.failing_alone(self.graph.whole, outcome, plan.draft.code, self.bench)
        graphs = self.wholes.replayer(plan.draft).graphs(self.wholes.variant(plan.draft))
        for captured in graphs[: outcome.graphs][::-1]:
            with contextlib.suppress(Uncarried):
                if part := parts.failing_alone(
                    self.bench.graph(captured), outcome, plan.draft.code, self.bench
                ):
                    situation.stack = part.blamed[0].stack if part.blamed else situation.stack
                    return part
        return None


class FailureGone(Goal):
    def __init__(self, failure: Failure, wholes: Wholes, live: Live | None, bench: Bench) -> None:
        super().__init__(wholes, live, bench)
        self._failure = failure

    def shows(self, outcome: Outcome) -> bool:
        return search.fails_as(self._failure, outcome)

    def situations(self, plan: Plan, outcome: Outcome) -> list[Situation]:
        """A wrong result has no message to recognise. Its cause is the one that the check has found."""
        found = super().situations(plan, outcome)
        for situation in found if outcome.differs and self.shows(outcome) else ():
            situation.rule = self._failure["rule"]
            situation.names = {"call": "".join(one["source"] for one in self._failure["locations"][-1:])}
        return found


def last_to_compile(outcome: Outcome) -> int:
    return outcome.graphs_after.index(outcome.graphs) + 1 if outcome.graphs in outcome.graphs_after else 0


def has_settled(outcome: Outcome) -> bool:
    calls = len(outcome.graphs_after)
    return calls - last_to_compile(outcome) >= _QUIET_SHARE * calls
