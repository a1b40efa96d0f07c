"""Hold a compiled graph's first call until it has been compared with eager."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

from ipy_inductor.bridge import remote
from ipy_inductor.bridge.graph_run import GraphRun
from ipy_inductor.bridge.program import Program
from ipy_inductor.bridge.recorder import Recorder
from ipy_inductor.diagnose.evidence import Suspect
from ipy_inductor.errors import ResultMismatch
from ipy_inductor.report.record import Progress
from ipy_inductor.worker.outcomes import Interrupted

from .check import Finding, examine


class Gate(functools.partial[Any]):
    """Dynamo keeps this for good. A partial can be pointed at the compiled code, leaving no frame of ours."""

    compiled: Callable[..., Any]

    def __getattr__(self, name: str) -> Any:
        # Dynamo reads attributes of what a backend returns, and would follow its own marks past the gate.
        if name == "compiled" or name.startswith("_torchdynamo"):
            raise AttributeError(name)
        return getattr(self.compiled, name)

    def lead_to(self, function: Callable[..., Any]) -> None:
        self.__setstate__((function, (), {}, vars(self)))


def guarded(recorder: Recorder, program: Program, compiled: Callable[..., Any]) -> Callable[..., Any]:
    graph = next((graph for graph in recorder.graphs if graph.program is program), None)
    if graph is None:  # Inductor was given nothing to compile
        return compiled
    gate = Gate(compiled)
    # Dynamo reads the name at each call.
    vars(gate).update(compiled=compiled, __name__=getattr(compiled, "__name__", "forward"))
    gate.lead_to(_Checker(gate, recorder, graph, program).call)
    return gate


class _Checker:
    def __init__(self, gate: Gate, recorder: Recorder, graph: GraphRun, program: Program) -> None:
        self._gate, self._graph, self._program = gate, graph, program
        self._options, self._open_recorder = recorder.options, recorder.observer.recorder_for
        self._suspects: list[Suspect] | None = None  # set once it has differed

    def call(self, *inputs: Any) -> Any:
        with self._open_recorder(self._options) as recorder:
            if recorder:
                self._program.use(inputs)
                self._check(recorder)
        result = self._gate.compiled(*inputs)
        # A graph that was wrong once may be right on some inputs only, so it is checked on all.
        if self._suspects is None or not recorder:
            self._gate.lead_to(self._gate.compiled)
        return result

    def _check(self, recorder: Recorder) -> None:
        graph = recorder.own_copy(self._graph)
        recorder.adopt(graph)

        def show(progress: Progress) -> None:
            if recorder.interrupted:
                raise KeyboardInterrupt
            shown: Progress = {**progress, "activity": graph.entry["id"], "seconds": recorder.now()}
            with recorder.shield("Showing progress"):
                recorder.observer.progress(shown)

        with recorder.working_on(graph):
            finding = Finding("Not checked: the check itself failed.", compared=False)
            try:
                with recorder.shield("--check"):
                    finding = examine(self._program, self._options, show, self._suspects)
            except Interrupted:
                graph.entry["check"] = "Not checked: interrupted."
                raise KeyboardInterrupt from None
            graph.entry["check"] = finding.note
            if finding.difference:
                self._suspects = finding.suspects
                error = ResultMismatch(finding.headline)
                recorder.observe(error, finding.amend)
                raise error
            # Otherwise the trial comes next, and explains a crash better.
            if finding.stop and self._options.trial == "off":
                recorder.enter_stage("run", "worker")
                raise remote.reported(recorder, finding.stop, compiling=False)
