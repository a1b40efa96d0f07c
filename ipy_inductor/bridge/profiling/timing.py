"""The job that times a subject's steady work."""

from __future__ import annotations

import contextlib
import dataclasses
import math
import os
import time
from collections.abc import Callable

import psutil
import torch
from torch._dynamo.utils import counters
from torch._inductor.utils import fresh_cache

from ipy_inductor.bridge import devices
from ipy_inductor.bridge.carry import Uncarried
from ipy_inductor.bridge.replay import effects
from ipy_inductor.bridge.replay.job import ReplayJob, keep_out_of_caches
from ipy_inductor.bridge.replay.outcome import Outcome, Products, Symptom
from ipy_inductor.bridge.replay.reference import started
from ipy_inductor.bridge.replay.subjects.subject import modes_restored
from ipy_inductor.bridge.replay.subjects.whole import Whole
from ipy_inductor.bridge.replay.subjects.whole_run import WholeRun
from ipy_inductor.bridge.replay.variant import Variant
from ipy_inductor.worker import link
from ipy_inductor.worker.messages import Event

from . import kernels, pace, packages, page_faults, traits
from .close_up import CloseUp
from .steady import Steady
from .stopwatch import Block, Finished, Function, Schedule, Stopwatch, Tally

_QUIET_STEPS = 3  # in a row without a compile, before timing starts
_MAX_COMPILING_STEPS = 80  # past a raised limit on recompiles
_BLOCK_SECONDS, _CYCLE_SECONDS = 0.05, 0.5
_FEWEST_ROUNDS = 7
_PROFILED_SECONDS, _MAX_PROFILED_STEPS = 1.0, 20
_PATIENCE_SECONDS = 30.0  # for a machine that has slowed down
_BUSY_CORES = 0.5  # that other processes take from those which the timed code could use


@dataclasses.dataclass
class Doing(Event):
    text: str


@dataclasses.dataclass
class WarmedUp(Event):
    compile_seconds: float
    hit_limit: bool  # of recompiles


@dataclasses.dataclass
class Side(Event):
    """One step, looked at closely."""

    compiled: bool
    peak_bytes: int
    backward_shares: dict[Function, float]
    eager_shares: dict[Function, float]  # of each one's calls, those that ran no compiled graph


@dataclasses.dataclass
class Round(Event):
    """Blocks of steps that ran one after the other."""

    eager: Tally | None
    compiled: Tally
    is_busy: bool  # the machine, with other work, over the rounds so far
    freed: page_faults.Freed | None = None  # None if the allocator had its own way
    pace: float = 0.0  # 0 if it was not measured


@dataclasses.dataclass
class Time(ReplayJob[Outcome]):
    """Sends what it measures as it goes, so that the end of the budget loses nothing."""

    subject: Whole
    variant: Variant
    seconds: float  # that are left of the budget
    backward: bool | None = None  # see `Steady`
    with_eager: bool = True
    in_depth: bool = True  # also each kernel's time, and what page faults would change
    is_cold: bool = False  # no built kernel comes from a cache either, so that compile times can be compared
    enough_seconds: float = 8.0  # of rounds, once there are the fewest
    most_rounds: int = 30
    usual_pace: float | None = None  # to wait for, so that this timing can be compared with an earlier one

    def replay(self) -> Outcome:
        self._end = time.monotonic() + self.seconds
        keep_out_of_caches(read=not (self.in_depth or self.is_cold))  # a cache hit has no line map
        self._generated = kernels.watch_codegen(with_lines=self.in_depth)
        outcome = self._outcome = Outcome(self.subject.replayed, phase="forward")
        self.subject.prepare(self.variant, outcome, Products())
        try:
            with contextlib.ExitStack() as stack:
                if self.is_cold:
                    stack.enter_context(fresh_cache(dir=link.scratch(), delete=False))
                stack.enter_context(contextlib.redirect_stdout(stack.enter_context(open(os.devnull, "w"))))
                self._run(stack)
        except Finished:
            pass
        except _OwnFault as fault:
            raise fault.args[0] from None
        except Uncarried:
            raise
        except (Exception, SystemExit, effects.Refused) as error:
            if devices.is_out_of_memory(error):
                raise
            if refused := effects.refused(error):
                raise refused from None
            outcome.symptom = Symptom.of(error)
        return outcome

    def _run(self, stack: contextlib.ExitStack) -> None:
        self.subject.apply_change()
        run = started(self.subject, compiled=True)
        assert isinstance(run, WholeRun)
        stopwatch = Stopwatch(
            self.subject.wrappers, lambda: counters["frames"]["total"] + len(self._generated)
        )
        steady = Steady(self.subject, run, stopwatch, self.backward)
        for context in (modes_restored(), self.subject.compiling(), stopwatch.watching_backwards()):
            stack.enter_context(context)
        stack.enter_context(packages.as_compiled_functions(self.subject.wrappers, run))
        link.emit(Doing("compiling"))
        steady.drive(lambda: _apart(self._schedule(run, steady, stopwatch)))

    def _schedule(self, run: WholeRun, steady: Steady, stopwatch: Stopwatch) -> Schedule[None]:
        self._compiling_steps = 0
        quiet: list[Tally] = []
        while len(quiet) < _QUIET_STEPS:
            tally = yield Block(True, 1)
            quiet = [] if self._has_compiled(tally) else [*quiet, tally]
        if refused := effects.refused():  # the code has caught it, and now does something else
            raise refused
        link.emit(WarmedUp(stopwatch.compile_seconds, self._outcome.hit_limit))
        firsts = {True: quiet[-1]}
        if self.with_eager:
            yield Block(False, 1)
            firsts[False] = yield Block(False, 1)
        spent, peaks = dict.fromkeys(steady.seen, 0.0), {}
        for side in firsts:
            close_up = CloseUp(memory=True)
            yield Block(side, 1, close_up=close_up)
            shares = {one: close_up.share_of_backward(one) for one in steady.seen}
            functions = (key for key, one in steady.seen.items() if not packages.is_package(one.wrapper))
            in_eager = {one: close_up.share_in_eager(one) for one in functions}
            peaks[side] = close_up.peak_bytes()
            for _ in range(_steps_for_all_shapes(steady) - 1):
                yield Block(side, 1, close_up=close_up)
                peaks[side] = max(peaks[side], close_up.peak_bytes())
            link.emit(Side(side, peaks[side], shares, in_eager))
            for one in spent:
                spent[one] += (
                    firsts[side].in_calls.get(one, 0.0) + shares[one] * firsts[side].backward_seconds
                )
        main = max(spent, key=lambda one: spent[one])
        link.emit(traits.of(steady, run, main, stopwatch.backwards > 0))
        link.emit(Doing("timing eager against compiled" if self.with_eager else "timing"))
        steps = {side: _steps(one.per_step, steady.cycle) for side, one in firsts.items()}
        tallies = yield from self._rounds(steps, self.enough_seconds)
        if self.in_depth and not packages.is_package(steady.seen[main].wrapper):
            link.emit(Doing("timing each kernel"))
            yield from self._time_kernels(main, quiet[-1].per_step)
        if self.in_depth and page_faults.can_be_steered() and not torch.cuda.is_initialized():
            yield from self._time_other_allocation(steps, tallies, peaks)

    def _time_kernels(self, function: Function, step_seconds: float) -> Schedule[None]:
        close_up, steps = CloseUp(memory=False), int(_PROFILED_SECONDS / step_seconds)
        with kernels.in_ranges(self._generated):
            yield Block(True, 1)
            yield Block(True, max(1, min(_MAX_PROFILED_STEPS, steps)), close_up=close_up)
        link.emit(kernels.measure(close_up.events_of(function), close_up.calls_of(function), self._generated))

    def _time_other_allocation(
        self, steps: dict[bool, int], tallies: dict[bool, list[Tally]], peaks: dict[bool, int]
    ) -> Schedule[None]:
        """With page faults if this process is spared them, and else without. Last, since that cannot be undone."""
        if any(map(page_faults.are_costly, tallies.values())):
            link.emit(Doing("timing without page faults"))
            page_faults.keep_freed_memory()
            yield from self._rounds(steps, 0.0, "kept")
        elif any(page_faults.could_be_costly(peaks[side], tallies[side][-1].per_step) for side in steps):
            link.emit(Doing("timing with page faults"))
            yield from self._rounds(steps, 0.0, "returned")

    def _rounds(
        self, steps: dict[bool, int], enough_seconds: float, freed: page_faults.Freed | None = None
    ) -> Schedule[dict[bool, list[Tally]]]:
        before_step = page_faults.return_freed_memory if freed == "returned" else None
        started, is_busy, done = time.monotonic(), _watch_other_work(), 0
        timed: dict[bool, list[Tally]] = {side: [] for side in steps}
        meter, waited = pace.meter() if self.usual_pace else lambda: 0.0, 0.0
        patience = min(_PATIENCE_SECONDS, (self._end - started) / 4)
        while done < self.most_rounds:
            tallies, round_started, before = {}, time.monotonic(), meter()
            for side in sorted(steps, reverse=bool(done % 2)):
                tallies[side] = yield Block(side, steps[side], before_step=before_step)
                if torch.cuda.is_initialized():
                    whole = yield Block(side, steps[side], splits=False)
                    tallies[side].seconds = whole.seconds
            if self._has_compiled(tallies[True]):
                continue
            now = max(before, meter())
            if self.usual_pace and pace.is_slowed(now, self.usual_pace) and waited < patience:
                waited += time.monotonic() - round_started
                continue
            link.emit(Round(tallies.get(False), tallies[True], is_busy(), freed, now))
            for side, tally in tallies.items():
                timed[side].append(tally)
            done, spent, left = done + 1, time.monotonic() - started - waited, self._end - time.monotonic()
            # The kernels' times need about as long as a round or two.
            if (done >= _FEWEST_ROUNDS and spent > enough_seconds) or left < 3 * spent / done:
                break
        return timed

    def _has_compiled(self, tally: Tally) -> bool:
        self._compiling_steps += tally.has_compiled
        if self._compiling_steps > _MAX_COMPILING_STEPS:
            raise Uncarried("it never stops compiling")
        return tally.has_compiled


class _OwnFault(BaseException):
    """A schedule runs inside the user's calls, and their code must not take its errors for its own."""


def _apart(schedule: Schedule[None]) -> Schedule[None]:
    try:
        yield from schedule
    except Exception as error:
        raise _OwnFault(error) from None


def _steps_for_all_shapes(steady: Steady) -> int:
    shapes = max(len(one.shapes) for one in steady.seen.values())
    return max(shapes, steady.cycle) if steady.is_loop and shapes > 1 else 1


def _steps(seconds: float, cycle: int) -> int:
    """In one block. The turns of a loop may differ, so where that is cheap, both sides get all of them."""
    steps = max(1, round(_BLOCK_SECONDS / seconds))
    return cycle * math.ceil(steps / cycle) if cycle * seconds <= _CYCLE_SECONDS else steps


def _watch_other_work() -> Callable[[], bool]:
    """The result says whether other processes have since taken cores that torch would use."""

    def others() -> float:
        times = psutil.cpu_times()
        return float(times.user + times.system) - time.process_time()

    spare = max((psutil.cpu_count() or 1) - torch.get_num_threads(), 0)
    started, before = time.monotonic(), others()
    return lambda: (others() - before) / (time.monotonic() - started) > spare + _BUSY_CORES
