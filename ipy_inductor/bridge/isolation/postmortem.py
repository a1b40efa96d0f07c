"""After generated code has failed at run time, find out more: its line map, and the faulting statement."""

from __future__ import annotations

import dataclasses
import re
import shutil
import subprocess
import sys

import torch

from ipy_inductor.bridge.jobs.run import TrialRun
from ipy_inductor.bridge.recording.graph import RecordedGraph
from ipy_inductor.bridge.replay.regenerate import Regenerate
from ipy_inductor.diagnose import generated, headlines
from ipy_inductor.diagnose.evidence import Evidence
from ipy_inductor.worker.messages import Result
from ipy_inductor.worker.outcomes import Died

from . import remote

_SECONDS = 120
_NATIVE_FRAME = re.compile(r"^native frame (\S+\.so) (0x[0-9a-f]+)$", re.MULTILINE)


def examine(graph: RecordedGraph, evidence: Evidence, job: TrialRun, request: remote.Request[Result]) -> None:
    """`job` is the trial that crashed, and `request` how it was sent."""
    evidence.has_zero_tensor = any(
        isinstance(value, torch.Tensor) and value._is_zerotensor() for value in job.inputs
    )
    restore_line_map(graph)
    if evidence.signal == "SIGABRT":
        # A failed check names its own line, unless a second thread aborted before the first had printed it.
        # That can cut the stack dump short too.
        if not (request.uses_gpu or headlines.abort_message(evidence.stderr)):
            evidence.stderr += _crash_again(dataclasses.replace(job, serial=True), request)
        return
    kernel = generated.running_kernel(evidence.chain[0].steps, graph.entry)
    if kernel is None or kernel["language"] != "cpp":
        return
    stacks = {origin.stack for _, origin in generated.origins_by_line(kernel, graph.lines).values()}
    if len(stacks) > 1 and sys.platform == "linux" and shutil.which("addr2line"):
        if line := _faulting_line(dataclasses.replace(job, debug_source=kernel["text"]), request):
            evidence.statement = (kernel["name"], line)


def restore_line_map(graph: RecordedGraph) -> None:
    """A cache hit runs no codegen, so the map has to be made by generating the code once more."""
    captured = graph.captured
    # The user's passes would run again, with whatever they write or send.
    if graph.lines.nodes or captured is None or captured.state.is_customised():
        return
    job = Regenerate(captured.original, backward=graph.role == "backward")
    events, _ = remote.run(
        remote.Request(job, captured.state, captured.uses_gpu, _SECONDS), lambda event: None
    )
    for event in events:
        graph.take_event(event)


def _crash_again(job: TrialRun, like: remote.Request[Result]) -> str:
    """What the worker printed as it died."""
    try:
        remote.run(remote.Request(job, like.state, like.uses_gpu, _SECONDS, like.copies), lambda event: None)
    except Died as death:
        return death.exit_evidence.stderr
    return ""


def _faulting_line(job: TrialRun, like: remote.Request[Result]) -> int | None:
    """With line tables in the kernel, and a handler that prints the native stack."""
    for library, offset in _NATIVE_FRAME.findall(_crash_again(job, like)):
        if library.endswith(".main.so"):
            command = ["addr2line", "--inlines", "--exe", library, offset]
            places = subprocess.run(command, capture_output=True, text=True, check=False).stdout
            if line := re.search(r"\.main\.cpp:(\d+)", places):
                return int(line[1])
    return None
