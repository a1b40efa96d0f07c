"""`%inductor_fix`: find a change under which the failed graph compiles and matches eager."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable

from ipy_inductor.bridge.carry import Uncarried
from ipy_inductor.bridge.isolation.replayer import Replayer
from ipy_inductor.bridge.recording.captured_graph import CapturedGraph
from ipy_inductor.bridge.replay.attempt import Variant
from ipy_inductor.bridge.replay.compare import Tolerance
from ipy_inductor.bridge.replay.outcome import Outcome
from ipy_inductor.diagnose.evidence import Suspect
from ipy_inductor.options import Options
from ipy_inductor.plain import count
from ipy_inductor.report.record import Attempt, Failure, Progress, Workaround
from ipy_inductor.worker.outcomes import Unavailable

from . import search, versus_eager, workarounds
from .workarounds import Candidate

_SUSPECTS_FIRST = 8
_MAX_FALLBACKS = 4  # more than these together amount to not compiling


def fix(
    failure: Failure,
    captured: CapturedGraph,
    options: Options,
    budget: float,
    on_progress: Callable[[Progress], None],
) -> None:
    """Fill in the failure's `workarounds`, `attempts` and `fix_note`, however the search ends."""
    clock = search.Clock("fix", budget, on_progress)
    earlier, failure["workarounds"], failure["attempts"] = failure["workarounds"], [], []
    try:
        note = _Search(failure, captured, options, clock).run()
    except (Uncarried, Unavailable) as reason:
        note = f"No search was possible: {reason}."
    except search.OutOfTime:
        note = f"The budget of {budget:g} s ran out after {_attempts(failure)}; `--budget` raises it."
    except KeyboardInterrupt:
        failure["fix_note"] = f"Interrupted after {_attempts(failure)}."
        raise KeyboardInterrupt from None
    finally:
        failure["workarounds"] = failure["workarounds"] or earlier
    failure["fix_note"] = note


def _attempts(failure: Failure) -> str:
    return count(len(failure["attempts"]), "attempt")


class _Search:
    def __init__(
        self, failure: Failure, captured: CapturedGraph, options: Options, clock: search.Clock
    ) -> None:
        self._failure, self._clock = failure, clock
        self._replayer = Replayer(captured, options.max_trial_bytes, clock.tick)
        self._variant = Variant(Tolerance(options.rtol, options.atol))
        self._attempt_timeout = search.attempt_timeout(failure, options.timeout, clock.budget)
        self._tried: dict[Candidate, bool] = {}

    def run(self) -> str:
        self._clock.doing = "reproducing the failure"
        listing = dataclasses.replace(self._variant, list_operators=True)
        baseline, variant = versus_eager.compare(self._replayer, listing, self._attempt_timeout)
        if baseline.eager_error:
            return (
                f"Eager fails on {self._inputs} too ({baseline.eager_error}), "
                "so no change to the compiler can give a right result."
            )
        if reason := search.why_not_reproduced(self._failure, baseline, self._replayer.made_up):
            return f"{reason} So no workaround could be proven."
        if self._find(workarounds.ranked_operators(self._failure, baseline, self._bisect(baseline, variant))):
            return f"Found in {_attempts(self._failure)}. Run it, then run the cell again unchanged."
        note = f"No workaround was found in {_attempts(self._failure)}."
        if self._replayer.captured.state.is_customised():
            note += " Passes or lowerings of your own take part in this compile; try it without them."
        return note

    def _bisect(self, baseline: Outcome, variant: Variant) -> list[Suspect]:
        """Worth its compiles only if the failure blames none of many operators."""
        blamed = search.suspicion(self._failure)
        many = len({use.operator for use in baseline.uses}) > _SUSPECTS_FIRST
        if not many or self._failure["operator"] or any(blamed(use.origin) == 0 for use in baseline.uses):
            return []
        variant = dataclasses.replace(variant, list_operators=False)
        return versus_eager.first_to_fail(
            self._replayer,
            variant,
            self._attempt_timeout,
            self._clock,
            lambda outcome: outcome.symptom is not None,
        )

    def _find(self, operators: list[str]) -> bool:
        first, rest = operators[:_SUSPECTS_FIRST], operators[_SUSPECTS_FIRST:]
        return (
            any(self._falls_back([name]) for name in first)
            or any(map(self._works, workarounds.switches(self._replayer.captured)))
            or self._falls_back_in_part(first)
            or self._falls_back_in_part(first + rest)
            or any(self._falls_back([name]) for name in rest)
        )

    def _falls_back_in_part(self, operators: list[str]) -> bool:
        """If all of them together cure it, find the few that are needed."""
        if not (operators and self._falls_back(operators)):
            return False
        return len(search.shrink(operators, self._falls_back)) <= _MAX_FALLBACKS

    def _falls_back(self, operators: list[str]) -> bool:
        return self._works(workarounds.fallback(operators), offer=len(operators) <= _MAX_FALLBACKS)

    def _works(self, candidate: Candidate, *, offer: bool = True) -> bool:
        if candidate not in self._tried:
            self._clock.doing = f"attempt {len(self._tried) + 1}: {candidate.title}"
            variant = dataclasses.replace(self._variant, setup=candidate.code)
            outcome, _ = versus_eager.compare(self._replayer, variant, self._attempt_timeout)
            self._tried[candidate] = outcome.passed
            self._failure["attempts"].append(Attempt(title=candidate.title, outcome=_in_words(outcome)))
            if outcome.passed and offer:  # each is narrower than the one before
                cost = self._cost(candidate, outcome)
                self._failure["workarounds"] = [
                    Workaround(title=candidate.title, code=candidate.code, cost=cost, edits=[], proof="part")
                ]
        return self._tried[candidate]

    @property
    def _inputs(self) -> str:
        return "random inputs (the real ones are gone)" if self._replayer.made_up else "your inputs"

    def _cost(self, candidate: Candidate, outcome: Outcome) -> str:
        kernels = count(outcome.kernels, "generated kernel")
        return " ".join(
            [
                f"{candidate.cost}, in all that this process compiles from then on.",
                "Code that is already compiled will compile again.",
                f"With it this graph has {kernels}, and matched eager on {self._inputs}.",
                *outcome.caveats,
            ]
        )


def _in_words(outcome: Outcome) -> str:
    if outcome.eager_error:
        return f"eager fails: {outcome.eager_error}"
    if outcome.symptom is None:
        return "compiles and matches eager"
    return f"{'wrong result' if versus_eager.differs(outcome) else 'fails'}: {outcome.symptom.text}"
