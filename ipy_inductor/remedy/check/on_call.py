"""`--check` and `--check-every`: which calls of which graphs are compared with eager."""

from __future__ import annotations

import collections
import contextlib
import dataclasses
import functools
import threading
from collections.abc import Callable, Iterator
from types import FrameType
from typing import TYPE_CHECKING, Any

from ipy_inductor.bridge.checking import call_boundary, earlier_code
from ipy_inductor.bridge.recording import history
from ipy_inductor.bridge.recording import recorder as recorders
from ipy_inductor.bridge.recording.graph import RecordedGraph, compiled_earlier
from ipy_inductor.bridge.recording.recorder import Recorder
from ipy_inductor.plain import count
from ipy_inductor.report.record import artifacts_of

if TYPE_CHECKING:
    from ipy_inductor.bridge.recording.captured_graph import CapturedGraph

    from .one_call import GraphCheck
    from .whole_calls import WholeCalls

Compiled = Callable[..., Any]

_KEPT = (
    "_ipy_inductor_captured"  # on code that was checked: its graph, so that a later cell can check it again
)


class CheckedCallable(functools.partial[Any]):
    """Dynamo keeps this for good. A partial can be pointed at the compiled code, leaving no frame of ours."""

    compiled: Compiled

    def __getattr__(self, name: str) -> Any:
        # Dynamo reads attributes of what a backend returns, and would follow its own marks past the wrapper.
        if name == "compiled" or name.startswith("_torchdynamo"):
            raise AttributeError(name)
        return getattr(self.compiled, name)

    def lead_to(self, function: Compiled) -> None:
        self.__setstate__((function, (), {}, vars(self)))


@dataclasses.dataclass
class _Calls:
    count: int = 0
    looked_at: set[int] = dataclasses.field(default_factory=set)


class Checks:
    """Those of one capture."""

    def __init__(self, recorder: Recorder) -> None:
        self._recorder = recorder
        self._schedules: list[_Schedule] = []
        self._calls: dict[str, _Calls] = collections.defaultdict(_Calls)  # by function, across its recompiles
        self._called: set[str] = set()  # the keys of all the generated code that ran
        self._wholes: WholeCalls | None = None

    @contextlib.contextmanager
    def running(self) -> Iterator[None]:
        self._recorder.wrap_compiled = self.wrap
        try:
            with (
                earlier_code.noting_calls(self._called).applied(),
                earlier_code.wrapped(self._wrap_earlier),
                call_boundary.noting_starts(self._started).applied(),
            ):
                yield
        finally:
            self._recorder.wrap_compiled = None
            with self._recorder.shield("--check"):
                self._close()

    def wrap(self, captured: CapturedGraph, compiled: Compiled) -> Compiled:
        graph = next((graph for graph in self._recorder.graphs if graph.captured is captured), None)
        # There is none if Inductor was given nothing to compile.
        return self._wrap(graph, captured, compiled, is_new=True) if graph else compiled

    def _started(self, wrapper: FrameType) -> None:
        from .whole_calls import WholeCalls  # it loads torch

        if threading.get_ident() == self._recorder.thread and recorders.current() is self._recorder:
            self._wholes = self._wholes or WholeCalls(self._recorder)
            self._wholes.started(wrapper)

    def _ran(self, check: GraphCheck) -> None:
        if self._wholes:
            self._wholes.ran(check)

    def _wrap_earlier(self, captured: CapturedGraph, compiled: Compiled) -> Compiled:
        wrapper = artifacts_of(captured.graphs[0] if captured.graphs else None).get("wrapper")
        if not (wrapper and captured.keys):
            return compiled
        graph = compiled_earlier(captured.keys[0], wrapper["text"])
        graph.entry["function"] = captured.graphs[0]["function"]
        graph.captured = captured.without_data()
        return self._wrap(graph, graph.captured, compiled, is_new=False)

    def _wrap(
        self, graph: RecordedGraph, captured: CapturedGraph, compiled: Compiled, is_new: bool
    ) -> Compiled:
        wrapper = CheckedCallable(compiled)
        # Dynamo reads the name at each call.
        vars(wrapper).update(compiled=compiled, __name__=getattr(compiled, "__name__", "forward"))
        installed = wrapper if is_new else compiled
        history.captured_graphs[captured.name] = vars(installed)[_KEPT] = captured.without_data()
        self._schedules.append(
            _Schedule(wrapper, self._recorder, graph, captured, self._calls, self._ran, is_new)
        )
        return wrapper

    def _close(self) -> None:
        schedules, self._schedules = self._schedules, []
        for schedule in schedules:
            schedule.close()
        if missed := self._called.difference(*(schedule.keys for schedule in schedules)):
            start = "Nothing was checked" if missed == self._called else "Not all was checked"
            self._recorder.notices.add(
                f"{start}: {count(len(missed), 'graph')} that ran had been compiled before, without --check. "
                "Add --fresh."
            )


class _Schedule:
    """Checks a graph's first call and every Nth, and every call once it has been wrong."""

    def __init__(
        self,
        wrapper: CheckedCallable,
        recorder: Recorder,
        graph: RecordedGraph,
        captured: CapturedGraph,
        calls: dict[str, _Calls],
        ran: Callable[[GraphCheck], None],
        is_new: bool,
    ) -> None:
        from .one_call import GraphCheck  # it loads torch

        self._wrapper, self.keys = wrapper, captured.keys
        self._calls = own = calls[
            captured.graphs[0]["id"].partition("/")[0]
        ]  # by Dynamo's number for the frame
        self._check = GraphCheck(recorder, graph, captured, lambda: own.count, own.looked_at)
        self._every = recorder.options.check_every
        self._ran: Callable[[GraphCheck], None] | None = ran
        self._was_called = self._is_closed = False
        # With `backend="ipy_inductor"` the capture ends before the first call.
        self._outlives_capture = is_new
        wrapper.lead_to(self._call)

    def _call(self, *inputs: Any) -> Any:
        self._calls.count = number = self._calls.count + 1
        if self._ran:
            self._ran(self._check)
        is_due = not self._was_called or (self._every and number % self._every == 0)
        if not (is_due or self._check.has_differed):
            return self._wrapper.compiled(*inputs)
        self._was_called = True
        result = self._check.call(self._wrapper.compiled, inputs, number)
        if self._is_closed:
            self._stand_down()
        return result

    def close(self) -> None:
        self._is_closed, self._ran = True, None
        self._check.write_note()
        if self._was_called or not self._outlives_capture:
            self._stand_down()

    def _stand_down(self) -> None:
        # A graph that was wrong once may be right on some inputs only, so it is checked on all.
        if not self._check.has_differed:
            self._wrapper.lead_to(self._wrapper.compiled)
