"""`%inductor_minimize`: shrink the failed graph to a script that fails in the same way."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterator

from ipy_inductor.bridge.carry import Uncarried
from ipy_inductor.bridge.isolation.replayer import Replayer
from ipy_inductor.bridge.recording.captured_graph import CapturedGraph
from ipy_inductor.bridge.replay import settings
from ipy_inductor.bridge.replay.attempt import Variant
from ipy_inductor.bridge.replay.compare import Tolerance
from ipy_inductor.bridge.replay.outcome import Outcome, Symptom
from ipy_inductor.options import Options
from ipy_inductor.report.record import Failure, Progress
from ipy_inductor.worker.outcomes import Stopped, Unavailable

from . import search, verify_repro, versus_eager
from .write_repro import BACKWARD, DYNAMIC, GRADIENTS, Draft, Writer

_VERIFY_SECONDS = 30  # of the budget, kept for the fresh process
_RADII = (0, 1, 2, 4, 8)


def minimize(
    failure: Failure,
    captured: CapturedGraph,
    options: Options,
    budget: float,
    with_data: bool,
    on_progress: Callable[[Progress], None],
) -> None:
    """Fill in the failure's `repro` and `repro_note`, however the search ends."""
    clock = search.Clock("minimize", budget, on_progress)
    earlier, failure["repro"] = (failure["repro"], failure["repro_note"]), None
    try:
        failure["repro_note"] = _minimize(failure, captured, options, with_data, clock)
    except (Uncarried, Unavailable, Stopped) as reason:
        failure["repro_note"] = f"No script could be made: {reason}."
    except search.OutOfTime:
        failure["repro_note"] = f"The budget of {budget:g} s ran out. {_unfinished(failure)}"
    except KeyboardInterrupt:
        failure["repro_note"] = f"Interrupted. {_unfinished(failure)}"
        raise KeyboardInterrupt from None
    finally:
        # An earlier script with the user's data must not outlive a request for one without.
        if not failure["repro"] and earlier[0] and (with_data or "torch.tensor(" not in earlier[0]):
            failure["repro"], failure["repro_note"] = earlier


def _unfinished(failure: Failure) -> str:
    if not failure["repro"]:
        return "No script had been found."
    return "This script failed in the same way in a worker, but was not verified in a fresh process."


def _minimize(
    failure: Failure, captured: CapturedGraph, options: Options, with_data: bool, clock: search.Clock
) -> str:
    replayer = Replayer(captured, options.max_trial_bytes, clock.tick)
    attempt_timeout = search.attempt_timeout(failure, options.timeout, clock.budget)
    clock.doing = "reproducing the failure"
    baseline, _ = versus_eager.compare(
        replayer, Variant(Tolerance(options.rtol, options.atol)), attempt_timeout
    )
    reason = search.why_not_reproduced(failure, baseline, replayer.made_up)
    if reason or not baseline.symptom:
        return f"{reason} So there is no script."
    writer = Writer(
        replayer.listing(with_data),
        settings.as_statements(captured.state),
        settings.as_contexts(captured.state),
        _tolerance(options) if versus_eager.differs(baseline) else None,
        eager_works=not baseline.eager_error,
    )
    shrinker = _Shrinker(failure, replayer, writer, baseline.symptom, attempt_timeout, clock)
    budget = clock.budget
    clock.budget -= min(_VERIFY_SECONDS, budget / 3)
    finished = False
    with contextlib.suppress(search.OutOfTime):
        shrinker.run(_features(writer, baseline))
        finished = True
    clock.budget = budget
    if not shrinker.found and not finished:
        raise search.OutOfTime
    clock.doing = "running the script in a fresh process"
    for draft in dict.fromkeys(shrinker.found[-1:] + shrinker.found[:1]):
        text = failure["repro"] = writer.write(draft)
        if verify_repro.fails_with(baseline.symptom, text, attempt_timeout, clock.tick):
            return _success(writer, draft, baseline.symptom, finished, with_data and not replayer.made_up)
    failure["repro"] = None
    return _why_none(writer, captured, with_data)


def _tolerance(options: Options) -> str:
    if (options.rtol, options.atol) == (None, None):
        return "rtol=1e-4, atol=1e-5"
    return f"rtol={options.rtol or 0.0!r}, atol={options.atol or 0.0!r}"


def _features(writer: Writer, baseline: Outcome) -> tuple[str, ...]:
    backward = [BACKWARD] if baseline.phase == "backward" else []
    return (*writer.statements, *writer.contexts, DYNAMIC, GRADIENTS, *backward)


class _Shrinker:
    def __init__(
        self,
        failure: Failure,
        replayer: Replayer,
        writer: Writer,
        symptom: Symptom,
        attempt_timeout: float,
        clock: search.Clock,
    ) -> None:
        self._failure, self._replayer, self._writer = failure, replayer, writer
        self._symptom, self._attempt_timeout, self._clock = symptom, attempt_timeout, clock
        self._tried: dict[str, bool] = {}
        self.found: list[Draft] = []  # each smaller than the one before

    def run(self, features: tuple[str, ...]) -> None:
        if not any(self._fails(names, features) for names in self._starts()):
            return
        search.shrink(self.found[-1].names, lambda names: self._fails(names, features))
        names = self.found[-1].names
        if not self._fails(names, ()):
            search.shrink(features, lambda fewer: self._fails(names, tuple(fewer)))

    def _starts(self) -> Iterator[list[str]]:
        """The blamed line, then more and more around it, then everything: small graphs compile faster."""
        lines = [line for line in self._writer.listing if line.is_operator]
        rank = search.suspicion(self._failure)
        near = {line.name for line in lines if rank(line.origin) == 0}
        for radius in range(_RADII[-1] + 1):
            if radius in _RADII and len(near) <= len(lines) / 2:
                yield list(near)
            near |= {
                name for line in lines if near & {line.name, *line.reads} for name in self._links(line.name)
            }
        yield [line.name for line in lines]

    def _links(self, name: str) -> list[str]:
        lines = self._writer.lines
        return [name, *(one for one in lines[name].reads if lines[one].is_operator)]

    def _fails(self, names: list[str] | tuple[str, ...], features: tuple[str, ...]) -> bool:
        draft = Draft(self._writer.runnable(names), features)
        text = self._writer.write(draft)
        if draft.names and text not in self._tried:
            best = f"; the smallest so far has {len(self.found[-1].names)}" if self.found else ""
            self._clock.doing = f"trying {len(draft.names)} operators{best}"
            self._tried[text] = (
                self._replayer.run_script(text, self._attempt_timeout).symptom == self._symptom
            )
        if self._tried.get(text):
            self.found.append(draft)
            self._failure["repro"] = text
        return self._tried.get(text, False)


def _success(writer: Writer, draft: Draft, symptom: Symptom, finished: bool, with_data: bool) -> str:
    total = sum(line.is_operator for line in writer.listing)
    how = {"mismatch": "disagrees with eager", "timeout": "hangs"}.get(symptom.kind, "fails in the same way")
    note = f"{len(draft.names)} of {total} operators. Verified: it {how} in a fresh process."
    if not finished:
        note += " The budget ran out, so it may shrink further."
    real = [recipe.is_real for recipe in writer.stand_ins(draft).values() if recipe.is_tensor]
    if with_data and any(real):
        return f"{note} It holds values of your tensors{'' if all(real) else '; the largest are random instead'}."
    return f"{note} Its inputs are random."


def _why_none(writer: Writer, captured: CapturedGraph, with_data: bool) -> str:
    note = "The graph does not fail in the same way as a standalone script."
    if obstacle := next((line.obstacle for line in writer.listing if line.obstacle), None):
        return f"{note} A part of it had to be left out: {obstacle}."
    if captured.state.is_customised():
        return f"{note} Your own passes or lowerings take part in this compile, and a script has none."
    return note if with_data else f"{note} It may need your values: try `--with-data`."
