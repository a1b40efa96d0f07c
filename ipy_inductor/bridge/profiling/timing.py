"""The job that compiles a kept call again and times it."""

from __future__ import annotations

import contextlib
import dataclasses
import os
import time
from collections.abc import Callable

import torch
from torch._dynamo.utils import counters
from torch.utils._pytree import tree_leaves
from torch.utils.benchmark import Timer

from ipy_inductor.bridge.carry import Uncarried
from ipy_inductor.bridge.jobs import gpu
from ipy_inductor.bridge.patching import R
from ipy_inductor.bridge.recording.calls.kept_call import Arguments, Target
from ipy_inductor.bridge.replay import effects
from ipy_inductor.bridge.replay.job import ReplayJob, keep_out_of_caches
from ipy_inductor.bridge.replay.outcome import Symptom
from ipy_inductor.bridge.replay.subjects.call import Call
from ipy_inductor.worker import link
from ipy_inductor.worker.messages import Event

from . import kernels

_QUIET_CALLS = 3  # in a row without a compile, before timing starts
_MAX_WARM_UP_CALLS = 300  # past torch's limit on a function's recompiles
_BLOCK_SECONDS = 0.05
_ROUNDS, _FEWEST_ROUNDS = 30, 7
_ENOUGH_SECONDS = 8.0
_PROFILED_SECONDS, _MAX_PROFILED_CALLS = 1.0, 20


@dataclasses.dataclass
class Doing(Event):
    text: str


@dataclasses.dataclass
class WarmedUp(Event):
    seconds: float  # compiling included


@dataclasses.dataclass
class Round(Event):
    """Seconds for one call, from two blocks of calls that ran one after the other."""

    eager: float
    compiled: float


@dataclasses.dataclass
class _Step:
    function: Target
    arguments: Arguments
    leaves: list[torch.Tensor]  # whose gradients are computed; none without a backward
    _tangents: list[torch.Tensor] = dataclasses.field(default_factory=list)

    def __call__(self) -> None:
        result = self.function(*self.arguments.args, **self.arguments.kwargs)
        if self.leaves:
            outputs = [one for one in tree_leaves(result) if isinstance(one, torch.Tensor) and one.grad_fn]
            outputs = [one for one in outputs if one.ndim == 0] or outputs  # the loss, if there is one
            if [one.shape for one in self._tangents] != [one.shape for one in outputs]:
                self._tangents = list(map(torch.ones_like, outputs))
            with torch._C._DisableAutocast():
                torch.autograd.grad(outputs, self.leaves, self._tangents, allow_unused=True)


@dataclasses.dataclass
class TimeCall(ReplayJob[None]):
    """Sends what it measures as it goes, so that the end of the budget loses nothing."""

    call: Call
    backward: bool
    seconds: float  # that are left of the budget

    def replay(self) -> None:
        end = time.monotonic() + self.seconds
        keep_out_of_caches()  # a cache hit has no line map
        generated = kernels.watch_codegen()
        eager, compiled = self._steps(eager=True)[-1], self._steps(eager=False)
        with open(os.devnull, "w") as nowhere, contextlib.redirect_stdout(nowhere):
            _attempt("in eager", eager)
            link.emit(Doing("compiling the call again"))
            started = time.monotonic()
            _attempt("compiled", lambda: _warm_up(compiled))
            link.emit(WarmedUp(time.monotonic() - started))
            link.emit(Doing("timing eager against compiled"))
            seconds = _attempt("when it was repeated", lambda: _interleave(eager, compiled[-1], end))
            link.emit(Doing("timing each kernel"))
            calls = max(1, min(_MAX_PROFILED_CALLS, int(_PROFILED_SECONDS / seconds)))
            link.emit(kernels.measure(compiled[-1], calls, generated))

    def _steps(self, *, eager: bool) -> list[_Step]:
        loaded = self.call.packed.load()
        target, calls = loaded.value
        function = _in_eager(target) if eager else self.call.compile_arguments.wrap(target)
        leaves = [tensor for tensor in loaded.tensors if self.backward and tensor.requires_grad]
        return [_Step(function, arguments, leaves) for arguments in calls]


def _in_eager(target: Target) -> Target:
    """With the compiled functions that it calls."""
    eager: Target = torch.compiler.set_stance("force_eager")(target)
    return eager


def _attempt(how: str, work: Callable[[], R]) -> R:
    try:
        result = work()
    except Exception as error:
        failed = Uncarried(f"the call failed {how} ({Symptom.of(error).text})")
        raise effects.refused(error) or failed from None
    if refused := effects.refused():  # the call has caught it
        raise refused
    return result


def _warm_up(steps: list[_Step]) -> None:
    """The earlier calls come first, so that sizes are as dynamic as in the kernel."""
    for step in steps[:-1]:
        step()
    quiet = 0
    for _ in range(_MAX_WARM_UP_CALLS):
        before = counters["frames"]["total"], counters["stats"]["unique_graphs"]
        steps[-1]()
        quiet = (
            quiet + 1 if before == (counters["frames"]["total"], counters["stats"]["unique_graphs"]) else 0
        )
        if quiet == _QUIET_CALLS:
            return


def _interleave(eager: _Step, compiled: _Step, end: float) -> float:
    """Returns the time of one compiled call."""
    timers = [
        Timer("step()", timer=gpu.clock, globals={"step": step}, num_threads=torch.get_num_threads())
        for step in (eager, compiled)
    ]
    numbers = [max(1, round(_BLOCK_SECONDS / timer.timeit(1).median)) for timer in timers]
    started, seconds = time.monotonic(), [0.0, 0.0]
    for done in range(1, _ROUNDS + 1):
        for side in (0, 1) if done % 2 else (1, 0):
            seconds[side] = timers[side].timeit(numbers[side]).median
        link.emit(Round(*seconds))
        spent, left = time.monotonic() - started, end - time.monotonic()
        # The kernels' times need about as long as a round or two.
        if (done >= _FEWEST_ROUNDS and spent > _ENOUGH_SECONDS) or left < 3 * spent / done:
            break
    return seconds[1]
