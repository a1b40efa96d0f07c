"""Run a packaged model in a worker, on copies of its inputs, before it may run in the kernel."""

from __future__ import annotations

import dataclasses
import os
import re
from collections.abc import Hashable

import torch
from torch.utils._pytree import PyTree, tree_leaves

from ipy_inductor.bridge import devices
from ipy_inductor.bridge.carry import Uncarried
from ipy_inductor.bridge.carry.state import State
from ipy_inductor.bridge.jobs.run_package import RunPackage
from ipy_inductor.bridge.recording import incidents
from ipy_inductor.bridge.recording.recorder import Recorder
from ipy_inductor.worker.messages import Event, RawOutput
from ipy_inductor.worker.outcomes import Interrupted, Stopped

from . import remote, repeatable

# Each layout of the inputs gets a trial, up to so many: with dynamic shapes, every call may have a new one.
_MAX_LAYOUTS = 4
_MISMATCH = re.compile(r"input_handles\[\d+\]: .*")
_SIZES = re.compile(r"unmatched dim value at \d+, expected: (\d+), but got: (\d+)")


class PackageTrial:
    def __init__(self, path: str, name: str) -> None:
        self._path, self._name = os.path.abspath(path), name
        self._version = _version_of(self._path)
        self._tried: set[Hashable] = set()
        self.has_other_weights = False

    def attempt(self, recorder: Recorder, args: tuple[PyTree, ...], kwargs: dict[str, PyTree]) -> str | None:
        """Raises if the kernel must not run the model on these inputs. Returns why it raised in the worker, if so."""
        tensors = [value for value in tree_leaves((args, kwargs)) if isinstance(value, torch.Tensor)]
        try:
            with repeatable.outside_modes():
                layout = tuple((one.shape, one.stride(), one.dtype, one.device) for one in tensors)
                if recorder.options.trial != "always" and (
                    layout in self._tried or len(self._tried) >= _MAX_LAYOUTS
                ):
                    return None
                job = RunPackage(self._path, self._name, args, kwargs, True, torch.get_num_threads())
                outcome = self._run(recorder, job, tensors)
        except Exception as trouble:
            note = remote.reason_for(recorder, "The trial of a packaged model", trouble)
            recorder.notices.add(f"A packaged model ran without a trial: {note}.")
            return None
        if isinstance(outcome, BaseException):
            raise outcome
        self._tried.add(layout)
        return outcome

    def _run(
        self, recorder: Recorder, job: RunPackage, tensors: list[torch.Tensor]
    ) -> BaseException | str | None:
        if self.has_other_weights:
            raise Uncarried("its weights were replaced after it was loaded")
        if self._version is None or self._version != _version_of(self._path):
            raise Uncarried("the file that it was loaded from has changed or is gone")
        repeatable.refuse_unless_repeatable([], tensors, recorder.options.max_trial_bytes)
        with recorder.timeline.active() as activity:
            activity.compile_id = "packaged model"
            recorder.timeline.enter_stage("run", "worker")
            try:
                said = _in_worker(recorder, job, tensors)
                if mismatch := _MISMATCH.search(said or ""):
                    if _reads_out_of_bounds(mismatch[0]):
                        return _filed(
                            recorder, f"The packaged model would read outside its input: {mismatch[0]}"
                        )
                    recorder.notices.add(
                        f"A packaged model may give wrong results, as it was compiled for other inputs: {mismatch[0]}"
                    )
                    said = _in_worker(recorder, dataclasses.replace(job, check_inputs=False), tensors)
            except (Stopped, Interrupted) as stop:
                return remote.reported(recorder, stop, compiling=False)
            return _filed(recorder, said) if said and devices.is_device_error(said) else said


def _in_worker(recorder: Recorder, job: RunPackage, tensors: list[torch.Tensor]) -> str | None:
    """If the model raised, what it printed and the message: often only the first has the reason."""
    printed: list[str] = []
    file_event = remote.listener(recorder, echo=False)

    def listen(event: Event) -> None:
        printed.extend(event.lines if isinstance(event, RawOutput) else ())
        file_event(event)

    uses_gpu = devices.any_gpu(tensor.device.type for tensor in tensors)
    request = remote.Request(job, State.take().for_running(), uses_gpu, recorder.options.timeout)
    raised = remote.run(request, listen)[0]
    return None if raised is None else "\n".join([*printed[-50:], raised])


def _reads_out_of_bounds(mismatch: str) -> bool:
    """Whether that kills the process is a matter of what lies next to the input, so a trial cannot tell."""
    sizes = _SIZES.search(mismatch)
    return sizes is not None and int(sizes[2]) < int(sizes[1])


def _filed(recorder: Recorder, message: str) -> RuntimeError:
    error = RuntimeError(message)
    evidence = incidents.evidence_of(error)
    evidence.process = "worker"
    recorder.incidents.add(error, evidence)
    return error


def _version_of(path: str) -> tuple[int, int] | None:
    try:
        status = os.stat(path)
    except OSError:
        return None
    return status.st_mtime_ns, status.st_size
