"""From what was measured to the record's `profile`, and to a finding if compiling has made things worse."""

from __future__ import annotations

import dataclasses
import math
import statistics
from collections.abc import Iterator

from ipy_inductor.bridge.profiling import page_faults
from ipy_inductor.bridge.profiling.stopwatch import Function, Tally
from ipy_inductor.bridge.profiling.traits import Traits
from ipy_inductor.diagnose.locations import Sources
from ipy_inductor.plain import call_time, count
from ipy_inductor.remedy.kept import Kept
from ipy_inductor.remedy.wholes import Wholes
from ipy_inductor.report.record import (
    Finding,
    Profile,
    Record,
    TimedCell,
    TimedFunction,
    add_findings,
    new_finding,
)

from . import measure
from .kernels import kernels_of
from .measure import Measured, Speedup

_MAX_FUNCTIONS = 50
_SWAYED = 1.25  # page faults that change a speed-up by less are not worth a warning
_OVERHEAD = (
    "Most of the compiled call is spent outside kernels: on guards, wrappers and Python. The work is too small to "
    "gain from compiling. Compile a larger part of the program, or use larger batches."
)
_SLOW_KERNEL = (
    "`{name}` takes {share:.0%} of the compiled call. `torch.compiler.disable` keeps a function in eager."
)
_TUNE = "`%inductor_tune` measures other ways to compile it, and says if eager is the best."
_BUSY = "Other work kept the machine busy, so these times include waiting for a core. Measure again when it is idle."
_IN_SYSTEM = (
    "Much of the processor's time went to the operating system, as it does when large tensors need fresh pages of "
    "memory. That cost depends on what a process has allocated before, so your own times can differ from these."
)


def fill_in(record: Record, measured: Measured, wholes: Wholes, kept: Kept) -> bool:
    """Whether there was enough to go on."""
    traits, sources = measured.traits, Sources()
    assert traits
    main = traits.function

    def per_call(tally: Tally, compiled: bool) -> float | None:
        return measured.in_function(main, tally, compiled) / tally.calls[main] if tally.calls[main] else None

    call, step = measured.speedup(per_call), measured.speedup()
    if call is None or step is None:
        measured.problem = f"`{main.name}` is not called at each step"
        return False
    is_whole = wholes.replayed != "call"
    stages = measure.compile_stages(
        record["graphs"] if is_whole else measure.graphs_of(kept, measure.chosen_calls(kept))
    )
    compile_seconds = sum(stages.values()) or measured.warmed_up.compile_seconds
    result = Profile(
        eager_seconds=call.eager,
        compiled_seconds=call.compiled,
        kernels=kernels_of(measured.kernels, record["graphs"], traits.called.site, sources)
        if measured.kernels
        else [],
        speedup_range=[call.low, call.high],
        verdict=call.verdict,
        rounds=len(measured.rounds),
        compile_seconds=compile_seconds,
        break_even_calls=_break_even(call, compile_seconds),
        backward=measured.sides[False].backward_shares[main] > 0,
        call_site=sources.locate(traits.called.site[-1]) if traits.called.site else None,
        note=_why_no_kernels(measured),
        cell=_cell(measured, traits, step, compile_seconds, sources) if is_whole else None,
        function=main.name,
        eager_peak_bytes=measured.sides[False].peak_bytes,
        compiled_peak_bytes=measured.sides[True].peak_bytes,
        compile_stages={str(stage): seconds for stage, seconds in stages.items()},
        busy=measured.rounds[-1].is_busy,
        caveats=list(_caveats(record, measured, wholes)),
    )
    record["profile"] = result
    record["findings"][:] = [one for one in record["findings"] if one["kind"] != "slower_than_eager"]
    if (lead := step if is_whole else call).verdict == "slower":
        add_findings(record, _slower(result, lead))
    record["sources"] = {**sources.texts(), **record["sources"]}
    return True


def _cell(
    measured: Measured, traits: Traits, step: Speedup, compile_seconds: float, sources: Sources
) -> TimedCell:
    called = dict.fromkeys(function for tally in measured.tallies(True) for function in tally.calls)
    functions = sorted(
        (_function(measured, traits, one) for one in called), key=lambda one: -one["eager_seconds"]
    )
    return TimedCell(
        eager_seconds=step.eager,
        compiled_seconds=step.compiled,
        functions=functions[:_MAX_FUNCTIONS],
        speedup_range=[step.low, step.high],
        verdict=step.verdict,
        break_even_steps=_break_even(step, compile_seconds),
        loop=traits.is_loop,
        location=sources.locate(traits.start) if traits.start else None,
    )


def _function(measured: Measured, traits: Traits, function: Function) -> TimedFunction:
    def per_step(compiled: bool) -> float:
        tallies = measured.tallies(compiled)
        # The median of a function that only some steps call could be nothing.
        middle = statistics.median if all(one.calls[function] for one in tallies) else statistics.fmean
        return float(middle([measured.in_function(function, one, compiled) / one.steps for one in tallies]))

    tallies, others = measured.tallies(True), traits.other_shapes.get(function)
    return TimedFunction(
        name=function.name,
        calls=sum(one.calls[function] for one in tallies) / sum(one.steps for one in tallies),
        eager_seconds=per_step(False),
        compiled_seconds=per_step(True),
        shapes=f"{function.shapes}, and {count(others, 'other')}" if others else function.shapes,
        backward=measured.sides[False].backward_shares.get(function, 0.0) > 0,
    )


def _break_even(speedup: Speedup, compile_seconds: float) -> int | None:
    is_faster = speedup.verdict == "faster"
    return math.ceil(compile_seconds / (speedup.eager - speedup.compiled)) if is_faster else None


def _why_no_kernels(measured: Measured) -> str | None:
    if measured.traits and measured.traits.is_package:
        return "A package launches its kernels from C++, so they have no times of their own."
    if measured.kernels is None:
        return f"Kernels were not timed: {measured.problem or 'interrupted'}."
    is_hidden = measured.kernels.graphs and not any(
        one.graph is not None for one in measured.kernels.launches
    )
    if is_hidden and not any(measured.sides[True].eager_shares.values()):
        return "No generated kernel ran from Python: CUDA graphs and `cpp_wrapper` hide them."
    return None


def _caveats(record: Record, measured: Measured, wholes: Wholes) -> Iterator[str]:
    for passed in wholes.passed_over[:1]:
        yield f"Only one call was timed, and not the {passed.replayed}: {passed.reason}."
    in_eager = [function for function, share in measured.sides[True].eager_shares.items() if share]
    for function in in_eager[:3]:
        yield f"`{function.name}` has fallen back to eager: a call that counts as compiled ran no compiled graph."
    if measured.warmed_up.hit_limit:
        yield "A function hit the recompile limit, so its calls that match no compiled version run in eager."
    elif not in_eager and any(one["kind"] == "recompile_limit" for one in record["findings"]):
        yield (
            "In the kernel a function has hit the recompile limit, and runs in eager for new values. "
            "The worker compiled it anew, so these times are of code that the kernel may not have."
        )
    yield from disturbances(measured)


def disturbances(measured: Measured) -> Iterator[str]:
    """What makes these times differ from those of another process."""
    if measured.rounds[-1].is_busy:
        yield _BUSY
    is_costly = any(page_faults.are_costly(measured.tallies(compiled)) for compiled in (False, True))
    if said := [*([_IN_SYSTEM] if is_costly else []), *_with_other_allocation(measured)]:
        yield " ".join(said)


def _with_other_allocation(measured: Measured) -> Iterator[str]:
    rounds = measured.steered_rounds
    if len(rounds) < measure.FEWEST_ROUNDS:  # as always for the tuner, whose rounds may lack eager
        return
    own, other = measured.speedup(), dataclasses.replace(measured, rounds=rounds).speedup()
    if not (own and other):
        return
    ratio = other.eager / other.compiled
    times = f"{call_time(other.eager)} in eager and {call_time(other.compiled)} compiled, a speed-up of {ratio:.2f}×"
    variables = " ".join(map("=".join, page_faults.KEEPING_FREED_MEMORY.items()))
    if rounds[0].freed == "kept":
        yield f"With freed memory kept for reuse, a step took {times}. To have that, start Python with `{variables}`."
    elif other.low > _SWAYED * own.high or other.high < own.low / _SWAYED:
        yield (
            "The worker reused its freed memory, but in your process each step may need fresh pages of it. "
            f"With those, a step took {times}. To be sure of reuse, start Python with `{variables}`."
        )


def _slower(result: Profile, lead: Speedup) -> Finding:
    compiled, kernels = result["compiled_seconds"], result["kernels"]
    times = (
        f"{call_time(lead.compiled)} a {'step' if result['cell'] else 'call'} against {call_time(lead.eager)}"
    )
    finding = new_finding(
        "slower_than_eager", f"Compiled code is {lead.compiled / lead.eager:.2f}× slower than eager: {times}"
    )
    finding["detail"] = f"The medians of {count(result['rounds'], 'interleaved round')}."
    finding["locations"] = list(filter(None, [result["call_site"]]))
    if kernels and sum(kernel["seconds"] for kernel in kernels) > compiled / 2:
        finding["locations"][:0] = kernels[0]["locations"][:1]
        finding["hints"] = [
            _SLOW_KERNEL.format(name=kernels[0]["name"], share=min(kernels[0]["seconds"] / compiled, 1))
        ]
    elif not (result["note"] or result["busy"]):
        finding["hints"] = [_OVERHEAD]
    finding["hints"].append(_TUNE)
    return finding
