"""Compare a graph with eager in a second compile, and explain a difference."""

from __future__ import annotations

import math
from collections.abc import Callable

from ipy_inductor.bridge.carry import Uncarried
from ipy_inductor.bridge.checking import attributes
from ipy_inductor.bridge.isolation.replayer import Replayer
from ipy_inductor.bridge.recording.captured_graph import CapturedGraph
from ipy_inductor.bridge.replay.attempt import Variant
from ipy_inductor.bridge.replay.compare import Tolerance
from ipy_inductor.bridge.replay.outcome import Outcome
from ipy_inductor.diagnose.evidence import Evidence, Raised
from ipy_inductor.diagnose.failure import diagnose
from ipy_inductor.diagnose.locations import Sources
from ipy_inductor.errors import ResultMismatch
from ipy_inductor.options import Options
from ipy_inductor.remedy import versus_eager
from ipy_inductor.remedy.search import Clock
from ipy_inductor.report.record import Progress, Record
from ipy_inductor.worker.outcomes import Unavailable

from .mismatch import Mismatch, explain

_SECOND_COMPILE = "This was a second compile; --check tests the code that the kernel runs."


def variant_for(options: Options) -> Variant:
    # With the caches, the worker most likely gets the code that the kernel got.
    return Variant(Tolerance(options.rtol, options.atol), read_caches=not options.fresh)


def new_clock(on_progress: Callable[[Progress], None]) -> Clock:
    clock = Clock("check", math.inf, on_progress)
    clock.doing = "comparing with eager"
    return clock


def why_not_compared(outcome: Outcome) -> str | None:
    if outcome.eager_error:
        return f"eager fails ({outcome.eager_error})"
    if outcome.symptom and not versus_eager.differs(outcome):
        part = "the backward" if outcome.phase == "backward" else "it"
        return f"{part} failed in the worker ({outcome.symptom.text})"
    return None


def matches(compared: list[str]) -> str:
    return f"Matches eager in {', '.join(compared) or 'its inputs'}."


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
        entries[0]["check"], mismatch = _examine(captured, options, new_clock(on_progress))
        if mismatch:
            raised = Raised(ResultMismatch.__name__, mismatch.message, [], "raised")
            evidence, sources = Evidence("mismatch", "run", [raised], graph=entries[0]), Sources()
            mismatch.amend(evidence)
            record["failures"].insert(0, diagnose(evidence, sources))
            record["sources"] = {**sources.texts(), **record["sources"]}
            record["status"] = entries[0]["status"] = "failed"
            return captured
    return None


def _examine(captured: CapturedGraph, options: Options, clock: Clock) -> tuple[str, Mismatch | None]:
    try:
        replayer = Replayer(attributes.as_inputs(captured)[0], options.max_trial_bytes, clock.tick)
        outcome, variant = versus_eager.compare(replayer, variant_for(options), options.timeout)
    except (Uncarried, Unavailable) as reason:
        return f"Not checked: {reason}.", None
    problem, mismatch = why_not_compared(outcome), None
    if problem and (outcome.eager_error or outcome.phase != "backward"):
        return f"Not checked: {problem}.", None
    if outcome.symptom and not problem:
        mismatch = explain(Mismatch(outcome.symptom), replayer, variant, options.timeout, clock)
        sentences = [f"Disagrees with eager: {outcome.symptom.text}."]
    else:
        skipped = [f"Gradients were not compared: {problem}."] if problem else []
        sentences = [matches(outcome.compared), *skipped, *outcome.caveats, _SECOND_COMPILE]
    if replayer.made_up:
        sentences.append(f"{replayer.made_up} of its inputs were gone, and were replaced by random values.")
    return " ".join(sentences), mismatch
