"""Turn what Dynamo and Inductor remarked on into the record's findings, graph breaks and recompiles."""

from __future__ import annotations

import dataclasses

from ipy_inductor import user_code
from ipy_inductor.bridge.hooks import fresh
from ipy_inductor.bridge.recording.graph import RecordedGraph
from ipy_inductor.bridge.recording.recorder import Recorder
from ipy_inductor.diagnose import remarks
from ipy_inductor.diagnose.findings import breaks, bypassed, cudagraphs, recompiles
from ipy_inductor.diagnose.findings.frames import TracedFrame
from ipy_inductor.diagnose.locations import Sources, distinct
from ipy_inductor.remedy.cures import SEARCH_HINT, is_worth_searching
from ipy_inductor.report.record import Finding, add_findings


def add_remarks(recorder: Recorder, sources: Sources) -> None:
    record, frames = recorder.record, _frames(recorder)
    texts = dict.fromkeys((text, frame.function) for frame in frames for text in frame.breaks)
    reasons = dict.fromkeys((tuple(frame.guards), frame.function) for frame in frames if frame.guards)
    for listed, found in (
        (record["graph_breaks"], [(remarks.graph_break(text, sources), where) for text, where in texts]),
        (record["recompiles"], [(remarks.recompile(list(one), sources), where) for one, where in reasons]),
    ):
        for remark, function in found:
            if remark["location"] is None and user_code.is_user(function[0]):
                remark["location"] = sources.locate(function)  # a guard on an argument has no line of its own
            listed.append(remark)


def add_what_was_found(recorder: Recorder, sources: Sources) -> None:
    frames = _frames(recorder)
    # Under fullgraph=True a break is a failure, and is told as one.
    failed = {id(one.evidence.call_site) for one in recorder.incidents if one.evidence.stage == "trace"}
    for finding, origins in recorder.findings:
        finding["locations"] = distinct(filter(None, map(sources.best, origins)))
    of_frames = [
        *recompiles.findings(frames, sources),
        *breaks.findings([frame for frame in frames if id(frame.call_site) not in failed], sources),
        *bypassed.findings(filter(None, recorder.detours.values()), sources),
    ]
    for finding in of_frames:
        if is_worth_searching(finding["rule"], eager_fails=False):
            finding["hints"].append(SEARCH_HINT)
    add_findings(
        recorder.record,
        *(finding for finding, _ in recorder.findings),
        *of_frames,
        *_waste(recorder, sources),
        *cudagraphs.findings(recorder.record["logs"], sources),
        *cudagraphs.without_gpu(
            [one.call_site for one in recorder.graphs if one.call_site and _lacks_gpu(one)], sources
        ),
    )


def _waste(recorder: Recorder, sources: Sources) -> list[Finding]:
    if recorder.incidents or not recorder.graphs:
        return []
    from ipy_inductor.bridge.recording import waste  # it imports torch

    return list(waste.findings(recorder.graphs, sources))


def _lacks_gpu(graph: RecordedGraph) -> bool:
    if graph.captured is None or graph.captured.uses_gpu or graph.role == "backward":
        return False
    changed = {name.rpartition("config.")[2] for name in graph.captured.state.changed_settings()}
    # `mode="max-autotune"` turns them on too, and is of use on a CPU.
    return "triton.cudagraphs" in changed and "max_autotune" not in changed


def _frames(recorder: Recorder) -> list[TracedFrame]:
    """Without the recompiles that --fresh asked for."""
    return [
        dataclasses.replace(frame, guards=[]) if any(fresh.REASON in one for one in frame.guards) else frame
        for frame in recorder.logbook.frames
    ]
