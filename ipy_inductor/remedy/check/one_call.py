"""Compare one real call of a compiled graph with eager: its forward, and later its backward."""

from __future__ import annotations

import contextlib
import dataclasses
import functools
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from torch._inductor.utils import InputType

from ipy_inductor.bridge.carry import Uncarried
from ipy_inductor.bridge.checking.own_backward import Backward
from ipy_inductor.bridge.checking.watched_call import WatchedCall, has_backward
from ipy_inductor.bridge.hooks import dynamo
from ipy_inductor.bridge.isolation import remote
from ipy_inductor.bridge.recording import incidents
from ipy_inductor.bridge.recording.captured_graph import CapturedGraph
from ipy_inductor.bridge.recording.graph import RecordedGraph
from ipy_inductor.bridge.recording.recorder import Recorder
from ipy_inductor.bridge.replay.chance import Randomness
from ipy_inductor.bridge.replay.outcome import Outcome
from ipy_inductor.bridge.replay.results import Results
from ipy_inductor.bridge.replay.subjects.graph import counted
from ipy_inductor.diagnose.findings.frames import outside
from ipy_inductor.errors import ResultMismatch
from ipy_inductor.remedy import words
from ipy_inductor.remedy.search import Clock
from ipy_inductor.report.record import Progress
from ipy_inductor.worker.outcomes import Interrupted, Stopped

from . import afterwards as check
from . import gradients
from .mismatch import Mismatch, explain
from .notes import Coverage, non_finite_finding

_NO_BACKWARD = "There is no backward."
_SECOND_BACKWARD = "The gradients are those of a second compile, since {}."
_RANDOM = "Its random numbers differ from eager's, so only its shapes and dtypes were compared"
_ONLY_UNDER_AUTOCAST = "no backward was seen, and they match only if it is run under autocast"


@dataclasses.dataclass
class _Step:
    """The forward or the backward of one call, while it is being checked."""

    recorder: Recorder
    clock: Clock
    number: int
    mismatch: Mismatch | None = None


class GraphCheck:
    def __init__(
        self,
        recorder: Recorder,
        graph: RecordedGraph,
        captured: CapturedGraph,
        total: Callable[[], int],
        looked_at: set[int],
    ) -> None:
        self._graph, self._captured, self._total = graph, captured, total
        self._options, self._open_recorder = recorder.options, recorder.observer.recorder_opener()
        self._coverage = Coverage()
        self._looked_at = looked_at  # the function's calls, across its recompiles
        self._is_listed = graph in recorder.graphs
        self._known: Mismatch | None = None

    @property
    def has_differed(self) -> bool:
        return self._known is not None

    def call(self, compiled: Callable[..., Any], inputs: Sequence[InputType], number: int) -> Any:
        """Raises ResultMismatch, with the inputs as they were before."""
        with self._open_recorder(self._options) as recorder:
            if recorder is None:  # the extension was unloaded
                self._known = None
                return compiled(*inputs)
            watched = None
            with self._step(recorder, number):
                watched = WatchedCall(self._captured, inputs, self._options, outside(dynamo.call_site()))
            returned = compiled(*inputs)
            if watched:
                with self._step(recorder, number, watched) as step:
                    self._check_forward(step, watched, inputs, returned)
            return returned

    def note_whole(self, number: int, skipped: str | None, mismatch: Mismatch | None) -> None:
        """How the call that this graph was a part of compared with the user's own Python."""
        if mismatch:
            self._coverage.verdict = (
                f"Call {number:,} disagrees with your Python in eager: {mismatch.difference.text}."
            )
        elif skipped:
            self._coverage.whole_skipped[number] = skipped
        else:
            self._coverage.whole_calls.append(number)
        self.write_note()

    def write_note(self) -> None:
        if self._coverage != Coverage():
            self._graph.entry["check"] = self._coverage.note(self._total())
            self._graph.entry["graph_only"] = bool(self._coverage.calls) and not self._coverage.whole_calls

    def _check_forward(
        self, step: _Step, watched: WatchedCall, inputs: Sequence[InputType], returned: Any
    ) -> None:
        coverage, results = self._coverage, watched.results(inputs, returned)
        verdict = self._judge(step, watched, results, None)
        is_first = not coverage.calls
        if not step.mismatch:
            coverage.compared |= counted(results, watched.inputs)
            if verdict.is_random or (is_first and has_backward(returned)):
                self._compile_again(step, watched, verdict.is_random)
        if step.mismatch:
            watched.undo(inputs)
            if not is_first or self._captured.call is None:
                self._captured.call = dynamo.keep_call(step.recorder)
            return
        coverage.calls.append(step.number)
        is_watched = watched.watch_backward(returned, functools.partial(self._backward, step.number, watched))
        if is_first and not has_backward(returned):
            coverage.backward = _NO_BACKWARD
        elif is_first and "gradient" in coverage.compared and not verdict.is_random:
            why = "no backward ran" if is_watched else "its own cannot be told apart"
            coverage.backward = _SECOND_BACKWARD.format(why)

    def _backward(self, number: int, watched: WatchedCall, results: Results, backward: Backward) -> None:
        with self._open_recorder(self._options) as recorder:
            if recorder:
                with self._step(recorder, number, watched) as step:
                    verdict = self._judge(step, watched, results, backward)
                    if not (verdict.is_random or step.mismatch):
                        self._coverage.compared["gradient"], self._coverage.backward = len(results), ""

    def _judge(
        self, step: _Step, watched: WatchedCall, results: Results, backward: Backward | None
    ) -> Outcome:
        verdict, found = watched.judge(results, backward, step.clock.tick)
        if problem := check.why_not_compared(verdict):
            raise Uncarried(problem)
        if verdict.no_gradients:
            raise Uncarried(f"eager fails ({verdict.no_gradients})")
        if verdict.symptom:
            step.mismatch = Mismatch(verdict.symptom, step.number, verdict.is_rounding)
            if not (
                backward and gradients.unused_output(step.mismatch, watched, results, backward, step.clock)
            ):
                self._explain(step.mismatch, step, watched, "own", backward)
        if found and not step.recorder.findings:
            is_first = self._looked_at.issuperset(range(1, step.number))
            finding = non_finite_finding(found, step.number, is_first, verdict.is_random)
            origins = [found.source.origin] if found.source and found.source.origin else []
            suspects = [suspect.origin for suspect in step.mismatch.suspects] if step.mismatch else []
            step.recorder.findings.append((finding, [*origins, *suspects[:1], watched.call_site]))
        self._looked_at.add(step.number)
        return verdict

    def _compile_again(self, step: _Step, watched: WatchedCall, is_random: bool) -> None:
        """For what the real call cannot show: values without their randomness, and a backward before it runs."""
        coverage, replayer = self._coverage, watched.replayer(step.clock.tick)
        outcome = replayer.compare(check.variant_for(self._options), first="aten" if is_random else "own")
        problem = check.why_not_compared(outcome)
        if outcome.differs and outcome.symptom and not problem:
            if is_random or outcome.phase == "backward":
                step.mismatch = Mismatch(outcome.symptom, step.number)
                self._explain(step.mismatch, step, watched, outcome.randomness)
                if step.mismatch.rule != "backward_autocast":
                    return
                # Whether that is wrong depends on where the user calls `backward`, which is yet to be seen.
                step.mismatch, problem = None, _ONLY_UNDER_AUTOCAST
            else:
                problem = "a second compile does not give the kernel's code"
        if is_random and outcome.has_values:
            how = words.steadied(outcome)
            coverage.caveats[f"{_RANDOM}; values were compared in a second compile, with {how}."] = None
        elif is_random:
            why = problem or "they are random even with dropout off"
            coverage.has_values, coverage.caveats[f"{_RANDOM}; values were skipped, since {why}."] = (
                False,
                None,
            )
        if outcome.no_gradients:
            coverage.caveats[
                f"Gradients were not compared, since eager has none ({outcome.no_gradients})."
            ] = None
        if problem and (outcome.phase == "backward" or not is_random):
            coverage.backward = f"Gradients were not compared: {problem}."
        elif not problem and outcome.compared["gradient"]:
            coverage.compared["gradient"] = outcome.compared["gradient"]

    def _explain(
        self,
        mismatch: Mismatch,
        step: _Step,
        watched: WatchedCall,
        randomness: Randomness,
        backward: Backward | None = None,
    ) -> None:
        if known := self._known:
            mismatch.suspects, mismatch.hints, mismatch.rule = known.suspects, known.hints, known.rule
            return
        variant = dataclasses.replace(check.variant_for(self._options), randomness=randomness)
        explain(mismatch, self._captured, watched.replayer(step.clock.tick, backward), variant, step.clock)

    @contextlib.contextmanager
    def _step(self, recorder: Recorder, number: int, watched: WatchedCall | None = None) -> Iterator[_Step]:
        """Whatever keeps the block from checking is noted. A mismatch that it finds is raised."""
        graph = self._listed_in(recorder)
        step = _Step(recorder, check.new_clock(functools.partial(_show, recorder, graph)), number)
        with recorder.timeline.working_on(graph):
            try:
                yield step
            except Stopped as stop:
                self._skip(number, f"eager did not finish: {stop}")
            except Exception as error:
                self._skip(number, remote.reason_for(recorder, "--check", error))
            except Interrupted:
                self._skip(number, "interrupted")
                raise KeyboardInterrupt from None
            finally:
                if step.mismatch:
                    self._coverage.verdict = (
                        f"Disagrees with eager on call {number:,}: {step.mismatch.difference.text}."
                    )
                self.write_note()
            if step.mismatch and watched:
                self._known = step.mismatch
                watched.keep_inputs()
                mismatch = ResultMismatch(step.mismatch.message)
                evidence = incidents.evidence_of(mismatch)
                step.mismatch.amend(evidence)
                recorder.incidents.add(mismatch, evidence)
                raise mismatch

    def _skip(self, number: int, reason: str) -> None:
        if number in self._coverage.calls:
            self._coverage.caveats[f"The backward was not compared: {reason}."] = None
        else:
            self._coverage.skipped[number] = reason

    def _listed_in(self, recorder: Recorder) -> RecordedGraph:
        if self._graph not in recorder.graphs:
            if self._is_listed:  # in a report that is finished
                self._graph = recorder.graphs.own_copy(self._graph)
                self._coverage = dataclasses.replace(self._coverage, verdict="")
            recorder.graphs.adopt(self._graph)
            self._is_listed = True
        return self._graph


def _show(recorder: Recorder, graph: RecordedGraph, progress: Progress) -> None:
    if recorder.interrupted:
        raise KeyboardInterrupt
    recorder.timeline.show({**progress, "activity": graph.entry["id"], "seconds": recorder.timeline.now()})
