"""Time the steps of running code, and the compiled calls and backwards in each. Any step can run in eager."""

from __future__ import annotations

import collections
import contextlib
import dataclasses
import os
import time
from collections.abc import Callable, Generator, Iterator
from typing import TYPE_CHECKING, Any, NamedTuple

import torch
from torch._dynamo import eval_frame

from ipy_inductor.bridge import patch_points
from ipy_inductor.bridge.jobs import gpu
from ipy_inductor.bridge.patching import P, Patch, R
from ipy_inductor.bridge.recording import provenance
from ipy_inductor.bridge.recording.calls.kept_call import Arguments
from ipy_inductor.bridge.replay.results import values_in
from ipy_inductor.bridge.replay.subjects.wrappers import Wrapper, Wrappers

if TYPE_CHECKING:
    from .close_up import CloseUp

_MAX_SHAPES = 4


class Finished(BaseException):
    """Ends the user's code, once the schedule has."""


class Function(NamedTuple):
    """Equal layers that were each compiled are one."""

    name: str
    shapes: str  # of the tensors that it was first given


@dataclasses.dataclass
class Tally:
    """Sums over some steps."""

    steps: int = 0
    seconds: float = 0.0
    backward_seconds: float = 0.0  # outside compiled calls
    calls: collections.Counter[Function] = dataclasses.field(default_factory=collections.Counter)
    in_calls: dict[Function, float] = dataclasses.field(default_factory=dict)
    has_compiled: bool = False
    # Processor time of all threads. Its clock is coarse, so only whole blocks have it.
    user_seconds: float = 0.0
    system_seconds: float = 0.0

    def add(self, other: Tally) -> None:
        self.steps += other.steps
        self.seconds += other.seconds
        self.backward_seconds += other.backward_seconds
        self.user_seconds += other.user_seconds
        self.system_seconds += other.system_seconds
        self.calls += other.calls
        self.has_compiled |= other.has_compiled
        for function, seconds in other.in_calls.items():
            self.in_calls[function] = self.in_calls.get(function, 0.0) + seconds

    @property
    def per_step(self) -> float:
        return self.seconds / self.steps


class Block(NamedTuple):
    """Steps in a row, on one side."""

    compiled: bool
    steps: int
    splits: bool = True  # it waits for the GPU around each call, which costs a step its overlap with Python
    close_up: CloseUp | None = None
    before_step: Callable[[], None] | None = None  # is not timed


Schedule = Generator[Block, Tally, R]


class Stopwatch:
    """`compiles` gives a number that grows whenever torch compiles."""

    def __init__(self, wrappers: Wrappers, compiles: Callable[[], int]) -> None:
        self._wrappers, self._compiles = wrappers, compiles
        self.compile_seconds = 0.0  # of the calls and backwards during which torch compiled
        self.backwards = 0  # those inside compiled calls too
        self._functions: dict[tuple[int, str], Function] = {}
        self._schedule: Schedule[None] | None = None
        self._block, self._tally, self._step = Block(True, 0), Tally(), Tally()
        self._started: float | None = None
        self._own_seconds = 0.0
        self._spent = os.times()  # when the block began
        self._is_inside = False
        wrappers.compiles = True

    @contextlib.contextmanager
    def watching_backwards(self) -> Iterator[None]:
        with Patch(patch_points.RUN_BACKWARD, self._backward).applied():
            # A compiled step may run its own backward, and Dynamo would then trace these.
            eval_frame.skip_code(patch_points.RUN_BACKWARD.resolve()[2].__code__)
            eval_frame.skip_code(Stopwatch._backward.__code__)
            yield

    def follow(self, schedule: Schedule[None]) -> None:
        self._schedule, self._block = schedule, next(schedule)

    def function_of(self, wrapper: Wrapper, given: Arguments) -> Function:
        key = (wrapper.identity, wrapper.name)
        if key not in self._functions:
            self._functions[key] = Function(wrapper.name, shapes_of(given))
        return self._functions[key]

    def begin_step(self) -> None:
        """One that has not ended is forgotten."""
        if not self._tally.steps:
            if self._block.close_up:
                self._block.close_up.start()
            gpu.synchronize()
            self._spent = os.times()
        if self._block.before_step:
            self._block.before_step()
        self._wrappers.compiles = self._block.compiled
        self._step, self._own_seconds, self._started = Tally(steps=1), 0.0, time.perf_counter()

    def drop_step(self) -> None:
        self._started = None

    def end_step(self) -> None:
        """Raises Finished."""
        if self._started is None or self._schedule is None:
            return
        is_last = self._tally.steps + 1 >= self._block.steps
        ended = gpu.clock() if is_last else time.perf_counter()
        self._step.seconds, self._started = ended - self._started - self._own_seconds, None
        self._tally.add(self._step)
        if is_last:
            spent = os.times()
            self._tally.user_seconds = spent.user - self._spent.user
            self._tally.system_seconds = spent.system - self._spent.system
            if self._block.close_up:
                self._block.close_up.stop()
            tally, self._tally = self._tally, Tally()
            try:
                self._block = self._schedule.send(tally)
            except StopIteration:
                raise Finished from None

    def call(self, function: Function, wrapper: Wrapper, given: Arguments) -> Any:
        entered, block, step = time.perf_counter(), self._block, self._step
        target, compiles = wrapper.compiled if block.compiled else wrapper.eager, self._compiles()
        clock = gpu.clock if block.splits and torch.cuda.is_initialized() else time.perf_counter
        self._is_inside, backwards = True, self.backwards
        with block.close_up.around(function) if block.close_up else contextlib.nullcontext():
            self._own_seconds += time.perf_counter() - entered
            started = clock()
            try:
                result = target(*given.args, **given.kwargs)
            finally:
                self._is_inside = False
            ended = clock()
        step.calls[function] += 1
        step.in_calls[function] = step.in_calls.get(function, 0.0) + ended - started
        if self._note_compile(compiles, ended - started):
            self.backwards = backwards  # AOTAutograd runs one to trace it
        self._own_seconds += time.perf_counter() - ended
        return result

    def _backward(self, original: Callable[P, R], /, *args: P.args, **kwargs: P.kwargs) -> R:
        self.backwards += 1
        if self._is_inside:
            return original(*args, **kwargs)
        clock = gpu.clock if self._block.splits else time.perf_counter
        self._is_inside, compiles, started = True, self._compiles(), clock()
        try:
            return original(*args, **kwargs)
        finally:
            self._is_inside, seconds = False, clock() - started
            self._step.backward_seconds += seconds
            self._note_compile(compiles, seconds)

    @property
    def is_inside(self) -> bool:
        """A backward may call a compiled function, as a checkpoint does. That is part of the backward."""
        return self._is_inside

    def _note_compile(self, before: int, seconds: float) -> bool:
        if self._compiles() == before:
            return False
        self._step.has_compiled = True
        self.compile_seconds += seconds
        return True


def shapes_of(given: Arguments) -> str:
    """Of other objects only a dataclass, such as a batch, is looked into: a tensor of `self` is no argument."""
    values = values_in([given.args, given.kwargs], "", depth=3, opens=dataclasses.is_dataclass)
    found = [one for _, one in values if torch.is_tensor(one)]
    shown = ["nested" if one.is_nested else provenance.describe(one) for one in found[:_MAX_SHAPES]]
    return ", ".join([*shown, "…"] if found[_MAX_SHAPES:] else shown)
