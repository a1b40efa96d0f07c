"""Decide whether compiled results differ from eager's by more than rounding."""

from __future__ import annotations

import copy
import dataclasses
import functools
from collections.abc import Callable, Sequence
from typing import Any

import torch

from .outcome import Symptom
from .results import Key, Results

# Differences of this many epsilons never count. Half precision has none to spare.
_ROUNDINGS, _ROUNDINGS_IN_HALF = 256, 2
_MARGIN = 4  # how many times further off than eager's own runs compiled code may be
# A long sum's rounding errors need not cancel as jitter's do. They get this margin where they cannot matter:
# below the given share of the largest element, or where the exact result is zero, as for a bias before a norm.
_MARGIN_OF_SUMS, _SLIGHT = 128, 0.002
_BY_TIES = 0.05  # the most that near ties may move a gradient, as a share of its length
_BY_MANY_TIES = 0.2  # the same, where they are seen to move eager's about as far, as under TF32
_NEAR = 0.1  # a float64 run that is further from eager than this share measures more than rounding
_CLOSER = 8  # how many times closer to a float64 run compiled code is, where eager has lost the value
_HUGE = 1e6  # times a tensor's typical size


@dataclasses.dataclass(frozen=True)
class Tolerance:
    """With either given, it alone decides."""

    rtol: float | None = None
    atol: float | None = None


@dataclasses.dataclass
class Comparison:
    eager: Results
    tolerance: Tolerance
    # These are called only if they are needed. A run that cannot be made has no results.
    run_in_float64: Callable[[], Results]
    run_jittered: Callable[[], Sequence[Results]]
    run_shaken: Callable[[], Results]
    _excuses_eager: bool = False

    @functools.cached_property
    def _precise(self) -> Results:
        return self.run_in_float64()

    @functools.cached_property
    def _jittered(self) -> Sequence[Results]:
        return self.run_jittered()

    @functools.cached_property
    def _shaken(self) -> Results:
        return self.run_shaken()

    def first_difference(self, compiled: Results, *, values: bool = True) -> Symptom | None:
        for key, got in compiled.items():
            want = self.eager.get(key)
            if got is want:
                continue
            found = _difference_in_form(got, want)
            if found is None and values and isinstance(got, torch.Tensor):
                found = self._difference_in_values(key, got, want)
            if found:
                return Symptom("mismatch", found[0], text=f"{key.name} {found[1]}")
        return None

    def is_rounding(self, compiled: Results) -> bool:
        """Whether rounding, eager's included, explains every difference, whatever the tolerance."""
        lenient = copy.copy(self)  # with the runs that were made
        lenient.tolerance, lenient._excuses_eager = Tolerance(), True
        return lenient.first_difference(compiled) is None

    def _difference_in_values(
        self, key: Key, got: torch.Tensor, want: torch.Tensor
    ) -> tuple[str, str] | None:
        inexact = want.is_floating_point() or want.is_complex()
        epsilon = torch.finfo(want.dtype).eps if inexact else 0.0
        got, want = _comparable(got), _comparable(want)
        wrong = (got != want) & ~(got.isnan() & want.isnan())
        if not wrong.any():
            return None
        rtol, atol = self.tolerance.rtol, self.tolerance.atol
        in_force = ""
        if inexact and (rtol, atol) != (None, None):
            wrong = ~torch.isclose(got, want.to(got.dtype), rtol or 0.0, atol or 0.0, equal_nan=True)
            in_force = f", with rtol={rtol or 0:g} and atol={atol or 0:g}"
        elif inexact or want.double().abs().max() < 2**53:  # larger integers would be rounded by us
            wrong &= self._unexplained(key, got.double(), want.double(), epsilon)
        return ("values", _describe(got, want, wrong) + in_force) if wrong.any() else None

    def _unexplained(self, key: Key, got: torch.Tensor, want: torch.Tensor, epsilon: float) -> torch.Tensor:
        rounding = epsilon * (_ROUNDINGS if epsilon < 1e-6 else _ROUNDINGS_IN_HALF)
        wrong = _outliers(got, want, [], rounding)
        if not wrong.any():
            return wrong
        peers = []
        is_slight = _largest(got - want) <= _SLIGHT * _largest(want)
        for truth in _like(want, [self._precise.get(key)]):
            eagers_error, own_error = _length(want - truth), _length(got - truth)
            is_near = eagers_error <= _NEAR * _length(want)
            is_slight |= _length(truth) < _NEAR * _length(want)
            # Eager has rounded the value away. That is no fault, but the user does get another result.
            # A gradient is exempt: one near tie that falls the other way can move it this far.
            is_lost = not is_near and own_error < min(eagers_error / _CLOSER, _NEAR * _length(truth))
            if is_lost and epsilon and not (self._excuses_eager or key.kind == "gradient"):
                return wrong
            if is_near or own_error <= eagers_error / 2:
                peers.append(truth)
                if not (wrong := _outliers(got, truth, [want], rounding)).any():
                    return wrong
        peers += _like(want, [run.get(key) for run in self._jittered])
        wrong = _outliers(got, want, peers, rounding, _MARGIN_OF_SUMS if is_slight and epsilon else _MARGIN)
        # A ReLU's near tie moves a few elements of a gradient far, and is too rare for a few light runs to meet one.
        moved, length = _length(got - want), _length(want)
        if wrong.any() and key.kind == "gradient" and moved <= _BY_MANY_TIES * length:
            shaken = _like(want, [self._shaken.get(key)])
            if moved <= _BY_TIES * length or any(moved <= 2 * _length(one - want) for one in shaken):
                return _outliers(got, want, peers + shaken, rounding)
        return wrong


def _difference_in_form(got: Any, want: Any) -> tuple[str, str] | None:
    if not (isinstance(got, torch.Tensor) and isinstance(want, torch.Tensor)):
        if isinstance(got, torch.Tensor) or isinstance(want, torch.Tensor):
            return "type", f"is a {type(got).__name__} where eager has a {type(want).__name__}"
        return None if got == want else ("values", f"is {got!r} where eager has {want!r}")
    if got.shape != want.shape:
        return "shape", f"has shape {list(got.shape)} where eager has {list(want.shape)}"
    if got.dtype != want.dtype:
        return "dtype", f"has dtype {got.dtype} where eager has {want.dtype}"
    return None


def _comparable(tensor: torch.Tensor) -> torch.Tensor:
    tensor = tensor.detach().to_dense().resolve_conj().cpu()
    if tensor.is_complex():
        tensor = torch.view_as_real(tensor)
    return tensor.float() if tensor.is_floating_point() and tensor.element_size() < 4 else tensor


def _like(want: torch.Tensor, runs: Sequence[Any]) -> list[torch.Tensor]:
    tensors = [_comparable(run).double() for run in runs if isinstance(run, torch.Tensor)]
    return [tensor for tensor in tensors if tensor.shape == want.shape]


def _length(tensor: torch.Tensor) -> float:
    return float(torch.linalg.vector_norm(tensor.nan_to_num(0.0, 0.0, 0.0)))


def _largest(tensor: torch.Tensor) -> float:
    return float(tensor.nan_to_num(0.0, 0.0, 0.0).abs().max())


def _outliers(
    got: torch.Tensor, centre: torch.Tensor, peers: list[torch.Tensor], rounding: float, margin: int = _MARGIN
) -> torch.Tensor:
    """Where `got` is much further from `centre` than its peers are: in one element, or on the whole."""
    settled = functools.reduce(torch.logical_and, [_same_class(peer, centre) for peer in (centre, *peers)])
    wrong = settled & ~_same_class(got, centre)
    finite = settled & centre.isfinite()
    if wrong.any() or not finite.any():
        return wrong
    size = torch.where(finite, centre, 0.0).abs()
    typical = size[finite].median()
    # A huge element, such as a mask's fill value, must not excuse the others.
    weight = torch.where((size > _HUGE * typical) & (typical > 0), typical / size, 1.0)

    def distance(tensor: torch.Tensor) -> torch.Tensor:
        return torch.where(finite, tensor - centre, 0.0).abs() * weight

    error = (distance(got) - rounding * (size * weight + typical)).clamp(min=0)
    usual = [distance(peer) for peer in peers]
    if (wrong := error > margin * max((float(one.max()) for one in usual), default=0.0)).any():
        return wrong
    return error > 0 if _length(error) > margin * max(map(_length, usual), default=0.0) else wrong


def _same_class(one: torch.Tensor, other: torch.Tensor) -> torch.Tensor:
    return (one.isfinite() & other.isfinite()) | (one.isnan() & other.isnan()) | (one == other)


def _describe(got: torch.Tensor, want: torch.Tensor, wrong: torch.Tensor) -> str:
    """Counts and sizes only, since a report holds no values of the user's tensors."""
    share = f"{int(wrong.sum()):,} of {wrong.numel():,} elements"
    for word, test in (("NaN", torch.isnan), ("infinite", torch.isinf)):
        if (test(got) & ~test(want))[wrong].any():
            return f"is {word} where eager is not, and differs in {share}"
        if (test(want) & ~test(got))[wrong].any():
            return f"is not {word} where eager is, and differs in {share}"
    return f"differs in {share}, by up to {float((got.double() - want.double())[wrong].abs().max()):.3g}"
