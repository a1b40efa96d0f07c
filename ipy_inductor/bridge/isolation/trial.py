"""Run a compiled graph in a worker, on copies of its inputs, before it may run in the kernel."""

from __future__ import annotations

import torch
from torch._inductor.output_code import CompiledFxGraph
from torch._inductor.utils import InputType

from ipy_inductor.bridge import devices
from ipy_inductor.bridge.carry import Uncarried, device_copies, operators
from ipy_inductor.bridge.carry.state import State
from ipy_inductor.bridge.carry.storages import SharedCopies, read_only, storage_bytes
from ipy_inductor.bridge.jobs.run import TrialError, TrialRun
from ipy_inductor.bridge.recording import incidents
from ipy_inductor.bridge.recording.graph import RecordedGraph
from ipy_inductor.bridge.recording.recorder import Recorder
from ipy_inductor.bridge.shared_pool import pool
from ipy_inductor.diagnose import generated
from ipy_inductor.errors import CompileCrash
from ipy_inductor.options import Options
from ipy_inductor.worker import exceptions
from ipy_inductor.worker.outcomes import Died, Interrupted, Stopped

from . import postmortem, remote, repeatable


class Trial:
    def __init__(
        self,
        compiled: CompiledFxGraph,
        constants: dict[str, torch.Tensor],
        graph: RecordedGraph,
        options: Options,
        state: State | None,
    ) -> None:
        self.compiled, self.options = compiled, options
        self.has_crashed = False
        self._constants, self._graph = constants, graph
        self._state = (state or State.take()).for_running()

    def attempt(self, recorder: Recorder, inputs: list[InputType]) -> None:
        """Raises if the kernel must not run the graph on these inputs."""
        graph = self._graph = recorder.graphs.own_copy(self._graph)
        with recorder.timeline.working_on(graph):
            try:
                error = self._run(recorder, inputs)
            except (Stopped, Interrupted) as stop:
                error = self._stopped(recorder, stop, inputs)
            except Exception as trouble:
                note = remote.reason_for(recorder, "The trial", trouble)
                if (error := self._certain_crash(recorder, inputs)) is None:
                    graph.entry["trial"], graph.entry["trial_note"] = "skipped", note
                    recorder.notices.add(f"Graph {graph.entry['id']} ran without a trial: {note}.")
        if error is not None:
            graph.entry["trial"] = "failed"
            recorder.graphs.adopt(graph)
            raise error
        pool.settle()  # the call may need the memory of a worker that is ending
        if graph.captured and graph.role != "forward":
            graph.captured.unpin()

    def _request(
        self, options: Options, inputs: list[InputType]
    ) -> tuple[TrialRun, remote.Request[TrialError | None]]:
        compiled, values = self.compiled, [*inputs, *self._constants.values()]
        used = [operators.find(name) for name in generated.operators_in(compiled.source_code)]
        repeatable.refuse_unless_repeatable(used, values, options.max_trial_bytes, whole=False)
        gpus = _gpus_of(compiled, values)
        if reason := _why_not(compiled, values, gpus):
            raise Uncarried(reason)
        job = TrialRun(
            used,
            compiled.cache_key,
            compiled.source_code,
            self._constants,
            list(inputs),
            list(compiled.inputs_to_check),
            torch.get_rng_state(),
            torch.get_num_threads(),
            gpus,
            options.trial_custom_ops,
        )
        uses_gpu = devices.any_gpu(compiled.device_types)
        return job, remote.Request(job, self._state, uses_gpu, options.timeout, SharedCopies.for_call(values))

    def _run(self, recorder: Recorder, inputs: list[InputType]) -> BaseException | None:
        with repeatable.outside_modes():
            _, request = self._request(recorder.options, inputs)
            recorder.timeline.enter_stage("run", "worker")
            listener = remote.listener(recorder, echo=False)
            raised, serializer = remote.run(request, listener)
        if raised is None:
            self._graph.entry["trial"] = self._graph.entry["trial"] or "passed"
            return None
        error = exceptions.unpack(raised.packed, serializer.unpack)
        text = exceptions.text_of(error)
        if not raised.ruined_context:
            # The kernel survives a plain exception, and is the one to say whether it is real.
            self._graph.raised_in_trial = type(error).__name__
            raise Uncarried(f"in the worker it raised {type(error).__name__}: {text.partition(chr(10))[0]}")
        self.has_crashed = True
        evidence = incidents.evidence_of(error)
        evidence.process = "worker"
        evidence.stderr = "\n".join(
            log["message"] for log in recorder.logbook.logs.items()[-50:] if log["level"] == "STDERR"
        )
        recorder.incidents.add(error, evidence)
        return error

    def _stopped(
        self, recorder: Recorder, stop: Stopped | Interrupted, inputs: list[InputType]
    ) -> BaseException:
        error = remote.reported(recorder, stop, compiling=False)
        # SIGKILL comes from outside, and says nothing about the code.
        if isinstance(stop, Died) and stop.signal != "SIGKILL":
            self.has_crashed = True
            with recorder.shield("Finding the statement that crashed"), repeatable.outside_modes():
                if incident := recorder.incidents.behind(error):
                    incident.evidence.writes_read_only = self._writes_read_only(inputs)
                    job, request = self._request(recorder.options, inputs)
                    postmortem.examine(self._graph, incident.evidence, job, request)
        return error

    def _certain_crash(self, recorder: Recorder, inputs: list[InputType]) -> CompileCrash | None:
        """One crash needs no trial to foresee, and a mapped file is often too large for one."""
        with recorder.shield("The trial"), repeatable.outside_modes():
            if self._writes_read_only(inputs):
                self.has_crashed = True
                error = CompileCrash("The graph was not run: it writes to an input in read-only memory")
                evidence = incidents.evidence_of(error, "run")
                evidence.kind, evidence.headline, evidence.writes_read_only = "crash", str(error), True
                recorder.incidents.add(error, evidence)
                return error
        return None

    def _writes_read_only(self, inputs: list[InputType]) -> bool:
        written = (inputs[index] for index in self.compiled.mutated_input_idxs)
        return bool(read_only(one for one in written if type(one) in (torch.Tensor, torch.nn.Parameter)))


def _on_gpu(values: list[InputType]) -> list[torch.Tensor]:
    return [value for value in values if isinstance(value, torch.Tensor) and value.is_cuda]


def _gpus_of(compiled: CompiledFxGraph, values: list[InputType]) -> list[int]:
    if "cuda" not in compiled.device_types:
        return []
    indices = {*compiled.device_idxs, *(tensor.device.index for tensor in _on_gpu(values))}
    return sorted(indices) or [torch.cuda.current_device()]


def _why_not(compiled: CompiledFxGraph, values: list[InputType], gpus: list[int]) -> str | None:
    if any(isinstance(value, torch.Tensor) and value.is_mkldnn for value in values):
        return "its weights are packed in a form of oneDNN's that cannot be copied faithfully"
    if set(compiled.device_types) - {"cpu", "meta", "cuda"}:
        return "trials run only on the CPU and on CUDA"
    if gpus and torch.cuda.is_current_stream_capturing():
        return "a CUDA graph is being captured"
    for index in gpus:
        try:
            torch.cuda.synchronize(index)
        except RuntimeError as error:
            return f"earlier work on the GPU had failed ({str(error).partition(chr(10))[0]})"
        inputs = storage_bytes(tensor for tensor in _on_gpu(values) if tensor.device.index == index)
        free = device_copies.free_bytes(index, devices.needed_to_run(inputs))
        if reason := devices.why_no_room(inputs, free):
            return reason
    return None
