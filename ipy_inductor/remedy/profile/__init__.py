"""`%inductor_profile`: did compiling help, and where does the time go?"""

from __future__ import annotations

import dataclasses
import math
import statistics
from collections.abc import Callable, Sequence

from ipy_inductor.bridge.carry import Uncarried
from ipy_inductor.bridge.isolation import replayer
from ipy_inductor.bridge.profiling.kernels import KernelsTimed
from ipy_inductor.bridge.profiling.timing import Doing, Round, TimeCall, WarmedUp
from ipy_inductor.bridge.recording.calls.kept_call import KeptCall
from ipy_inductor.bridge.replay.job import Disallowed
from ipy_inductor.diagnose.locations import Sources
from ipy_inductor.options import Options
from ipy_inductor.plain import call_time, count
from ipy_inductor.remedy import words
from ipy_inductor.remedy.kept import Kept
from ipy_inductor.remedy.search import Clock, OutOfTime, budget_for, size_of
from ipy_inductor.report.record import (
    Finding,
    Graph,
    Profile,
    Progress,
    Record,
    Verdict,
    add_findings,
    new_finding,
)
from ipy_inductor.worker.messages import Event
from ipy_inductor.worker.outcomes import JobFailed, Stopped, Unavailable

from .kernels import kernels_of

_FEWEST_ROUNDS = 5  # for any claim
_SMALLEST_DIFFERENCE = 1.05  # two processes that run the same code differ by about this much
_Z_99 = 2.58
_OVERHEAD = (
    "Most of the compiled call is spent outside kernels: on guards, wrappers and Python. The work is too small to "
    "gain from compiling. Compile a larger part of the program, or use larger batches."
)
_SLOW_KERNEL = (
    "`{name}` takes {share:.0%} of the compiled call. `torch.compiler.disable` keeps a function in eager."
)


@dataclasses.dataclass
class _Measured:
    compile_seconds: float = 0.0
    rounds: list[Round] = dataclasses.field(default_factory=list)
    kernels: KernelsTimed | None = None
    problem: str | None = None  # why it ended early


def profile(
    record: Record,
    kept: Kept,
    options: Options,
    budget: float | None,
    on_progress: Callable[[Progress], None],
) -> None:
    """Times the last call, and replaces what an earlier profile put in the record."""
    calls, captured = kept.calls.leading_to(kept.calls[-1]), kept.graphs
    graphs = [entry for one in captured if one.call in calls for entry in one.graphs]
    backward = _ran_backward(graphs)
    # The worker compiles all that the kernel did, and may not have its caches.
    largest = max((size_of(one, calls) for one in captured), default=size_of(None, calls))
    budget = budget or round(budget_for(largest) + _compile_seconds(graphs))
    measured = _Measured()
    try:
        _measure(
            measured,
            calls,
            backward,
            Clock("profile", budget, on_progress),
            options.allow_effects,
        )
    finally:  # an interrupt keeps what was measured
        record["notices"] = [notice for notice in record["notices"] if notice != record["not_profiled"]]
        record["not_profiled"] = None
        if measured.rounds:
            _fill_in(record, measured, calls[-1], graphs, backward)
        elif measured.problem:
            record["not_profiled"] = notice = f"Not profiled: {measured.problem}."
            record["notices"].append(notice)


def _compile_seconds(graphs: Sequence[Graph]) -> float:
    return sum(
        span["end"] - span["start"] for one in graphs for span in one["spans"] if span["stage"] != "run"
    )


def _ran_backward(graphs: Sequence[Graph]) -> bool:
    """A backward can be compiled, or come from a cache, and never run. Its trial tells, if trials are on."""
    has_trials = any(graph["trial"] for graph in graphs)
    return any("backward" in graph["id"] and (graph["trial"] or not has_trials) for graph in graphs)


def _measure(
    measured: _Measured, calls: Sequence[KeptCall], backward: bool, clock: Clock, allow_effects: bool
) -> None:
    def listen(event: Event) -> None:
        match event:
            case Doing(text):
                clock.doing = f"{text}; this runs your code in a worker"
            case WarmedUp(seconds):
                measured.compile_seconds = seconds
            case Round():
                measured.rounds.append(event)
            case KernelsTimed():
                measured.kernels = event

    try:
        call = replayer.of_calls(calls, replayer.Conditions(clock.tick, allow_effects=allow_effects))
        call.run(TimeCall(call.subject, backward, clock.budget - clock.elapsed), listen)
    except OutOfTime:
        measured.problem = f"the budget of {clock.budget:g} s ran out; raise it with --budget"
    except JobFailed:
        raise
    except Disallowed as disallowed:
        measured.problem = words.of_refusal(disallowed.refusal)
    except (Uncarried, Unavailable, Stopped) as reason:
        measured.problem = str(reason)


def _fill_in(
    record: Record, measured: _Measured, call: KeptCall, graphs: Sequence[Graph], backward: bool
) -> None:
    sources, rounds = Sources(), measured.rounds
    eager, compiled = (
        statistics.median(side) for side in zip(*((one.eager, one.compiled) for one in rounds), strict=True)
    )
    low, high = speedup_range([one.eager / one.compiled for one in rounds])
    low, high = min(low, eager / compiled), max(high, eager / compiled)
    result = Profile(
        eager_seconds=eager,
        compiled_seconds=compiled,
        kernels=kernels_of(measured.kernels, record["graphs"], sources) if measured.kernels else [],
        speedup_range=[low, high],
        verdict=verdict(low, high, len(rounds)),
        rounds=len(rounds),
        compile_seconds=_compile_seconds(graphs) or measured.compile_seconds,
        break_even_calls=None,
        backward=backward,
        call_site=sources.locate(call.site[-1]) if call.site else None,
        note=None,
    )
    if result["verdict"] == "faster":
        result["break_even_calls"] = math.ceil(result["compile_seconds"] / (eager - compiled))
    if measured.kernels is None:
        result["note"] = f"Kernels were not timed: {measured.problem or 'interrupted'}."
    elif measured.kernels.graphs and not any(one.graph is not None for one in measured.kernels.launches):
        result["note"] = "No generated kernel ran from Python: CUDA graphs and `cpp_wrapper` hide them."
    record["profile"] = result
    record["findings"][:] = [one for one in record["findings"] if one["kind"] != "slower_than_eager"]
    if result["verdict"] == "slower":
        add_findings(record, _slower(result))
    record["sources"] = {**sources.texts(), **record["sources"]}


def speedup_range(ratios: Sequence[float]) -> tuple[float, float]:
    """Holds the true median ratio with 99% confidence, by the sign test, which assumes no distribution."""
    ordered = sorted(ratios)
    left_out = max(0, int((len(ordered) - _Z_99 * math.sqrt(len(ordered))) / 2) - 1)
    return ordered[left_out], ordered[-1 - left_out]


def verdict(low: float, high: float, rounds: int) -> Verdict:
    if rounds < _FEWEST_ROUNDS:
        return "unclear"
    return (
        "faster" if low > _SMALLEST_DIFFERENCE else "slower" if high < 1 / _SMALLEST_DIFFERENCE else "unclear"
    )


def _slower(result: Profile) -> Finding:
    eager, compiled, kernels = result["eager_seconds"], result["compiled_seconds"], result["kernels"]
    times = f"{call_time(compiled)} a call against {call_time(eager)}"
    finding = new_finding(
        "slower_than_eager", f"Compiled code is {compiled / eager:.2f}× slower than eager: {times}"
    )
    finding["detail"] = f"The medians of {count(result['rounds'], 'interleaved round')}."
    finding["locations"] = list(filter(None, [result["call_site"]]))
    if kernels and sum(kernel["seconds"] for kernel in kernels) > compiled / 2:
        finding["locations"][:0] = kernels[0]["locations"][:1]
        finding["hints"] = [
            _SLOW_KERNEL.format(name=kernels[0]["name"], share=min(kernels[0]["seconds"] / compiled, 1))
        ]
    elif not result["note"]:
        finding["hints"] = [_OVERHEAD]
    return finding
