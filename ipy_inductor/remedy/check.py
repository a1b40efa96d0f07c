"""`--check` and `Report.check()`: what to say about a graph that was compared with eager."""

from __future__ import annotations

import dataclasses
import math
from collections.abc import Callable

from ipy_inductor.bridge.carry import Uncarried
from ipy_inductor.bridge.isolation.replayer import Replayer
from ipy_inductor.bridge.recording.captured_graph import CapturedGraph
from ipy_inductor.bridge.replay.attempt import Variant
from ipy_inductor.bridge.replay.compare import Tolerance
from ipy_inductor.bridge.replay.outcome import Outcome
from ipy_inductor.diagnose.evidence import Evidence, Raised, Suspect
from ipy_inductor.diagnose.failure import diagnose
from ipy_inductor.diagnose.locations import Sources
from ipy_inductor.errors import ResultMismatch
from ipy_inductor.options import Options
from ipy_inductor.report.record import Progress, Record
from ipy_inductor.worker.outcomes import Stopped, Unavailable

from . import versus_eager
from .search import BUDGET, Clock


@dataclasses.dataclass
class CheckResult:
    note: str  # for the graph's `check`
    compared: bool = True
    difference: str | None = None
    suspects: list[Suspect] = dataclasses.field(default_factory=list)
    stop: Stopped | None = None  # the compiled forward crashed or hung

    @property
    def headline(self) -> str:
        first = self.suspects[0] if self.suspects else None
        start = f", first at {first.origin.target}" if first and not first.guess else ""
        return f"Compiled code disagrees with eager{start}: {self.difference}"

    def amend(self, evidence: Evidence) -> None:
        evidence.kind, evidence.stage, evidence.process = "mismatch", "run", "worker"
        evidence.headline, evidence.suspects = self.headline, self.suspects


def examine(
    captured: CapturedGraph,
    options: Options,
    on_progress: Callable[[Progress], None],
    known: list[Suspect] | None = None,
) -> CheckResult:
    """`known` is where this graph was found to differ before."""
    clock = Clock("check", math.inf, on_progress)
    clock.doing = "comparing with eager"
    # Reading the caches makes the worker test what they served to the kernel.
    variant = Variant(Tolerance(options.rtol, options.atol), read_caches=not options.fresh)
    try:
        replayer = Replayer(captured, options.max_trial_bytes, clock.tick)
        outcome, variant = versus_eager.compare(replayer, variant, options.timeout)
    except (Uncarried, Unavailable) as reason:
        return CheckResult(f"Not checked: {reason}.", compared=False)
    checked = _result_of(outcome)
    if replayer.made_up and checked.compared:
        checked.note += f" {replayer.made_up} of its inputs were gone, and were replaced by random values."
    if checked.difference:
        clock.budget = clock.elapsed + BUDGET
        checked.suspects = known or versus_eager.first_to_fail(
            replayer, variant, options.timeout, clock, versus_eager.differs
        )
    return checked


def _result_of(outcome: Outcome) -> CheckResult:
    symptom, caveats = outcome.symptom, outcome.caveats
    if outcome.eager_error:
        return CheckResult(
            f"Not checked: eager fails ({outcome.eager_error}).", compared=False, stop=outcome.stop
        )
    if symptom and versus_eager.differs(outcome):
        return CheckResult(f"Disagrees with eager: {symptom.text}.", difference=symptom.text)
    if symptom and outcome.phase != "backward":
        return CheckResult(
            f"Not checked: it failed in the worker ({symptom.text}).", compared=False, stop=outcome.stop
        )
    if symptom:
        caveats = [f"Gradients were not compared: the backward failed ({symptom.text}).", *caveats]
    return CheckResult(
        " ".join([f"Matches eager in {', '.join(outcome.compared) or 'its inputs'}.", *caveats])
    )


def check_afterwards(
    record: Record,
    captured_graphs: list[CapturedGraph],
    options: Options,
    on_progress: Callable[[Progress], None],
) -> CapturedGraph | None:
    """Fill in a finished record. Returns the first graph that differs, where the checking stops."""
    for captured in captured_graphs:
        entries = [entry for entry in captured.graphs if any(entry is listed for listed in record["graphs"])]
        if not entries or any(entry["status"] == "failed" for entry in entries):
            continue
        checked = examine(captured, options, on_progress)
        entries[0]["check"] = checked.note
        if checked.difference:
            raised = Raised(ResultMismatch.__name__, checked.headline, [], "raised")
            evidence, sources = Evidence("mismatch", "run", [raised], graph=entries[0]), Sources()
            checked.amend(evidence)
            record["failures"].insert(0, diagnose(evidence, sources))
            record["sources"] = {**sources.texts(), **record["sources"]}
            record["status"] = entries[0]["status"] = "failed"
            return captured
    return None
