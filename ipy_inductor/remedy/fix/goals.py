"""What a search is after: that a failure is gone, or a graph break, or a recompile."""

from __future__ import annotations

import abc
import contextlib
import functools
from collections.abc import Hashable

from ipy_inductor import user_code
from ipy_inductor.bridge.carry import Uncarried
from ipy_inductor.bridge.carry.state import State
from ipy_inductor.bridge.replay.outcome import Outcome
from ipy_inductor.diagnose import remarks, stages
from ipy_inductor.diagnose.evidence import Place
from ipy_inductor.diagnose.failure import recognise, recognise_break
from ipy_inductor.plain import count
from ipy_inductor.remedy import parts, search
from ipy_inductor.remedy.bench import Bench
from ipy_inductor.remedy.cures.live import Live
from ipy_inductor.remedy.cures.situation import Situation
from ipy_inductor.remedy.parts import FailingPart
from ipy_inductor.remedy.plans import Plan
from ipy_inductor.remedy.wholes import Wholes
from ipy_inductor.report.record import Failure, Finding

_MAX_TEXT = 20_000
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
        if any(cure.only_postpones for cure in plan.cures) and (
            outcome.replayed == "call" or not _has_settled(outcome)
        ):
            return "it only postpones the limit, since nothing shows that the values come round again"
        return None

    def gain(self, outcome: Outcome) -> str:
        """As a sentence, if there is more to say than that it passes."""
        return "It then hits the recompile limit." if outcome.hit_limit else ""

    def situations(self, plan: Plan, outcome: Outcome) -> list[Situation]:
        """What is left to cure, most pressing first."""
        return [self._of_symptom(plan, outcome)] if outcome.symptom else []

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


class BreakGone(Goal):
    """The finding's own first, and then as many of the others as can be cured."""

    def __init__(self, finding: Finding, wholes: Wholes, live: Live | None, bench: Bench) -> None:
        super().__init__(wholes, live, bench)
        self._finding = finding

    def shows(self, outcome: Outcome) -> bool:
        return outcome.passed and any(self._is_ours(one) for one in self._breaks(Plan(), outcome))

    def shortfall(self, plan: Plan, outcome: Outcome) -> str | None:
        if any(map(self._is_ours, self._breaks(plan, outcome))):
            return "the graph still breaks there"
        if outcome.hit_limit and not self.baseline.hit_limit:
            return "it then hits the recompile limit"
        before, after = self._breaks(Plan(), self.baseline), self._breaks(plan, outcome)
        if outcome.graphs >= self.baseline.graphs and len(after) >= len(before):
            return f"still {count(outcome.graphs, 'graph')}, with {count(len(after), 'graph break')}"
        return super().shortfall(plan, outcome)

    def gain(self, outcome: Outcome) -> str:
        before, left = self.baseline.graphs, len(set(map(remarks.break_reason, outcome.breaks)))
        graphs = f"From {count(before, 'graph')} to {outcome.graphs}"
        if before == outcome.graphs:
            graphs = "What ran in eager is now in the graph"
        if left:
            return f"{graphs}, with {count(left, 'graph break')} left."
        if self._finding["kind"] == "skipped_function":
            return f"{graphs}, with no graph break, and the skipped function is compiled."
        return f"{graphs}, with no graph break."

    def situations(self, plan: Plan, outcome: Outcome) -> list[Situation]:
        breaks = self._breaks(plan, outcome)
        ours = list(filter(self._is_ours, breaks))
        return super().situations(plan, outcome) or ours or breaks

    def lines_cured(self, plan: Plan, outcome: Outcome) -> set[str]:
        before, after = self._breaks(Plan(), self.baseline), self._breaks(plan, outcome)
        return set().union(*map(_lines_of, before)) - set().union(*map(_lines_of, after))

    def _breaks(self, plan: Plan, outcome: Outcome) -> list[Situation]:
        found: dict[Hashable, Situation] = {}
        for text in dict.fromkeys(outcome.breaks):
            cause, stack = recognise_break(text), tuple(remarks.break_stack(text))
            situation = self._situation(
                cause.rule if cause else None, stack, remarks.break_detail(text), plan, outcome
            )
            situation.names, situation.is_tracing, situation.is_fatal = (
                cause.names if cause else {},
                True,
                False,
            )
            found[situation.key] = max(
                found.get(situation.key, situation), situation, key=lambda one: len(one.stack)
            )
        return list(found.values())

    def _is_ours(self, situation: Situation) -> bool:
        is_there = any(place["source"] in _lines_of(situation) for place in self._finding["locations"])
        return is_there and self._finding["rule"] in (situation.rule, None)


class RecompilesGone(Goal):
    def __init__(self, finding: Finding, wholes: Wholes, live: Live | None, bench: Bench) -> None:
        super().__init__(wholes, live, bench)
        self._finding = finding

    def shows(self, outcome: Outcome) -> bool:
        is_limit = self._finding["kind"] == "recompile_limit" and outcome.replayed != "call"
        return outcome.passed and (outcome.hit_limit if is_limit else outcome.recompiles > 0)

    def shortfall(self, plan: Plan, outcome: Outcome) -> str | None:
        graphs = f"still {count(outcome.graphs, 'graph')} in {count(len(outcome.graphs_after), 'call')}"
        if outcome.hit_limit:
            return f"{graphs}, and it hits the limit"
        if any(cure.raises_limit for cure in plan.cures):
            return super().shortfall(plan, outcome) if self.baseline.hit_limit else graphs
        if outcome.graphs >= self.baseline.graphs or not _has_settled(outcome):
            return graphs
        return super().shortfall(plan, outcome)

    def gain(self, outcome: Outcome) -> str:
        last = _last_to_compile(outcome)
        start = f"From {count(self.baseline.graphs, 'graph')} to {outcome.graphs}"
        if outcome.graphs >= self.baseline.graphs:
            start = f"No call falls back to eager, with {count(outcome.graphs, 'graph')}"
        quiet = len(outcome.graphs_after) - last
        return f"{start}; no recompile in {count(quiet, 'call')} after call {last}." if quiet else f"{start}."

    def situations(self, plan: Plan, outcome: Outcome) -> list[Situation]:
        if outcome.symptom or plan.cures:
            return super().situations(plan, outcome)
        finding = self._finding
        stack = tuple(remarks.guard_stack(finding["detail"]))
        situation = self._situation(
            finding["rule"] or finding["kind"], stack, finding["detail"], plan, outcome
        )
        situation.is_tracing, situation.is_fatal = True, False
        return [situation]


class BypassGone(Goal):
    """A model was compiled, and the code went round its wrapper."""

    def shows(self, outcome: Outcome) -> bool:
        return outcome.passed and bool(outcome.never_called)

    def shortfall(self, plan: Plan, outcome: Outcome) -> str | None:
        return (
            "the model still runs in eager"
            if outcome.graphs <= self.baseline.graphs
            else super().shortfall(plan, outcome)
        )

    def gain(self, outcome: Outcome) -> str:
        return "The model is now compiled."

    def situations(self, plan: Plan, outcome: Outcome) -> list[Situation]:
        if outcome.symptom or plan.cures:
            return super().situations(plan, outcome)
        situation = self._situation("bypassed", (), "", plan, outcome)
        situation.is_tracing, situation.is_fatal = True, False
        return [situation]


def _last_to_compile(outcome: Outcome) -> int:
    return outcome.graphs_after.index(outcome.graphs) + 1 if outcome.graphs in outcome.graphs_after else 0


def _has_settled(outcome: Outcome) -> bool:
    calls = len(outcome.graphs_after)
    return calls - _last_to_compile(outcome) >= _QUIET_SHARE * calls


def _lines_of(situation: Situation) -> set[str]:
    """The innermost, and the user's innermost, as text: an edit moves their numbers."""
    users = [place for place in situation.stack if user_code.is_user(place[0])]
    places = [*situation.frames[-1:], *users[-1:]]
    return {situation.source_at(place).strip() for place in places} - {""}
