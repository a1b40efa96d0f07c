"""Find the steady work of a run, and keep it going for as long as the stopwatch needs.

In a loop, a step lasts from one call of a compiled function to the next. With no loop, it is the statements from the
first compiled call to the last call, backward or optimizer's step, run again on the same variables.
"""

from __future__ import annotations

import ast
import collections
import contextlib
import dataclasses
import sys
import time
import traceback
from collections.abc import Callable
from types import FrameType
from typing import Any

import torch

from ipy_inductor.bridge.carry import Uncarried
from ipy_inductor.bridge.recording.calls.kept_call import Arguments
from ipy_inductor.bridge.recording.statements import Statement
from ipy_inductor.bridge.replay.results import values_in
from ipy_inductor.bridge.replay.subjects.call import CallRun
from ipy_inductor.bridge.replay.subjects.subject import requires_grad
from ipy_inductor.bridge.replay.subjects.whole import Whole
from ipy_inductor.bridge.replay.subjects.whole_run import WholeRun
from ipy_inductor.bridge.replay.subjects.wrappers import Wrapper
from ipy_inductor.diagnose.evidence import Place

from .stopwatch import Function, Schedule, Stopwatch, shapes_of

_LOOP_TURNS = 3  # fewer calls of one function are parts of one step
_LONG_TURNS, _LONG_SECONDS = 16, 10.0  # such a loop is timed while it runs, since it may not end for hours
_MAX_SITES = 8
_ENDS_A_STEP = ("step", "zero_grad", "update")  # methods of optimizers, schedulers and scalers
_DEFINITIONS = (ast.FunctionDef, ast.AsyncFunctionDef, ast.ClassDef, ast.Import, ast.ImportFrom)


@dataclasses.dataclass
class Seen:
    """Of one compiled function, before the timing began."""

    wrapper: Wrapper  # the latest
    sites: list[tuple[Place, ...]] = dataclasses.field(default_factory=list)
    shapes: set[str] = dataclasses.field(default_factory=set)
    records_gradients: bool = False
    in_grad_mode: bool = False
    in_autocast: bool = False


@dataclasses.dataclass
class _Ran:
    statement: Statement | None
    backwards: int  # before it
    calls: collections.Counter[Function] = dataclasses.field(default_factory=collections.Counter)
    # All the calls within one call of a model are one turn, as those of its compiled layers are.
    turns: collections.Counter[Function] = dataclasses.field(default_factory=collections.Counter)
    models: dict[Function, FrameType | None] = dataclasses.field(default_factory=dict)
    since: float | None = None  # its first call, by a clock that stands still while torch compiles
    latest: dict[Function, int] = dataclasses.field(
        default_factory=dict
    )  # each one's last turn, among all turns

    def outermost(self) -> Function:
        """The rarest of the functions that keep being called, so that a step has whole turns of inner loops."""
        total = self.turns.total()
        regular = [
            function
            for function, turns in self.turns.items()
            if turns >= _LOOP_TURNS and total - self.latest[function] <= 2 * total / turns
        ]
        busiest, most = self.turns.most_common(1)[0]
        rarer = (one for one in regular if self.turns[one] < most - 1)
        return min(rarer, key=lambda one: self.turns[one], default=busiest)


class Steady:
    """`backward` is for a kept call: whether to run one after it, or None to go by the model's mode."""

    def __init__(self, subject: Whole, run: WholeRun, stopwatch: Stopwatch, backward: bool | None) -> None:
        self._subject, self._run, self._stopwatch, self._backward = subject, run, stopwatch, backward
        self.seen: dict[Function, Seen] = {}
        self.statements: list[Statement] = []  # that make the steady work
        self.is_loop = False
        self.cycle = 1  # steps in one run of those statements, if they were seen to end
        self._ran = [_Ran(None, 0)]
        self._first_wrapper: Wrapper | None = None
        self._anchor: Function | None = None  # whose calls part the steps of a loop
        self._period = self._count = 0  # of the anchor's calls: in one turn, and so far
        self._is_timing = self._is_first_call = False
        self._outputs: list[torch.Tensor] = []
        self._tangents: dict[int, torch.Tensor] = {}

    def drive(self, schedule: Callable[[], Schedule[None]]) -> None:
        """Ends by raising Finished, or else Uncarried or what the user's code raises."""
        self._schedule = schedule
        self._subject.wrappers.on_call, self._run.on_statement = self._call, self._on_statement
        with contextlib.suppress(_LoopEnded):
            self._run.execute()
        self._run.on_statement = lambda statement: None
        if not self.seen:
            raise Uncarried("in a worker it called no compiled function")
        again = self._run_statements if self._is_timing else self._choose()
        while True:
            self._count, self._is_first_call = 0, True
            if self.is_loop:
                self._stopwatch.drop_step()
            else:
                self._stopwatch.begin_step()
            again()
            if self._is_first_call or (self.is_loop and self._count <= self._period):
                raise Uncarried("its work cannot be repeated")
            if not self.is_loop:
                self._stopwatch.end_step()

    def _on_statement(self, statement: Statement | None) -> None:
        if self._is_timing:
            raise _LoopEnded
        self._ran[-1].models.clear()
        self._ran.append(_Ran(statement, self._stopwatch.backwards))

    def _call(self, wrapper: Wrapper, given: Arguments) -> Any:
        stopwatch = self._stopwatch
        if stopwatch.is_inside:
            side = wrapper.compiled if self._subject.wrappers.compiles else wrapper.eager
            return side(*given.args, **given.kwargs)
        function = stopwatch.function_of(wrapper, given)
        if not self._is_timing:
            self._survey(function, wrapper, given)
        if function == self._anchor:
            if self._count % self._period == 0:
                stopwatch.end_step()
                stopwatch.begin_step()
            self._count += 1
        elif self._is_first_call and not self.is_loop and wrapper is not self._first_wrapper:
            stopwatch.begin_step()  # the statement makes its wrapper anew, and that is no part of a step
        self._is_first_call, is_known = False, self._is_timing and function in self.seen
        result = stopwatch.call(function, wrapper, given)
        if not is_known or isinstance(self._run, CallRun):
            outputs = [one for _, one in values_in(result, "") if requires_grad(one)]
            self.seen.setdefault(function, Seen(wrapper)).records_gradients |= bool(outputs)
            self._outputs = outputs if isinstance(self._run, CallRun) else []
        return result

    def _survey(self, function: Function, wrapper: Wrapper, given: Arguments) -> None:
        self._first_wrapper = self._first_wrapper or wrapper
        seen, ran = self.seen.setdefault(function, Seen(wrapper)), self._ran[-1]
        seen.wrapper = wrapper
        seen.shapes.add(shapes_of(given))
        seen.in_grad_mode |= torch.is_grad_enabled()
        seen.in_autocast |= torch.is_autocast_enabled("cpu") or torch.is_autocast_enabled("cuda")
        if len(seen.sites) < _MAX_SITES and (site := self._subject.site()) not in seen.sites:
            seen.sites.append(site)
        model, now = _outermost_model_call(), time.monotonic() - self._stopwatch.compile_seconds
        ran.since = ran.since or now
        if model is None or model is not ran.models.get(function):
            turns = ran.turns[function]
            is_long = turns >= _LONG_TURNS or (turns >= _LOOP_TURNS and now - ran.since > _LONG_SECONDS)
            if is_long and not isinstance(self._run, CallRun):
                self._take_loop(ran, ran.outermost())
                return
            ran.turns[function] += 1
            ran.latest[function] = ran.turns.total()
        ran.calls[function] += 1
        ran.models[function] = model

    def _take_loop(self, ran: _Ran, anchor: Function) -> None:
        self.is_loop, self.statements = True, [ran.statement] if ran.statement else []
        self._anchor, self._period = anchor, max(1, round(ran.calls[anchor] / ran.turns[anchor]))
        self._start()

    def _start(self) -> None:
        self._ran[-1].models.clear()
        self._is_timing = True
        self._stopwatch.follow(self._schedule())

    def _choose(self) -> Callable[[], None]:
        """Once the code has ended by itself."""
        if isinstance(run := self._run, CallRun):
            del run.arguments[:-1]
            self._start()
            return lambda: self._call_again(run)
        busiest = max(reversed(self._ran), key=lambda ran: max(ran.turns.values(), default=0))
        anchor = busiest.outermost()
        if (turns := busiest.turns[anchor]) >= _LOOP_TURNS:
            self.cycle = turns - 1  # nothing marks the end of the last turn
            self._take_loop(busiest, anchor)
            return self._run_statements
        backwards = [*(ran.backwards for ran in self._ran[1:]), self._stopwatch.backwards]
        first = next(at for at, ran in enumerate(self._ran) if ran.calls)
        last = max(at for at, ran in enumerate(self._ran) if ran.calls or backwards[at] > ran.backwards)
        while self._ran[last + 1 :] and _ends_a_step(self._ran[last + 1].statement):
            last += 1
        statements = filter(None, (ran.statement for ran in self._ran[first : last + 1]))
        self.statements = [one for one in statements if not isinstance(one.node, _DEFINITIONS)]
        self._start()
        return self._run_statements

    def _run_statements(self) -> None:
        for statement in self.statements:
            statement.run()

    def _call_again(self, run: CallRun) -> None:
        backwards = self._stopwatch.backwards
        run.execute()
        is_wanted = getattr(run.target, "training", True) if self._backward is None else self._backward
        outputs, self._outputs = [one for one in self._outputs if one.ndim == 0] or self._outputs, []
        if is_wanted and outputs and backwards == self._stopwatch.backwards:
            if [one.shape for one in self._tangents.values()] != [one.shape for one in outputs]:
                self._tangents = dict(enumerate(map(torch.ones_like, outputs)))
            run.outputs = outputs
            run.leaves = {str(at): one for at, one in enumerate(run.tensors) if one.is_leaf}
            run.backward(self._tangents)
            run.outputs = []


class _LoopEnded(BaseException):
    """The statements after a loop that is being timed have no part in it."""


def _outermost_model_call() -> FrameType | None:
    code = torch.nn.Module._wrapped_call_impl.__code__
    frames = [frame for frame, _ in traceback.walk_stack(sys._getframe()) if frame.f_code is code]
    return frames[-1] if frames else None


def _ends_a_step(statement: Statement | None) -> bool:
    match statement and statement.node:
        case ast.Expr(ast.Call(ast.Attribute(attr=name))):
            return name in _ENDS_A_STEP
    return False
