"""Run a compiled graph in a worker, on copies of its inputs, before it may run in the kernel."""

from __future__ import annotations

import contextlib
from collections.abc import Callable
from contextlib import AbstractContextManager
from typing import Any

import torch

from ipy_inductor.diagnose import generated
from ipy_inductor.diagnose.evidence import Evidence
from ipy_inductor.report.record import new_graph
from ipy_inductor.worker import exceptions
from ipy_inductor.worker.outcomes import Died, Interrupted, Stopped, Unavailable

from . import devices, postmortem, remote
from .carry import Uncarried, operators
from .carry.state import State
from .carry.tensors import storage_bytes
from .graph_run import GraphRun
from .jobs.run import Runnable
from .options import Options
from .recorder import Recorder
from .workers import pool

# Gives the recorder of the capture under way, or of a new one; None once the extension is unloaded.
OpenRecorder = Callable[[Options], AbstractContextManager[Recorder | None]]

_PURE_NAMESPACES = ("aten", "prims", "inductor", "mkldnn", "mkl", "onednn", "quantized", "_quantized")


class Guard:
    """Stands in for a graph's callable until a trial has passed, and for good if one has crashed."""

    def __init__(
        self,
        compiled: Any,
        constants: dict[str, Any],
        graph: GraphRun,
        options: Options,
        open_recorder: OpenRecorder,
    ) -> None:
        self._compiled, self._graph, self._options, self._open_recorder = (
            compiled,
            graph,
            options,
            open_recorder,
        )
        self._callable = compiled.current_callable
        self._constants = constants
        self._state = State.take_for_running()
        self._has_crashed = self._retired = False

    def install(self) -> None:
        self._compiled.current_callable = self

    def __call__(self, inputs: list[Any]) -> Any:
        if self._retired:
            return self._callable(inputs)
        with self._open_recorder(self._options) as recorder:
            if recorder:
                self.attempt(recorder, inputs)
        if not (recorder and self._has_crashed) and self._compiled.current_callable is self:
            self._compiled.current_callable = self._callable
            if self._options.trial != "always":
                # Torch's wrappers keep a reference to the guard, which must not keep the report's data alive.
                self._retired = True
                self._graph = GraphRun(new_graph(self._graph.entry["id"]), self._graph.role)
        return self._callable(inputs)

    def attempt(self, recorder: Recorder, inputs: list[Any]) -> None:
        """Raises if the kernel must not run the graph on these inputs."""
        graph = self._graph = recorder.own_copy(self._graph)
        with recorder.working_on(graph):
            try:
                error = self._run(recorder, inputs)
            except (Stopped, Interrupted) as stop:
                error = self._stopped(recorder, stop, inputs)
            except Exception as trouble:
                known = isinstance(trouble, (Uncarried, Unavailable))
                note = str(trouble) if known else f"the trial failed: {type(trouble).__name__}: {trouble}"
                graph.entry["trial"], graph.entry["trial_note"] = "skipped", note
                recorder.notice(f"Graph {graph.entry['id']} ran without a trial: {note}.")
                error = None
        if error is not None:
            graph.entry["trial"] = "failed"
            recorder.adopt(graph)
            raise error
        if graph.program and graph.role != "forward":
            graph.program.unpin()

    def _request(self, recorder: Recorder, inputs: list[Any]) -> remote.Request:
        compiled = self._compiled
        uses_gpu = bool(set(compiled.device_types) - {"cpu", "meta"})
        used = [operators.find(name) for name in generated.operators_in(compiled.source_code)]
        if reason := _why_not(
            used, [*inputs, *self._constants.values()], self._options.max_trial_bytes, compiled
        ):
            raise Uncarried(reason)
        runnable = Runnable(
            used,
            compiled.cache_key,
            compiled.source_code,
            self._constants,
            list(inputs),
            list(compiled.inputs_to_check),
            torch.get_rng_state(),
            torch.get_num_threads(),
        )
        return remote.Request(
            "ipy_inductor.bridge.jobs.run:run_graph",
            self._state,
            runnable,
            "an input or a custom operator",
            runnable=True,
            uses_gpu=uses_gpu,
            timeout=recorder.options.timeout,
        )

    def _run(self, recorder: Recorder, inputs: list[Any]) -> BaseException | None:
        with outside_modes():
            request = self._request(recorder, inputs)
            recorder.enter_stage("run", "worker")
            packed, courier = remote.run(request, remote.listener(recorder, echo=False))
        if packed is None:
            self._graph.entry["trial"] = self._graph.entry["trial"] or "passed"
            return None
        error = exceptions.unpack(packed, courier.unpack)
        text = exceptions.text_of(error)
        if devices.is_bad_fork(text) and pool.fork:
            pool.fork = False
            return self._run(recorder, inputs)
        if not devices.is_device_error(text):
            # The kernel survives a plain exception, and is the one to say whether it is real.
            raise Uncarried(f"in the worker it raised {type(error).__name__}: {text.partition(chr(10))[0]}")
        self._keep_guarding()

        def amend(evidence: Evidence) -> None:
            evidence.process = "worker"
            evidence.stderr = "\n".join(
                log["message"] for log in recorder.logs.items()[-50:] if log["level"] == "STDERR"
            )

        recorder.observe(error, amend)
        return error

    def _stopped(self, recorder: Recorder, stop: Stopped | Interrupted, inputs: list[Any]) -> BaseException:
        error = remote.reported(recorder, stop, compiling=False)
        # SIGKILL comes from outside, and says nothing about the code.
        if isinstance(stop, Died) and stop.signal != "SIGKILL":
            self._keep_guarding()
            with recorder.shield("Finding the statement that crashed"), outside_modes():
                if incident := recorder.incident_in(error):
                    postmortem.examine(self._graph, incident.evidence, self._request(recorder, inputs))
        return error

    def _keep_guarding(self) -> None:
        self._has_crashed = True
        self.install()


def outside_modes() -> AbstractContextManager[Any]:
    """The user's dispatch and function modes must not see our copying."""
    stack = contextlib.ExitStack()
    stack.enter_context(torch.utils._python_dispatch._disable_current_modes())
    stack.enter_context(torch._C.DisableTorchFunction())
    return stack


def _why_not(used: list[Any], values: list[Any], max_bytes: int, compiled: Any) -> str | None:
    for op in used:
        if "c10d" in op.namespace or op.namespace == "symm_mem":
            return "it takes part in collectives"
        if op.name() == "aten::_print" or (
            op.namespace not in _PURE_NAMESPACES and operators.has_effects(op)
        ):
            return f"the operator {op.name()} has effects"
    if any(isinstance(value, torch._subclasses.FakeTensor) for value in values):
        return "its inputs are fake tensors"
    if any(isinstance(value, torch.Tensor) and value.is_mkldnn for value in values):
        return "its weights are packed in a form of oneDNN's that cannot be copied faithfully"
    size = storage_bytes(values)
    if size > max_bytes:
        return f"its inputs take {size:,} bytes, and InductorMagics.max_trial_bytes is {max_bytes:,}"
    if set(compiled.device_types) - {"cpu", "meta", "cuda"}:
        return "trials run only on the CPU and on CUDA"
    if "cuda" in compiled.device_types:
        if torch.cuda.is_current_stream_capturing():
            return "a CUDA graph is being captured"
        torch.cuda.synchronize()
        free = min(torch.cuda.mem_get_info(index)[0] for index in compiled.device_idxs or [None])
        return devices.why_no_room(size, free)
    return None
