"""Compare a graph with eager in a second compile, and explain a difference."""

from __future__ import annotations

import dataclasses
import math
from collections.abc import Callable, Mapping

from ipy_inductor.bridge.carry import Uncarried
from ipy_inductor.bridge.checking import attributes
from ipy_inductor.bridge.isolation import replayer
from ipy_inductor.bridge.recording.captured_graph import CapturedGraph
from ipy_inductor.bridge.replay.compare import Tolerance
from ipy_inductor.bridge.replay.outcome import Counted, Outcome
from ipy_inductor.bridge.replay.variant import Variant
from ipy_inductor.diagnose.evidence import Evidence, Raised
from ipy_inductor.diagnose.failure import diagnose
from ipy_inductor.diagnose.locations import Sources
from ipy_inductor.errors import ResultMismatch
from ipy_inductor.options import Options
from ipy_inductor.remedy import words
from ipy_inductor.remedy.search import Clock
from ipy_inductor.report.record import Progress, Record
from ipy_inductor.worker.outcomes import Unavailable

from .mismatch import Mismatch, explain

SHAPES_ONLY = "Its shapes and dtypes are eager's."
_SECOND_COMPILE = (
    "This was a second compile of the graph alone; --check tests the kernel's code, and your Python."
)


def variant_for(options: Options) -> Variant:
    # With the caches, the worker most likely gets the code that the kernel got.
    return Variant(
        tolerance=Tolerance(options.rtol, options.atol), caches="ignore" if options.fresh else "read"
    )


def new_clock(on_progress: Callable[[Progress], None]) -> Clock:
    clock = Clock("check", math.inf, on_progress)
    clock.doing = "comparing with eager"
    return clock


def why_not_compared(outcome: Outcome) -> str | None:
    if outcome.eager_error:
        return f"eager fails ({outcome.eager_error})"
    if reason := words.why_inconclusive(outcome):
        return reason
    if outcome.symptom and not outcome.differs:
        part = "the backward" if outcome.phase == "backward" else "it"
        return f"{part} failed in the worker ({outcome.symptom.text})"
    return None


def matches(compared: Mapping[Counted, int]) -> str:
    return f"Matches eager in {words.counted(compared) or 'its inputs'}."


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
        entries[0]["graph_only"] = True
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
        conditions = replayer.Conditions(clock.tick, options.timeout, options.allow_effects)
        graph = replayer.of_graph(attributes.as_inputs(captured)[0], conditions, options.max_trial_bytes)
        outcome = graph.compare(variant_for(options))
    except (Uncarried, Unavailable) as reason:
        return f"Not checked: {reason}.", None
    problem, mismatch = why_not_compared(outcome), None
    if problem and (not outcome.is_conclusive or outcome.phase != "backward"):
        return f"Not checked: {problem}.", None
    if outcome.symptom and not problem:
        variant = dataclasses.replace(variant_for(options), randomness=outcome.randomness)
        mismatch = explain(Mismatch(outcome.symptom), captured, graph, variant, clock)
        sentences = [f"Disagrees with eager: {outcome.symptom.text}."]
    else:
        skipped = [f"Gradients were not compared: {problem}."] if problem else []
        verdict = matches(outcome.compared) if outcome.has_values else SHAPES_ONLY
        sentences = [verdict, *skipped, *words.caveats(outcome), _SECOND_COMPILE]
    if graph.subject.made_up:
        sentences.append(
            f"{graph.subject.made_up} of its inputs were gone, and were replaced by random values."
        )
    return " ".join(sentences), mismatch
