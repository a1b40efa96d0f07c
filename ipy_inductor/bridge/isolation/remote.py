"""Run a job in a worker, under the kernel's state."""

from __future__ import annotations

import contextlib
import dataclasses
import functools
import logging
import sys
from collections.abc import Hashable
from typing import Generic

import torch

from ipy_inductor.bridge import devices
from ipy_inductor.bridge.carry import Uncarried, device_copies
from ipy_inductor.bridge.carry.objects.stand_ins import StandInUsed
from ipy_inductor.bridge.carry.pickling import Packer, Pickled, Serializer
from ipy_inductor.bridge.carry.state import Baseline, State
from ipy_inductor.bridge.carry.storages import SharedCopies
from ipy_inductor.bridge.jobs import gpu, triton_pool
from ipy_inductor.bridge.jobs.base import AskBaseline, FakeCall, PickledJob, TorchJob
from ipy_inductor.bridge.jobs.import_ahead import ImportAhead
from ipy_inductor.bridge.raising import passing_through_torch
from ipy_inductor.bridge.recording import incidents, logs, trace
from ipy_inductor.bridge.recording.recorder import Recorder
from ipy_inductor.bridge.shared_pool import pool
from ipy_inductor.errors import CompileCrash
from ipy_inductor.report import notices
from ipy_inductor.worker.messages import (
    Event,
    Listener,
    Logged,
    Printed,
    RawOutput,
    Result,
    Waiting,
    WarningShown,
)
from ipy_inductor.worker.outcomes import Died, Interrupted, JobFailed, Stopped, TimedOut, Unavailable

from . import deadline, gpu_turns

_baseline: Baseline | None = None


@dataclasses.dataclass
class Request(Generic[Result]):
    job: TorchJob[Result]
    state: State
    uses_gpu: bool = False
    timeout: float | None = None
    # Requests that are given the same one share the copies of their large tensors.
    copies: SharedCopies = dataclasses.field(default_factory=SharedCopies)


def run(request: Request[Result], on_event: Listener) -> tuple[Result, Serializer]:
    """The job's result, and the serializer for what is pickled in it. Raises Uncarried and the worker's outcomes."""
    try:
        return _run(request, on_event)
    except (Unavailable, Uncarried) as error:
        # Something that the supervisor imported has started CUDA, so none of its forks can use it.
        if not (pool.fork and devices.is_bad_fork(str(error))):
            raise
    pool.fork = False
    return _run(request, on_event)


def _run(request: Request[Result], on_event: Listener) -> tuple[Result, Serializer]:
    key = (request.state.process.key(), request.uses_gpu, request.job.first_step() is None)
    with deadline.paused():
        baseline = _workers_baseline(key, on_event)
        is_outdated = functools.cache(lambda: request.job.is_outdated(baseline))

        def listen(event: Event) -> None:
            if isinstance(event, Waiting) and is_outdated():
                raise Uncarried("the job is outdated")
            on_event(event)

        try:
            sent = _send(request, baseline, key, listen)
            if not is_outdated():
                return sent
        except (Stopped, Uncarried):
            if not is_outdated():
                raise
        return _send(request, baseline, key, on_event)


def _send(
    request: Request[Result], baseline: Baseline, key: Hashable, on_event: Listener
) -> tuple[Result, Serializer]:
    job = request.job
    packer = Packer(baseline.operators, runnable=job.runs_operators, copies=request.copies)
    request.state.pack(packer, baseline)
    uses_cuda = request.uses_gpu and torch.cuda.is_initialized()
    packer.add(gpu.for_worker() if uses_cuda else None, "the device")
    job.prepare(packer, baseline)
    packer.add(job, job.contents)
    serializer = Serializer(list(packer.originals.values()))
    packer.add(serializer.originals, job.contents)

    def listen(event: Event) -> None:
        if isinstance(event, FakeCall):
            event.answer = _call_on_fakes(serializer, event.call)
        elif isinstance(event, StandInUsed):
            raise Uncarried(event.reason)
        elif isinstance(event, device_copies.Piece):
            event.answer = event.read()
        else:
            on_event(event)

    triton_processes = triton_pool.wanted_size() if uses_cuda else 0
    pickled = PickledJob(packer.pickled(), request.uses_gpu, triton_processes, job.first_step())
    ahead = (
        ImportAhead.of(packer.imports, request.state.process, request.uses_gpu)
        if packer.imports.packages
        else None
    )
    with gpu_turns.turn(lambda: listen(Waiting())) if uses_cuda else contextlib.nullcontext():
        result = pool.run(
            pickled, listen, timeout=request.timeout, key=key, apart=request.uses_gpu, preparation=ahead
        )
    if isinstance(result, Uncarried):
        raise result
    return serializer.unpack(result), serializer


def _workers_baseline(key: Hashable, on_event: Listener) -> Baseline:
    global _baseline
    if _baseline is None:
        _baseline = pool.run(AskBaseline(), on_event, key=key)
    return _baseline


def _call_on_fakes(serializer: Serializer, call: Pickled) -> Pickled | None:
    try:
        op, args, kwargs = serializer.unpack(call)
        with torch._guards.detect_fake_mode((args, kwargs)):
            return serializer.pack(op(*args, **kwargs))
    except Exception:  # the kernel then compiles the graph, and meets the same error in its place
        return None


def listener(recorder: Recorder, *, echo: bool = True) -> Listener:
    """Files a worker's events with the recorder. With `echo`, the user's prints show in the cell."""

    def listen(event: Event) -> None:
        if recorder.interrupted:  # the interrupt reached another thread
            raise KeyboardInterrupt
        with recorder.shield("Capturing the worker's output"):
            _file_event(recorder, event, echo)

    return listen


def _file_event(recorder: Recorder, event: Event, echo: bool) -> None:
    match event:
        case RawOutput():
            for line in event.lines:
                recorder.logbook.log("worker", event.stream.upper(), line)
        case Logged():
            logs.replay_record(event)
        case trace.TraceRecord():
            logging.getLogger(trace.LOGGER).callHandlers(trace.revive(event))
        case WarningShown():
            logs.replay_warning(event)
        case Printed() if echo:
            getattr(sys, event.stream).write(event.text)
        case _:
            recorder.take_event("worker", event)
    recorder.timeline.tick(idle=isinstance(event, Waiting))


def reason_for(recorder: Recorder, feature: str, error: Exception) -> str:
    """Why work could not be done in a worker. What we did not foresee is filed as a fault of ours."""
    if isinstance(error, (Uncarried, Unavailable)) and not isinstance(error, JobFailed):
        return str(error)
    summary, traceback = notices.describe(error)
    recorder.notices.add_fault(feature, summary, traceback)
    return f"ipy_inductor failed ({summary})"


def reported(recorder: Recorder, stop: Stopped | Interrupted, *, compiling: bool) -> BaseException:
    """The exception for a worker that died or was stopped, filed with all that it left behind."""
    doing = "compiling" if compiling else "running"
    error: BaseException = KeyboardInterrupt()
    if isinstance(stop, TimedOut):
        error = deadline.timed_out(recorder.timeline, stop.limit, stop.seconds, compiling=compiling)
    elif isinstance(stop, Stopped):
        kind = passing_through_torch(CompileCrash) if compiling else CompileCrash
        error = kind(f"While {doing} a graph, {stop}")
    with recorder.shield("Diagnosing a failure"):
        evidence = incidents.evidence_of(error)
        incidents.add_exit_evidence(evidence, stop.exit_evidence)
        if isinstance(stop, Died):
            evidence.kind, evidence.signal, evidence.death = "crash", stop.signal, str(stop)
        recorder.incidents.add(error, evidence)
    return error
