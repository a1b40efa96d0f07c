"""`%inductor_minimize`: make a short script that fails in the same way, and verify it in a fresh process."""

from __future__ import annotations

import contextlib
import dataclasses
from collections.abc import Callable
from typing import NamedTuple

from ipy_inductor import user_code
from ipy_inductor.bridge.carry import Uncarried
from ipy_inductor.bridge.isolation.replayer import compile_only
from ipy_inductor.bridge.recording.captured_graph import CapturedGraph
from ipy_inductor.bridge.replay import settings
from ipy_inductor.bridge.replay.outcome import Symptom
from ipy_inductor.bridge.replay.repro.source_scripts import SourceScripts
from ipy_inductor.bridge.replay.subjects.call import Call
from ipy_inductor.bridge.replay.subjects.part import Part
from ipy_inductor.options import Options
from ipy_inductor.remedy import parts, search, words
from ipy_inductor.remedy.bench import Bench
from ipy_inductor.remedy.kept import Kept
from ipy_inductor.remedy.parts import FailingPart
from ipy_inductor.remedy.side_by_side import side_by_side
from ipy_inductor.remedy.wholes import Wholes
from ipy_inductor.report.record import Failure, Progress
from ipy_inductor.worker.outcomes import JobFailed, Stopped, Unavailable

from . import verify_repro
from .result import Result, write
from .shrink_graph import Shrinker
from .write_repro import Draft, Writer

_VERIFY_SECONDS = 30  # of the budget, kept for the fresh process


class _Found(NamedTuple):
    """A script that failed in the same way in a worker."""

    text: str
    symptom: Symptom
    size: str  # "2 of 310 operators"
    some_are_real: bool  # of its inputs
    all_are_real: bool

    def result(self, note: str, *, is_verified: bool) -> Result:
        if not self.some_are_real:
            return Result(f"{note} Its inputs are random.", self.text, is_verified)
        rest = "" if self.all_are_real else "; the largest are random instead"
        return Result(f"{note} It holds values of your tensors{rest}.", self.text, is_verified, "held")


def minimize(
    failure: Failure,
    kept: Kept,
    options: Options,
    budget: float | None,
    with_data: bool,
    on_progress: Callable[[Progress], None],
) -> None:
    """Fill in the failure's `repro` and `repro_note`, however the search ends."""
    bench = Bench.of(
        "minimize",
        failure["kind"],
        search.size_of(kept.failed_graph, kept.calls.failed(kept.failed_graph)),
        options,
        budget,
        on_progress,
    )
    budget, minimizer = bench.clock.budget, _Minimizer(failure, bench, with_data)
    try:
        ending = minimizer.run(kept)
    except JobFailed:
        raise
    except (Uncarried, Unavailable, Stopped) as reason:
        ending = Result(f"No script could be made: {reason}.")
    except search.OutOfTime:
        ending = minimizer.unfinished(f"The budget of {budget:g} s ran out.")
    except KeyboardInterrupt:
        write(failure, minimizer.unfinished("Interrupted."))
        raise KeyboardInterrupt from None
    write(failure, ending)


class _Minimizer:
    def __init__(self, failure: Failure, bench: Bench, with_data: bool) -> None:
        self._failure, self._bench, self._with_data = failure, bench, with_data
        self._found: list[_Found] = []  # each smaller than the one before
        self._why_none, self._may_need_data = "", False

    def run(self, kept: Kept) -> Result:
        captured, calls = kept.failed_graph, kept.calls.failed(kept.failed_graph)
        clock, budget, finished = self._bench.clock, self._bench.clock.budget, False
        clock.budget -= min(_VERIFY_SECONDS, budget / 3)
        with contextlib.suppress(search.OutOfTime):
            if captured and self._failure["stage"] != "trace":
                self._from_graph(captured, has_call=bool(calls))
            if calls and not self._found and self._failure["kind"] == "exception":
                self._from_source(kept)
            finished = True
        clock.budget = budget
        if not (self._found or finished):
            raise search.OutOfTime
        clock.doing = "running the script in a fresh process"
        for found in dict.fromkeys(self._found[-1:] + self._found[:1]):
            if verify_repro.fails_with(
                found.symptom, found.text, self._bench.conditions.timeout or budget, self._bench.conditions
            ):
                return found.result(self._success(found, finished), is_verified=True)
        note = self._why_none or "No script failed in the same way in a fresh process."
        return Result(note, data="needed" if self._may_need_data else None)

    def unfinished(self, why: str) -> Result:
        """With the smallest script so far."""
        if not self._found:
            return Result(f"{why} No script had been found.")
        note = (
            f"{why} This script failed in the same way in a worker, but was not verified in a fresh process."
        )
        return self._found[-1].result(note, is_verified=False)

    def _from_graph(self, captured: CapturedGraph, *, has_call: bool) -> None:
        try:
            whole = self._bench.graph(captured)
        except Uncarried:
            if has_call:
                return
            raise
        part = parts.find(whole, self._failure, "", self._bench, real_inputs=self._with_data)
        if not search.fails_as(self._failure, part.baseline):
            self._why_none = (
                f"{words.not_reproduced(part.baseline, whole.subject.made_up)} So there is no script."
            )
            return
        can_lower = self._failure["stage"] not in ("aot", "run")
        # Nested graphs, as of a checkpoint or an `autograd.Function`, seldom work as a script.
        if is_nested := can_lower and bool(list(part.replayer.subject.module.children())):
            self._from_lowered(part)
        if self._found:
            return
        writer = self._shrink(part, len(whole.subject.steps()))
        if can_lower and not (is_nested or self._found):
            self._from_lowered(part)
        note = "The graph does not fail in the same way as a standalone script."
        if obstacle := next((line.obstacle for line in writer.listing if line.obstacle), None):
            self._why_none = f"{note} A part of it had to be left out: {obstacle}."
        elif captured.state.is_customised():
            self._why_none = (
                f"{note} Your own passes or lowerings take part in this compile, and a script has none."
            )
        elif self._with_data:
            self._why_none = note
        else:
            self._why_none, self._may_need_data = f"{note} It may need your values: try `--with-data`.", True

    def _from_lowered(self, part: FailingPart) -> None:
        """What Inductor was given is plain ATen, with no checkpoint or `autograd.Function` left in it."""
        outcome, products = compile_only(part.replayer, self._bench.variant)
        if products.lowered and outcome.evidence:
            aten = part.replayer.of(Part.of(products.lowered.module))
            baseline = dataclasses.replace(part.baseline, phase="forward")
            self._shrink(
                dataclasses.replace(part, replayer=aten, baseline=baseline), len(aten.subject.steps())
            )

    def _shrink(self, part: FailingPart, total: int) -> Writer:
        def keep(writer: Writer, draft: Draft) -> None:
            real = [recipe.is_real for recipe in writer.stand_ins(draft).values() if recipe.is_tensor]
            size = f"{len(draft.names)} of {max(total, len(draft.names))} operators"
            assert part.baseline.symptom
            self._found.append(_Found(writer.write(draft), part.baseline.symptom, size, any(real), all(real)))

        shrinker = Shrinker(part, self._with_data and not part.replayer.subject.made_up, keep)
        shrinker.run()
        return shrinker.writer

    def _from_source(self, kept: Kept) -> None:
        failure, bench = self._failure, dataclasses.replace(self._bench, is_large=True)
        calls = Wholes.of_failure(failure, dataclasses.replace(kept, cell=None, script=None), bench)
        outcome = calls.establish(
            lambda one: search.fails_as(failure, one),
            by_tracing=failure["stage"] == "trace",
            needs_eager=False,
        )
        if not (outcome and outcome.symptom):
            *_, last = calls.passed_over
            if last.outcome is None or last.outcome.refusal:
                raise Uncarried(last.reason)
            self._why_none = (
                self._why_none or f"{words.not_reproduced(last.outcome, 0)} So there is no script."
            )
            return
        bench.clock.doing = "trying the lines around the failure as scripts"
        call = calls.replayer()
        assert isinstance(call.subject, Call)
        stack = [place for place in outcome.stack if not user_code.is_runtime(place[0])]
        preamble = [line for line in settings.as_statements(call.state) if "num_threads" not in line]
        contexts, backward = settings.as_contexts(call.state), outcome.phase == "backward"
        scripts = call.run(SourceScripts(call.subject, stack, preamble, contexts, backward, self._with_data))
        with contextlib.closing(
            side_by_side(lambda one: call.run_script(one.text), scripts, bench.clock)
        ) as tries:
            for script, result in tries:
                if result.symptom == outcome.symptom:
                    size = f"{len(script.text.splitlines())} lines"
                    self._found.append(_Found(script.text, outcome.symptom, size, script.holds_values, True))
                    return
        self._why_none = self._why_none or "No script of the lines around the failure fails in the same way."

    def _success(self, found: _Found, finished: bool) -> str:
        how = {"mismatch": "disagrees with eager", "timeout": "hangs"}.get(
            found.symptom.kind, "fails in the same way"
        )
        module = next((place["module"] for place in self._failure["locations"] if place["module"]), None)
        where = f", from the submodule `{module}`" if module else ""
        note = f"{found.size}{where}. Verified: it {how} in a fresh process."
        return note if finished else f"{note} The budget ran out, so it may shrink further."
