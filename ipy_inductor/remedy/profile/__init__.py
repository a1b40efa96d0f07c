"""`%inductor_profile`: did compiling help, and where does the time go?"""

from __future__ import annotations

from collections.abc import Callable

from ipy_inductor.bridge.carry import Uncarried
from ipy_inductor.bridge.profiling.timing import Time
from ipy_inductor.options import Options
from ipy_inductor.remedy.bench import Bench
from ipy_inductor.remedy.kept import Kept
from ipy_inductor.remedy.search import OutOfTime, budget_for
from ipy_inductor.report.record import Progress, Record
from ipy_inductor.worker.outcomes import JobFailed, Unavailable

from . import measure, result
from .measure import Measured


def profile(
    record: Record,
    kept: Kept,
    options: Options,
    budget: float | None,
    on_progress: Callable[[Progress], None],
) -> None:
    """Replaces what an earlier profile put in the record."""
    size = measure.largest_size(kept)
    # The worker compiles all that the kernel did, and may not have its caches.
    budget = budget or round(budget_for(size) + sum(measure.compile_stages(record["graphs"]).values()))
    bench = Bench.of("profile", "finding", size, options, budget, on_progress)
    wholes, measured, clock = measure.subjects(kept, bench), Measured(), bench.clock
    try:
        while wholes and not measured.rounds:
            measured = Measured()
            try:
                replayer = wholes.replayer(measure.naming_sources(kept))
                job = Time(
                    replayer.subject, wholes.variant(), budget - clock.elapsed, measure.ran_backward(kept)
                )
                measured.take(replayer, job, clock, f"running your {wholes.replayed} in a worker")
            except Uncarried as reason:
                measured.problem = str(reason)
            # A loop that cannot be repeated may have ended too soon.
            if measured.problem and len(measured.rounds) < measure.FEWEST_ROUNDS:
                measured.rounds = []
                wholes.give_way(measured.problem)
    except OutOfTime:
        measured.problem = f"the budget of {budget:g} s ran out; raise it with --budget"
    except JobFailed:
        raise
    except Unavailable as reason:
        measured.problem = str(reason)
    finally:  # an interrupt keeps what was measured
        record["notices"] = [notice for notice in record["notices"] if notice != record["not_profiled"]]
        record["not_profiled"] = None
        if not (measured.rounds and result.fill_in(record, measured, wholes, kept)) and measured.problem:
            record["not_profiled"] = notice = f"Not profiled: {measured.problem}."
            record["notices"].append(notice)
