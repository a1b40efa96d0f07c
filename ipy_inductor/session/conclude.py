"""Turn what a recorder has collected into the finished record."""

from __future__ import annotations

import dataclasses
import linecache
import time

from ipy_inductor import user_code
from ipy_inductor.bridge.recording import environment, incidents, trace, triton_ir
from ipy_inductor.bridge.recording.graph import compiled_earlier
from ipy_inductor.bridge.recording.incidents import Incident
from ipy_inductor.bridge.recording.recorder import Recorder
from ipy_inductor.diagnose import stages
from ipy_inductor.diagnose.failure import diagnose
from ipy_inductor.diagnose.locations import Sources
from ipy_inductor.remedy.cures import is_worth_searching
from ipy_inductor.report.record import SERIOUS, Failure, new_failure
from ipy_inductor.worker.exceptions import text_of

from . import conclude_findings, needed_sources

_MAX_FAILURES = 50


def conclude(recorder: Recorder, error: BaseException | None, cell: str | None = None) -> Incident | None:
    """`error` is what ended the capture, and `cell` the cell's file name. Returns the first failure's incident."""
    record, sources = recorder.record, Sources()
    record["seconds"] = recorder.timeline.now()
    record["options"] = dataclasses.asdict(recorder.options)
    record["logs"], record["dropped_logs"] = recorder.logbook.logs.items(), recorder.logbook.logs.dropped
    record["warnings"] = recorder.logbook.warnings.items()
    with recorder.shield("Diagnosing a failure"):
        if error is not None:
            _find_stopper(recorder, error)
    with recorder.shield("Listing graph breaks and recompiles"):
        conclude_findings.add_remarks(recorder, sources)
    with recorder.shield("Listing findings"):
        conclude_findings.add_what_was_found(recorder, sources)
    ranked = sorted(recorder.incidents, key=lambda incident: incident.evidence.handled is not None)
    for incident in ranked[:_MAX_FAILURES]:
        _add_failure(recorder, incident, sources)
    for graph in recorder.graphs:
        record["graphs"].append(graph.entry)
        with recorder.shield("Linking generated code to your lines"):
            graph.entry["call_site"] = sources.best(graph.call_site) if graph.call_site else None
            graph.link(sources)
        if graph.captured and not (ranked and graph.captured is ranked[0].captured):
            graph.captured.unpin()
    if record["graphs"] or record["failures"]:
        with recorder.shield("Describing the environment"):
            record["environment"] = environment.describe(recorder.config)
            record["trace"] = (
                [*trace.string_table(), *recorder.logbook.trace.items()]
                if recorder.logbook.trace.items()
                else []
            )
    elif error is None:
        recorder.notices.add(_why_nothing_compiled(recorder))
    for count, what in (
        (recorder.logbook.logs.dropped, "log records"),
        (recorder.logbook.warnings.dropped, "warnings"),
        (recorder.logbook.trace.dropped, "trace records"),
    ):
        if count:
            recorder.notices.add(
                f"{count:,} {what} were dropped from the middle; the first and the last are kept."
            )
    if len(ranked) > _MAX_FAILURES:
        recorder.notices.add(f"{len(ranked) - _MAX_FAILURES:,} more failures are not listed.")
    for warning in record["warnings"]:
        if user_code.is_user(warning["file"]) and (
            place := sources.locate((warning["file"], warning["line"], ""))
        ):
            warning["file"], warning["line"] = place["file"], place["line"]
    record["cell"] = sources.add(cell) if cell else None
    record["sources"] = sources.texts()
    _drop_repeats(record["failures"])
    with recorder.shield("Finding the cells that the failed one needs"):
        needed_sources.add_to(record)
    record["status"] = "failed" if record["failures"] else "ok"
    return ranked[0] if ranked else None


def _drop_repeats(failures: list[Failure]) -> None:
    """With dynamic shapes torch tries a backward early, hides its failure, and fails again at its first use."""
    first = failures[0] if failures and failures[0]["handled"] is None else None
    if first:
        same = (first["headline"], first["locations"][:1])
        failures[1:] = [one for one in failures[1:] if (one["headline"], one["locations"][:1]) != same]


def _find_stopper(recorder: Recorder, error: BaseException) -> None:
    incident = recorder.incidents.behind(error)
    if incident is None:
        evidence = incidents.evidence_of(error, live=False)
        if not stages.is_about_compiling(evidence):
            return
        incident = Incident(error, evidence)
        recorder.incidents.append(incident)
        _find_running_graph(recorder, incident)
    incident.evidence.handled = None
    incident.evidence.exception = type(error).__name__
    if incident.error is error:  # export adds its advice on the way out
        incident.evidence.chain[0].message = text_of(error)


def _find_running_graph(recorder: Recorder, incident: Incident) -> None:
    """An exception from generated code passes no hook of ours, but its traceback names the module."""
    steps = [step for raised in incident.evidence.chain for step in raised.steps]
    step = next(
        (step for step in steps if step.file.endswith(".py") and user_code.generated_key(step.file)), None
    )
    if step is None:
        return
    key = user_code.generated_key(step.file) or ""
    graph = next((graph for graph in reversed(recorder.graphs) if graph.key == key), None)
    graph = graph or compiled_earlier(key, "".join(linecache.getlines(step.file)))
    recorder.graphs.adopt(graph)
    graph.entry["status"] = "failed"
    incident.graph, incident.captured = graph, graph.captured
    if (note := graph.entry["trial_note"]) and graph.raised_in_trial == incident.evidence.chain[0].type:
        # The trial did run, and the failure itself says what it met.
        graph.entry["trial"], graph.entry["trial_note"] = "failed", None
        recorder.record["notices"][:] = [text for text in recorder.record["notices"] if note not in text]
    if graph.captured and recorder.options.isolation != "off":
        with recorder.shield("Mapping cached code to your lines"):
            from ipy_inductor.bridge.isolation.postmortem import restore_line_map

            restore_line_map(graph)


def _add_failure(recorder: Recorder, incident: Incident, sources: Sources) -> None:
    evidence, graph = incident.evidence, incident.graph
    failure = new_failure(evidence.stage or "trace", evidence.kind, str(evidence.chain[0].type))
    with recorder.shield("Diagnosing a failure"):
        evidence.recompiles, evidence.timeout = recorder.record["recompiles"], recorder.options.timeout
        evidence.customised = bool(incident.captured and incident.captured.state.is_customised())
        if graph:
            evidence.graph, evidence.lines = graph.entry, graph.lines
            if evidence.stage == "build":
                triton_ir.add_failed(graph, time.time() - recorder.timeline.now())
        if incident.evidence.handled is None:
            _ask_eager(recorder, incident)
        failure = diagnose(evidence, sources, is_worth_searching)
        if (
            graph
            and failure["stage"] == "build"
            and (failure["diagnostics"] or "CompileError" in evidence.root().type)
        ):
            graph.add_artifact("compiler output", "text", "compiler_output", evidence.root().message)
    failure["handled"] = incident.evidence.handled
    recorder.record["failures"].append(failure)


def _ask_eager(recorder: Recorder, incident: Incident) -> None:
    evidence, options = incident.evidence, recorder.options
    if options.isolation == "off" or evidence.kind not in ("exception", "crash") or evidence.customised:
        return
    with recorder.shield("Running the failed graph in eager"):
        from ipy_inductor.bridge.isolation import ask_eager

        evidence.eager = ask_eager.ask(incident, stages.stage_of(evidence), options.max_trial_bytes)


def _why_nothing_compiled(recorder: Recorder) -> str:
    if recorder.exported and recorder.backend is None:
        return "Nothing was compiled by Inductor: torch.export only traces the model."
    if recorder.ran_package and recorder.backend is None:
        return "Nothing was compiled: a packaged model is compiled already."
    if any(finding["kind"] == "bypassed" for finding in recorder.record["findings"]) and not recorder.traced:
        return "Nothing was compiled: the code ran in eager."
    if recorder.backend is None and not recorder.traced:
        return (
            "Nothing was compiled: no compiled function was called. "
            "torch.compile compiles at the first call of what it returns, unless it is disabled."
        )
    if recorder.backend not in (None, "inductor", "ipy_inductor"):
        return f"Nothing was compiled by Inductor: the function uses another backend ({recorder.backend})."
    if any(finding["kind"] in SERIOUS for finding in recorder.record["findings"]):
        return "Nothing was compiled: the code ran in eager."
    if recorder.traced:
        return "Nothing was compiled: Dynamo found no tensor operations that it could capture."
    return "Nothing was compiled: this code was already compiled. Use --fresh to compile it again."
