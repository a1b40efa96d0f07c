"""Turn what Dynamo and Inductor remarked on into the record's findings, graph breaks and recompiles."""

from __future__ import annotations

import dataclasses

from ipy_inductor import user_code
from ipy_inductor.bridge.hooks import fresh
from ipy_inductor.bridge.recording.recorder import Recorder
from ipy_inductor.diagnose import remarks
from ipy_inductor.diagnose.findings import breaks, cudagraphs, recompiles
from ipy_inductor.diagnose.findings.frames import TracedFrame
from ipy_inductor.diagnose.locations import Sources
from ipy_inductor.report.record import add_findings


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
    add_findings(
        recorder.record,
        *recompiles.findings(frames, sources),
        *breaks.findings([frame for frame in frames if id(frame.call_site) not in failed], sources),
        *cudagraphs.findings(recorder.record["logs"], sources),
    )


def _frames(recorder: Recorder) -> list[TracedFrame]:
    """Without the recompiles that --fresh asked for."""
    frames = []
    for frame in recorder.logbook.frames:
        asked_for = [fresh.REASON in reason for reason in frame.guards]
        real = [reason for reason in frame.guards if fresh.REASON not in reason]
        frames.append(dataclasses.replace(frame, guards=[] if any(asked_for[:1]) else real))
    return frames
