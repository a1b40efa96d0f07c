"""The subject in eager: what compiled code is held against."""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Callable, Iterator
from typing import Any

import torch

from ipy_inductor.bridge import devices
from ipy_inductor.bridge.carry import Uncarried
from ipy_inductor.bridge.jobs import gpu

from . import arithmetic, chance, effects
from .compare import Comparison, Tolerance
from .deviation import relative_error
from .outcome import Outcome, Symptom
from .results import Key, Results, in_pieces, is_same
from .subjects.subject import Run, Subject
from .variant import Variant

_JITTERED_RUNS, _SHAKEN_EPSILONS = 3, 64
_OTHER_SEEDS = 6  # a random branch goes the same way in many runs


def started(subject: Subject, *, compiled: bool = False, wide: bool = False, seed: int = 0) -> Run:
    """A run that finds the user's files, and every generator, as each other run does."""
    effects.start_over()
    run = subject.load(compiled=compiled, wide=wide)
    chance.seed(seed)
    return run


@contextlib.contextmanager
def _unless_it_fails() -> Iterator[None]:
    """For a run that might explain a difference. If memory is what it lacks, there is no verdict."""
    try:
        yield
    except Exception as error:
        if devices.is_out_of_memory(error):
            raise Uncarried(devices.OUT_OF_MEMORY) from error


def comparison_with(
    eager: Results,
    tolerance: Tolerance,
    run: Callable[[bool], Results],
    adjusted: Callable[[Results], Results] = lambda results: results,
) -> Comparison:
    """`run(wide)` runs eager once more; with `wide`, on inputs in float64."""

    def under(mode: contextlib.AbstractContextManager[None], wide: bool) -> Results:
        with _unless_it_fails():
            with mode:
                results = run(wide)
            return adjusted(results)
        return {}

    return Comparison(
        eager,
        tolerance,
        lambda: under(arithmetic.in_float64(), True),
        lambda: [under(arithmetic.Jitter(seed), False) for seed in range(_JITTERED_RUNS)],
        lambda: under(arithmetic.Jitter(_JITTERED_RUNS, _SHAKEN_EPSILONS), False),
    )


class Reference:
    """Make it before the change is applied, and `judge` after. Raises what the forward raises."""

    def __init__(self, subject: Subject, variant: Variant, outcome: Outcome) -> None:
        self._subject, self._variant, self._outcome = subject, variant, outcome
        self.run = started(subject)
        self.run.forward()
        gpu.synchronize()
        self.has_backward = variant.backward and variant.compiler == "inductor" and self.run.has_backward
        try:
            if self.has_backward:
                self.run.backward()
                gpu.synchronize()
        except Exception as error:
            if devices.is_out_of_memory(error) or gpu.ruin():
                raise
            self.has_backward, outcome.no_gradients = False, Symptom.of(error).text
        self.run.release()
        self._expected: Results = self.run.results
        self._comparison: Comparison | None = None

    def judge(self, run: Run, *, gradients: bool) -> Symptom | None:
        """The first difference among the gradients, or among all else."""
        outcome, comparison = self._outcome, self._comparison_for(run)
        wanted = {
            key: one
            for key, one in run.results_for(self._expected).items()
            if (key.kind == "gradient") == gradients and one is not self._expected.get(key, self)
        }
        results = in_pieces(wanted)
        outcome.is_random = self.run.is_random or run.is_random
        by_chance = results if outcome.is_random and outcome.randomness == "own" else {}
        difference = None if by_chance else comparison.first_difference(results)
        if difference and (outcome.is_random or not self._subject.has_separate_runs):
            # Compiled code may draw the same numbers in another order, and a cell may read the clock.
            by_chance = {key: one for key, one in results.items() if key in self._unsteady}
            if outcome.is_random and outcome.randomness != "matched":  # those masks follow the compiled calls
                outcome.draws_otherwise |= self._draws_otherwise(by_chance, comparison)
        steady = {key: one for key, one in results.items() if key not in by_chance}
        if by_chance:
            difference = comparison.first_difference(by_chance, values=False) or comparison.first_difference(
                steady
            )
        outcome.skipped += sum(key.kind != "state" for key in by_chance)
        has_values = any(
            key.kind in ("output", "gradient") and torch.is_tensor(one) for key, one in steady.items()
        )
        outcome.has_values = outcome.has_values or has_values or not outcome.skipped
        if difference and self._variant.weighs_rounding:
            outcome.is_rounding = comparison.is_rounding(steady)
        return self._by_error(steady, comparison, difference) if self._variant.measures_error else difference

    def _draws_otherwise(self, by_chance: Results, comparison: Comparison) -> bool:
        """Then it is not the compiler that has changed them. What the clock changes does not count."""
        changed = {key: one for key, one in in_pieces(self._changed).items() if key in by_chance}
        if not comparison.first_difference(changed):
            return False
        again = in_pieces(self._again())
        steady = {key: one for key, one in changed.items() if is_same(one, again.get(key))}
        return comparison.first_difference(steady) is not None

    def _by_error(
        self, results: Results, comparison: Comparison, difference: Symptom | None
    ) -> Symptom | None:
        error, limit = relative_error(results, comparison.eager), self._variant.max_error
        if error is not None:
            self._outcome.error = max(error, self._outcome.error or 0.0)
        if limit is None:
            return difference
        if error is None or error <= limit:
            return None
        return Symptom(
            "mismatch", "values", text=f"the relative error is {error:.2g}, and {limit:g} is the most"
        )

    def _comparison_for(self, run: Run) -> Comparison:
        if self._comparison is None:
            if run.calls != self.run.calls:
                self._expected = self._across_boundaries(run)
            self._comparison = comparison_with(
                in_pieces(self._expected),
                self._variant.tolerance,
                lambda wide: self._again(wide=wide),
                self._as_for_the_original,
            )
        return self._comparison

    def _across_boundaries(self, run: Run) -> Results:
        """For a change that compiles other functions: its own calls in eager, and the original's variables."""
        in_step = not (run.was_cut or self.run.was_cut)
        kinds = ("state", "variable", "number") if in_step else ()
        original = {
            key: one for key, one in self.run.results.items() if key.kind in kinds and key in self._changed
        }
        self._outcome.lacks_original = not original
        return {**self._changed, **original}

    def _again(self, *, wide: bool = False, seed: int = 0) -> Results:
        run = started(self._subject, wide=wide, seed=seed)
        run.forward()
        if self.has_backward and run.has_backward:
            run.backward()
        return run.results

    @functools.cached_property
    def _changed(self) -> Results:
        """In eager, with the change, which cannot be taken back."""
        return self._again()

    def _as_for_the_original(self, noisy: Results) -> Results:
        """Noise is measured with the change and moved to the original, or a wrong change would excuse itself."""
        if not self._subject.has_separate_runs:
            noisy = {
                key: _moved(one, self._changed.get(key), self._expected.get(key))
                for key, one in noisy.items()
            }
        return in_pieces(noisy)

    @functools.cached_property
    def _unsteady(self) -> set[Key]:
        """What differs from one run in eager to the next."""
        seeds = range(1, _OTHER_SEEDS + 1) if self._outcome.is_random else [0]
        first, found = in_pieces(self._changed), set[Key]()
        for seed in seeds:
            with _unless_it_fails():
                other = in_pieces(self._again(seed=seed))
                found |= {key for key, one in first.items() if not is_same(one, other.get(key))}
        return found


def _moved(noisy: Any, start: Any, end: Any) -> Any:
    tensors = (noisy, start, end)
    if not all(torch.is_tensor(one) and not one.is_nested and one.shape == noisy.shape for one in tensors):
        return None
    if is_same(start, end):
        return noisy
    if not (noisy.is_floating_point() and noisy.layout == torch.strided):
        return None
    return torch.where(start.isfinite() & end.isfinite(), noisy + (end - start), end)
