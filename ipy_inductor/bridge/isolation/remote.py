"""Run a job in a worker on behalf of a recorder."""

from __future__ import annotations

import dataclasses
import logging
import sys
from collections.abc import Callable
from typing import Any

import torch

from ipy_inductor.bridge import devices
from ipy_inductor.bridge.carry.pickling import Packer, Serializer
from ipy_inductor.bridge.carry.state import Baseline, State
from ipy_inductor.bridge.raising import passing_through_torch
from ipy_inductor.bridge.recording import incidents, logs, trace
from ipy_inductor.bridge.recording.recorder import Recorder
from ipy_inductor.bridge.shared_pool import pool
from ipy_inductor.diagnose.evidence import Evidence
from ipy_inductor.errors import CompileCrash, CompileTimeout
from ipy_inductor.worker.outcomes import Died, Interrupted, Stopped, Unavailable
from ipy_inductor.worker.worker_handle import Job

from . import deadline

_baseline: Baseline | None = None


@dataclasses.dataclass
class Request:
    """A job for a function that `jobs.frame.job` decorates."""

    function: str
    state: State
    payload: Any
    what: str  # names the payload in a reason
    runnable: bool = False  # custom operators go with their real kernels
    uses_gpu: bool = False
    timeout: float | None = None


def run(request: Request, on_event: Callable[[str, Any], Any]) -> tuple[Any, Serializer]:
    """The job's result, and the serializer for parcels in it. Raises Uncarried and the worker's outcomes."""
    try:
        return _run(request, on_event)
    except Unavailable as error:
        # Something that the supervisor imported has started CUDA, so none of its forks can use it.
        if not (pool.fork and devices.is_bad_fork(str(error))):
            raise
    pool.fork = False
    return _run(request, on_event)


def _run(request: Request, on_event: Callable[[str, Any], Any]) -> tuple[Any, Serializer]:
    key = (request.state.process.key(), request.uses_gpu)
    with deadline.paused():
        baseline = _workers_baseline(key, on_event)
        packer = Packer(baseline.operators, runnable=request.runnable)
        request.state.pack(packer, baseline)
        uses_cuda = request.uses_gpu and torch.cuda.is_initialized()
        packer.add(torch.cuda.current_device() if uses_cuda else None, "the device")
        packer.add(request.payload, request.what)
        serializer = Serializer(list(packer.originals.values()))
        packer.add(serializer.originals, request.what)

        def listen(kind: str, data: Any) -> Any:
            return _answer(serializer, data) if kind == "question" else on_event(kind, data)

        job = Job(request.function, (packer.pickled(), request.uses_gpu), listen, request.timeout)
        pickled = pool.run(job, key, devices.LINGER_SECONDS if request.uses_gpu else None)
        return serializer.unpack(pickled), serializer


def _workers_baseline(key: Any, on_event: Callable[[str, Any], Any]) -> Baseline:
    global _baseline
    if _baseline is None:
        _baseline = pool.run(Job("ipy_inductor.bridge.jobs.preload:baseline", None, on_event), key)
    return _baseline


def _answer(serializer: Serializer, question: Any) -> Any:
    """Call a custom operator on fake tensors for the worker."""
    try:
        op, args, kwargs = serializer.unpack(question)
        with torch._guards.detect_fake_mode((args, kwargs)):
            return serializer.pack(op(*args, **kwargs))
    except Exception:
        return None


def listener(recorder: Recorder, *, echo: bool = True) -> Callable[[str, Any], None]:
    """Files a worker's events with the recorder. With `echo`, the user's prints show in the cell."""

    def listen(kind: str, data: Any) -> None:
        if recorder.interrupted:  # the interrupt reached another thread
            raise KeyboardInterrupt
        with recorder.shield("Capturing the worker's output"):
            _file_event(recorder, kind, data, echo)

    return listen


def _file_event(recorder: Recorder, kind: str, data: Any, echo: bool) -> None:
    if kind in ("stdout", "stderr"):
        for line in data:
            recorder.log("worker", kind.upper(), line)
    elif kind == "log":
        logs.replay_record(data)
    elif kind == "trace":
        logging.getLogger(trace.LOGGER).callHandlers(trace.revive(data))
    elif kind == "warning":
        logs.replay_warning(*data)
    elif kind == "print" and echo:
        getattr(sys, data[0]).write(data[1])
    elif kind != "tick":
        take_event(recorder, "worker", kind, data)
    recorder.tick(idle=kind == "tick")


def take_event(recorder: Recorder, process: str, kind: str, data: Any) -> None:
    """An event of `attribution`, from either process."""
    if kind == "stage":
        recorder.enter_stage(data, process)
    elif kind == "notice":
        recorder.notice(data)
    elif kind == "missing":
        recorder.notice_missing(*data)
    elif recorder.activity and recorder.activity.graph:
        recorder.activity.graph.take_event(kind, data)


def reported(recorder: Recorder, stop: Stopped | Interrupted, *, compiling: bool) -> BaseException:
    """The exception for a worker that died or was stopped, filed with all that it left behind."""
    doing = "compiling" if compiling else "running"
    error: BaseException = KeyboardInterrupt()
    if isinstance(stop, Stopped):
        kind = CompileCrash if isinstance(stop, Died) else CompileTimeout
        error = (passing_through_torch(kind) if compiling else kind)(f"While {doing} a graph, {stop}")

    def amend(evidence: Evidence) -> None:
        incidents.add_exit_evidence(evidence, stop.exit_evidence)
        if isinstance(stop, Died):
            evidence.kind, evidence.signal, evidence.death = "crash", stop.signal, str(stop)

    recorder.observe(error, amend)
    return error
