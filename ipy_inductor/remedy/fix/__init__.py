"""`%inductor_fix`: search for workarounds, and say how the search ended."""

from __future__ import annotations

import contextlib
import copy
import itertools
from collections.abc import Callable, Iterator, Sequence

from ipy_inductor.bridge.carry import Uncarried
from ipy_inductor.bridge.replay.change import Text
from ipy_inductor.options import Options
from ipy_inductor.remedy import parts, wholes
from ipy_inductor.remedy.bench import Bench
from ipy_inductor.remedy.cures import SEARCH_HINT
from ipy_inductor.remedy.cures.live import Live
from ipy_inductor.remedy.cures.situation import Situation
from ipy_inductor.remedy.kept import Kept
from ipy_inductor.remedy.plans import Cure, Plan
from ipy_inductor.remedy.search import CURABLE, RECOMPILES, OutOfTime, fails_as, needs_real_values, size_of
from ipy_inductor.remedy.wholes import Wholes
from ipy_inductor.report.record import Failure, Finding, Progress, Record
from ipy_inductor.worker.outcomes import JobFailed, Unavailable

from . import notes
from .finding_goals import BreakGone, BypassGone, RecompilesGone
from .goals import FailureGone, Goal
from .offers import Offers, behind
from .search import Search
from .trials import Trials

_MAX_FINDINGS = 5
_REPEATED_CALLS = 12  # half as many again as torch's limit on recompiles
_RECOMPILING_CALLS = 24  # of a loop, at least
_GENERATED_TOKENS = 64  # a loop that is cut before its end cannot be held against the original


class Fixer:
    """Fills in `workarounds`, `attempts` and `fix_note`, however a search ends."""

    def __init__(
        self,
        record: Record,
        kept: Kept,
        options: Options,
        budget: float | None,
        on_progress: Callable[[Progress], None],
        on_change: Callable[[], None],
    ) -> None:
        self._record, self._kept, self._on_change = record, kept, on_change
        self._live = Live(kept.cell) if kept.cell else None
        kind = record["failures"][0]["kind"] if record["failures"] else "finding"
        largest = max(
            (size_of(kept.failed_graph, [call]) for call in kept.calls),
            default=size_of(kept.failed_graph, []),
        )
        self._bench = Bench.of("fix", kind, largest, options, budget, on_progress)
        self._bench.conditions.may_tie_weights = not any(map(needs_real_values, record["failures"][:1]))

    def fix(self) -> None:
        if self._record["failures"]:
            self._fix_failure(self._record["failures"][0])
            return
        waiting = [finding for finding in self._record["findings"] if finding["kind"] in CURABLE]
        for _ in range(_MAX_FINDINGS):
            if waiting:
                waiting = self._fix_first(waiting)

    def prove(self, code: str, sources: Sequence[Text] = ()) -> bool:
        """The user's own fix, for the first failure or else the first finding. `sources` are files that it edits."""
        record, bench = self._record, self._bench
        subject: Failure | Finding
        others: list[Finding] = []
        if record["failures"]:
            subject = record["failures"][0]
            goal: Goal = FailureGone(
                subject, Wholes.of_failure(subject, self._kept, bench), self._live, bench
            )
            by_tracing = subject["stage"] == "trace"
        else:
            first, *others = (finding for finding in record["findings"] if finding["kind"] in CURABLE)
            subject, goal, by_tracing = first, self._goal_for(first), True
        for earlier in itertools.chain(subject["workarounds"], *(one["workarounds"] for one in others)):
            earlier["title"] = notes.EARLIER_OWN if earlier["title"] == notes.OWN else earlier["title"]
        statements = (code.strip("\n"),) if code.strip() else ()
        cure = Cure(
            notes.OWN, notes.OWN_COST, statements=statements, sources=tuple(sources), is_users_own=True
        )
        with self._searching(goal, subject) as (search, offers, ending):
            if baseline := goal.wholes.establish(goal.shows, by_tracing=by_tracing):
                search.try_only(cure, goal.situations(Plan(), baseline)[0])
                ending.append(notes.of_own_fix(goal, offers, subject["attempts"][0]["outcome"]))
            else:
                ending.append(
                    notes.without_subject(goal.wholes) if goal.wholes.passed_over else notes.NOTHING_KEPT
                )
        _share(goal, offers, others)
        return bool(offers.proven)

    def _fix_failure(self, failure: Failure) -> None:
        goal = FailureGone(
            failure, Wholes.of_failure(failure, self._kept, self._bench), self._live, self._bench
        )
        with self._searching(goal, failure) as (search, offers, ending):
            situations = self._first_situations(goal, failure, ending)
            search.run(situations)
            if situations:
                ending.append(
                    notes.of_search(goal, offers, search.furthest, situations[0].state.is_customised())
                )

    def _first_situations(self, goal: Goal, failure: Failure, ending: list[str]) -> list[Situation]:
        """From the failed graph if that fails by itself, since the whole may take minutes to get there."""
        captured, note = self._kept.failed_graph, None
        if captured and not (goal.wholes and failure["stage"] in ("trace", "aot")):
            try:
                part = parts.find(self._bench.graph(captured), failure, "", self._bench)
                if part.baseline.is_conclusive and fails_as(failure, part.baseline):
                    goal.graph = part
                    return [goal.of_part(part)]
                note = notes.not_reproduced(part.baseline, part.whole.subject.made_up)
            except Uncarried as reason:
                note = f"No search was possible: {reason}."
        if baseline := goal.wholes.establish(goal.shows, by_tracing=failure["stage"] == "trace"):
            return goal.situations(Plan(), baseline)
        ending.append(
            notes.without_subject(goal.wholes) if goal.wholes.passed_over else note or notes.NOTHING_KEPT
        )
        return []

    def _fix_first(self, findings: list[Finding]) -> list[Finding]:
        """Returns those that are left. A plan against one break is often against the others too."""
        first, *rest = findings
        goal = self._goal_for(first)
        with self._searching(goal, first) as (search, offers, ending):
            if baseline := goal.wholes.establish(goal.shows, by_tracing=True):
                search.run(goal.situations(Plan(), baseline))
                ending.append(notes.of_search(goal, offers, search.furthest, False))
            else:
                ending.append(notes.of_finding_without_subject(goal.wholes))
        left = _share(goal, offers, rest)
        for finding in findings:
            if (finding is first or finding not in left) and SEARCH_HINT in finding["hints"]:
                finding["hints"].remove(SEARCH_HINT)
        return left

    def _goal_for(self, finding: Finding) -> Goal:
        calls, conditions = self._kept.calls, self._bench.conditions
        latest = {call.wrapper_id: call for call in calls}
        sequences = [calls.leading_to(call) for call in reversed(latest.values())]
        candidates = wholes.largest(self._kept, conditions)
        if finding["kind"] == "bypassed":
            return BypassGone(Wholes(candidates, self._bench, _GENERATED_TOKENS), self._live, self._bench)
        if finding["kind"] in RECOMPILES:
            candidates += [
                wholes.calls_candidate(one, conditions, count=_REPEATED_CALLS) for one in sequences
            ]
            return RecompilesGone(
                finding, Wholes(candidates, self._bench, _RECOMPILING_CALLS), self._live, self._bench
            )
        candidates += [wholes.calls_candidate(one[:1], conditions) for one in sequences]
        return BreakGone(finding, Wholes(candidates, self._bench), self._live, self._bench)

    @contextlib.contextmanager
    def _searching(
        self, goal: Goal, subject: Failure | Finding
    ) -> Iterator[tuple[Search, Offers, list[str]]]:
        """The block adds its note to the list."""
        offers, ending = Offers(self._record, subject, self._on_change), list[str]()
        # A failure at run time may need the data of any call, and no count of graphs shows that it was reached.
        graphs = None if subject.get("stage") == "run" else len(self._kept.graphs)
        try:
            with contextlib.closing(Trials(goal, graphs)) as trials:
                yield Search(goal, trials, offers), offers, ending
        except JobFailed:
            raise
        except (Uncarried, Unavailable) as reason:
            ending.append(f"No search was possible: {reason}.")
        except OutOfTime:
            ending.append(
                f"The budget of {self._bench.clock.budget:g} s ran out after {offers.tried}; `--budget` raises it."
            )
        except KeyboardInterrupt:
            ending.append(f"Interrupted after {offers.tried}.")
            raise KeyboardInterrupt from None
        finally:
            offers.end(ending[-1] if ending else "The search itself failed.")


def _share(goal: Goal, offers: Offers, others: list[Finding]) -> list[Finding]:
    """Give the best workaround to those other findings that it cures too. Returns the rest."""
    if not offers.found:
        return others
    best, left = offers.found[0], []
    for finding in others:
        if goal.also_cures(finding, best.plan, best.screened):
            finding["workarounds"] = behind([copy.deepcopy(best.workaround)], finding["workarounds"])
            finding["fix_note"] = notes.SHARED
        else:
            left.append(finding)
    return left
