"""`%inductor_fix`: search for workarounds, and say how the search ended."""

from __future__ import annotations

import copy
from collections.abc import Callable

from ipy_inductor.bridge.carry import Uncarried
from ipy_inductor.bridge.recording.calls.call_list import CallList
from ipy_inductor.bridge.recording.calls.kept_call import KeptCall
from ipy_inductor.bridge.recording.captured_graph import CapturedGraph
from ipy_inductor.options import Options
from ipy_inductor.remedy import search
from ipy_inductor.remedy.failing_part import Bench
from ipy_inductor.report.record import Finding, Progress, Record
from ipy_inductor.worker.outcomes import JobFailed, Unavailable

from .failure import FailureSearch, NotReproduced
from .finding import FindingSearch
from .offers import Offers

_MAX_FINDINGS = 5


class Fixer:
    """Fills in `workarounds`, `attempts` and `fix_note`, however a search ends."""

    def __init__(
        self,
        record: Record,
        options: Options,
        budget: float | None,
        on_progress: Callable[[Progress], None],
        on_change: Callable[[], None],
    ) -> None:
        self._record, self._options, self._budget = record, options, budget
        self._on_progress, self._on_change = on_progress, on_change

    def fix_failure(self, captured: CapturedGraph | None, calls: CallList) -> None:
        failure, failed = self._record["failures"][0], calls.failed(captured)
        bench = self._bench(search.size_of(captured, failed), failure["kind"])
        found = Offers(self._record, failure, self._on_change)
        _ending(found, bench, lambda: FailureSearch(failure, captured, failed, bench, found).run())

    def fix_findings(self, calls: CallList) -> None:
        latest = {call.wrapper_id: call for call in calls}
        candidates = [calls.leading_to(call) for call in reversed(latest.values())]
        bench = self._bench(max(search.size_of(None, one) for one in candidates), "finding")
        waiting = [finding for finding in self._record["findings"] if finding["kind"] in search.CURABLE]
        for _ in range(_MAX_FINDINGS):
            if waiting:
                waiting = self._fix_first(waiting, candidates, bench)

    def _fix_first(
        self, findings: list[Finding], candidates: list[list[KeptCall]], bench: Bench
    ) -> list[Finding]:
        """Returns those that are left. A plan against one break is often against the others too."""
        first, *rest = findings
        found = Offers(self._record, first, self._on_change)
        finding_search = FindingSearch(first, bench, found)
        _ending(found, bench, lambda: finding_search.run(candidates))
        cured = finding_search.cured
        also = [
            one
            for one in rest
            if one["kind"] not in search.RECOMPILES
            and any(place["source"] in cured for place in one["locations"][:1])
        ]
        for finding in also:
            finding["workarounds"], finding["fix_note"] = (
                copy.deepcopy(first["workarounds"]),
                "Found with the one above.",
            )
        return [finding for finding in rest if not any(finding is one for one in also)]

    def _bench(self, size: int, kind: str) -> Bench:
        return Bench.of("fix", kind, size, self._options, self._budget, self._on_progress)


def _ending(found: Offers, bench: Bench, run: Callable[[], str]) -> None:
    note = "The search itself failed."
    try:
        note = run()
    except JobFailed:
        raise
    except NotReproduced as reason:
        note = str(reason)
    except (Uncarried, Unavailable) as reason:
        note = f"No search was possible: {reason}."
    except search.OutOfTime:
        note = f"The budget of {bench.clock.budget:g} s ran out after {found.tried}; `--budget` raises it."
    except KeyboardInterrupt:
        note = f"Interrupted after {found.tried}."
        raise KeyboardInterrupt from None
    finally:
        found.end(note)
