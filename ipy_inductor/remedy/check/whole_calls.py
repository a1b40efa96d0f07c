"""Which calls of a compiled function are compared with the user's own Python, and what comes of that."""

from __future__ import annotations

import contextlib
import dataclasses
import functools
from collections.abc import Iterator
from types import FrameType
from typing import Any

from torch._dynamo.utils import counters
from torch.utils.weak import WeakIdKeyDictionary

from ipy_inductor.bridge.checking import call_boundary, hooks
from ipy_inductor.bridge.checking.whole_call import WholeCall, function_of
from ipy_inductor.bridge.isolation import remote
from ipy_inductor.bridge.isolation.replayer import Conditions
from ipy_inductor.bridge.recording import incidents
from ipy_inductor.bridge.recording.recorder import Recorder
from ipy_inductor.bridge.replay.compare import Tolerance
from ipy_inductor.errors import ResultMismatch
from ipy_inductor.remedy.search import BUDGET, Clock, OutOfTime
from ipy_inductor.report.record import Progress
from ipy_inductor.worker.outcomes import Interrupted, Stopped

from . import missed
from .mismatch import Mismatch
from .one_call import GraphCheck

_MAX_OCCASIONS = 8  # for one function in one capture, besides every Nth call

_pasts = WeakIdKeyDictionary()


@dataclasses.dataclass
class _Function:
    past: missed.Past
    calls: int = 0
    occasions: int = 0
    sites: set[tuple[tuple[str, int], ...]] = dataclasses.field(default_factory=set)
    hooks: int = 0  # how many the process had registered after its last call
    has_differed: bool = False


@dataclasses.dataclass
class _Watch:
    function: _Function
    number: int
    clock: Clock
    graphs_before: int
    call: WholeCall | None = None
    skipped: str | None = None
    checks: set[GraphCheck] = dataclasses.field(default_factory=set)  # of the graphs that it ran


class WholeCalls:
    """What Dynamo misses happens between calls. So a call is due when something may have happened since the last."""

    def __init__(self, recorder: Recorder) -> None:
        self._recorder, self._options = recorder, recorder.options
        self._functions = WeakIdKeyDictionary()
        self._watch: _Watch | None = None

    def ran(self, check: GraphCheck) -> None:
        if self._watch:
            self._watch.checks.add(check)

    def started(self, wrapper: FrameType) -> None:
        if self._watch or (callers := call_boundary.callers_of(wrapper)) is None:
            return
        function = self._function(wrapper)
        function.calls += 1
        if not self._is_due(function, tuple((frame.f_code.co_filename, line) for frame, line in callers)):
            return
        clock = Clock("check", self._options.timeout or BUDGET, self._waiting)
        watch = _Watch(function, function.calls, clock, _graphs_traced())
        if reason := call_boundary.why_no_result(wrapper):
            self._recorder.notices.add(f"Only graphs were compared with eager, since {reason}.")
            return
        with self._noting_why_not(watch):
            conditions = Conditions(clock.tick, self._options.timeout, self._options.allow_effects)
            watch.call = WholeCall(wrapper, callers, conditions, self._options.max_trial_bytes)
        self._watch = watch
        call_boundary.on_end(wrapper, self._ended, functools.partial(self._returned, watch))

    def _function(self, wrapper: FrameType) -> _Function:
        key = function_of(wrapper)
        if not type(key).__weakrefoffset__:
            key = wrapper.f_locals["self"]
        found: _Function | None = self._functions.get(key)
        if found is None:
            found = self._functions[key] = _Function(_pasts.setdefault(key, missed.Past()))
        return found

    def _is_due(self, function: _Function, site: tuple[tuple[str, int], ...]) -> bool:
        every = self._options.check_every
        is_new = (
            function.calls <= 2 or site not in function.sites or function.hooks != hooks.registered_so_far()
        )
        if is_new and function.occasions < _MAX_OCCASIONS:
            function.occasions += 1
            function.sites.add(site)
            return True
        return function.has_differed or bool(every and function.calls % every == 0)

    def _ended(self) -> None:
        if self._watch:
            self._watch.function.hooks = hooks.registered_so_far()
        self._watch = None

    def _returned(self, watch: _Watch, returned: Any) -> None:
        mismatch = None
        with self._noting_why_not(watch):
            mismatch = self._judge(watch, watch.call, returned) if watch.call else None
        for check in watch.checks:
            check.note_whole(watch.number, watch.skipped, mismatch)
        if mismatch:
            watch.function.has_differed = True
            self._recorder.calls.keep_current()
            error = ResultMismatch(mismatch.message)
            evidence = incidents.evidence_of(error)
            mismatch.amend(evidence)
            self._recorder.incidents.add(error, evidence)
            raise error

    def _judge(self, watch: _Watch, call: WholeCall, returned: Any) -> Mismatch | None:
        clock, past = watch.clock, watch.function.past
        tolerance = Tolerance(self._options.rtol, self._options.atol)
        clock.budget += clock.elapsed  # the call itself has compiled meanwhile
        verdict = call.judge(returned, tolerance)
        watch.skipped = verdict.skipped
        if verdict.difference is None:
            if not verdict.skipped:
                past.has_matched, past.fingerprints = True, call.fingerprints
            return None
        mismatch, is_old = Mismatch(verdict.difference, watch.number), watch.graphs_before == _graphs_traced()
        clock.budget = clock.elapsed + BUDGET
        if missed.explain(mismatch, call, verdict, past, tolerance, is_old=is_old):
            return mismatch
        watch.skipped = "a difference could not be traced to compiled code"
        self._recorder.notices.add(
            f"On call {watch.number:,}, your Python gave another result in eager, in a worker: "
            f"{verdict.difference.text}. Either the compiled code is out of date, which `torch.compiler.reset()` "
            "would cure, or the call reads something that was not copied to the worker."
        )
        return None

    def _waiting(self, progress: Progress) -> None:
        if self._recorder.interrupted:
            raise KeyboardInterrupt

    @contextlib.contextmanager
    def _noting_why_not(self, watch: _Watch) -> Iterator[None]:
        try:
            yield
        except OutOfTime:
            watch.skipped = "eager did not finish in time"
        except Stopped as stop:
            watch.skipped = f"eager did not finish ({stop})"
        except Exception as error:
            watch.skipped = remote.reason_for(self._recorder, "--check", error)
        except Interrupted:
            raise KeyboardInterrupt from None
        if watch.skipped and watch.call is None:
            watch.function.occasions = _MAX_OCCASIONS  # the next copy would fail too


def _graphs_traced() -> int:
    return int(counters["stats"]["unique_graphs"])
