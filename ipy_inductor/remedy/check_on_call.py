"""Hold a compiled graph's first call until it has been compared with eager."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

from ipy_inductor.bridge.isolation import remote
from ipy_inductor.bridge.recording import incidents
from ipy_inductor.bridge.recording.captured_graph import CapturedGraph
from ipy_inductor.bridge.recording.graph import RecordedGraph
from ipy_inductor.bridge.recording.recorder import Recorder
from ipy_inductor.diagnose.evidence import Suspect
from ipy_inductor.errors import ResultMismatch
from ipy_inductor.report.record import Progress
from ipy_inductor.worker.outcomes import Interrupted

from .check import CheckResult, examine


class CheckedCallable(functools.partial[Any]):
    """Dynamo keeps this for good. A partial can be pointed at the compiled code, leaving no frame of ours."""

    compiled: Callable[..., Any]

    def __getattr__(self, name: str) -> Any:
        # Dynamo reads attributes of what a backend returns, and would follow its own marks past the wrapper.
        if name == "compiled" or name.startswith("_torchdynamo"):
            raise AttributeError(name)
        return getattr(self.compiled, name)

    def lead_to(self, function: Callable[..., Any]) -> None:
        self.__setstate__((function, (), {}, vars(self)))


def guarded(recorder: Recorder, captured: CapturedGraph, compiled: Callable[..., Any]) -> Callable[..., Any]:
    graph = next((graph for graph in recorder.graphs if graph.captured is captured), None)
    if graph is None:  # Inductor was given nothing to compile
        return compiled
    wrapper = CheckedCallable(compiled)
    # Dynamo reads the name at each call.
    vars(wrapper).update(compiled=compiled, __name__=getattr(compiled, "__name__", "forward"))
    wrapper.lead_to(_Checker(wrapper, recorder, graph, captured).call)
    return wrapper


class _Checker:
    def __init__(
        self, wrapper: CheckedCallable, recorder: Recorder, graph: RecordedGraph, captured: CapturedGraph
    ) -> None:
        self._wrapper, self._graph, self._captured = wrapper, graph, captured
        self._options, self._open_recorder = recorder.options, recorder.observer.recorder_opener()
        self._suspects: list[Suspect] | None = None  # set once it has differed

    def call(self, *inputs: Any) -> Any:
        with self._open_recorder(self._options) as recorder:
            if recorder:
                self._captured.use(inputs)
                self._check(recorder)
        result = self._wrapper.compiled(*inputs)
        # A graph that was wrong once may be right on some inputs only, so it is checked on all.
        if self._suspects is None or not recorder:
            self._wrapper.lead_to(self._wrapper.compiled)
        return result

    def _check(self, recorder: Recorder) -> None:
        graph = recorder.graphs.own_copy(self._graph)
        recorder.graphs.adopt(graph)

        def show(progress: Progress) -> None:
            if recorder.interrupted:
                raise KeyboardInterrupt
            recorder.timeline.show(
                {**progress, "activity": graph.entry["id"], "seconds": recorder.timeline.now()}
            )

        with recorder.timeline.working_on(graph):
            checked = CheckResult("Not checked: the check itself failed.", compared=False)
            try:
                with recorder.shield("--check"):
                    checked = examine(self._captured, self._options, show, self._suspects)
            except Interrupted:
                graph.entry["check"] = "Not checked: interrupted."
                raise KeyboardInterrupt from None
            graph.entry["check"] = checked.note
            if checked.difference:
                self._suspects = checked.suspects
                error = ResultMismatch(checked.headline)
                evidence = incidents.evidence_of(error)
                checked.amend(evidence)
                recorder.incidents.add(error, evidence)
                raise error
            # Otherwise the trial comes next, and explains a crash better.
            if checked.stop and self._options.trial == "off":
                recorder.timeline.enter_stage("run", "worker")
                raise remote.reported(recorder, checked.stop, compiling=False)
