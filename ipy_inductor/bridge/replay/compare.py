"""Decide whether compiled results differ from eager's by more than rounding."""

from __future__ import annotations

import dataclasses
import functools
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import torch

from .outcome import Symptom

Results = Mapping[str, Any]  # by a name such as "output 0" or "the gradient of x"

_ROUNDINGS = 4  # this many epsilons of a tensor's typical size never count
_MARGIN = 8  # how many times further from the truth than eager compiled code may be


@dataclasses.dataclass(frozen=True)
class Tolerance:
    """With either given, it alone decides."""

    rtol: float | None = None
    atol: float | None = None


@dataclasses.dataclass
class Judge:
    eager: Results
    tolerance: Tolerance
    # Both are called only if they are needed. A run that cannot be made has no results.
    run_in_float64: Callable[[], Results]
    run_jittered: Callable[[], Sequence[Results]]

    @functools.cached_property
    def _precise(self) -> Results:
        return self.run_in_float64()

    @functools.cached_property
    def _jittered(self) -> Sequence[Results]:
        return self.run_jittered()

    def first_difference(self, compiled: Results, *, values: bool = True) -> Symptom | None:
        for name, got in compiled.items():
            want = self.eager.get(name)
            if got is want:
                continue
            found = _difference_in_form(got, want)
            if found is None and values and isinstance(got, torch.Tensor):
                found = self._difference_in_values(name, got, want)
            if found:
                return Symptom("mismatch", found[0], text=f"{name} {found[1]}")
        return None

    def _difference_in_values(
        self, name: str, got: torch.Tensor, want: torch.Tensor
    ) -> tuple[str, str] | None:
        inexact = want.is_floating_point() or want.is_complex()
        epsilon = torch.finfo(want.dtype).eps if inexact else 0.0
        got, want = _comparable(got), _comparable(want)
        wrong = (got != want) & ~(got.isnan() & want.isnan())
        if not wrong.any():
            return None
        rtol, atol = self.tolerance.rtol, self.tolerance.atol
        if inexact and (rtol, atol) != (None, None):
            wrong = ~torch.isclose(got, want.to(got.dtype), rtol or 0.0, atol or 0.0, equal_nan=True)
        else:
            wrong &= self._unexplained(name, got.double(), want.double(), epsilon)
        return ("values", _describe(got, want, wrong)) if wrong.any() else None

    def _unexplained(self, name: str, got: torch.Tensor, want: torch.Tensor, epsilon: float) -> torch.Tensor:
        wrong = _outliers(got, want, [], epsilon)
        if not wrong.any():
            return wrong
        truth = _like(want, [self._precise.get(name)], [want])[0]
        wrong = _outliers(got, truth, [want], epsilon)
        if not wrong.any():
            return wrong
        return _outliers(
            got, truth, [want, *_like(want, [run.get(name) for run in self._jittered], [])], epsilon
        )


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


def _like(want: torch.Tensor, runs: Sequence[Any], default: list[torch.Tensor]) -> list[torch.Tensor]:
    tensors = [_comparable(run).double() for run in runs if isinstance(run, torch.Tensor)]
    return [tensor for tensor in tensors if tensor.shape == want.shape] or default


def _outliers(
    got: torch.Tensor, truth: torch.Tensor, peers: list[torch.Tensor], epsilon: float
) -> torch.Tensor:
    """Where `got` is much further from `truth` than its peers are: in one element, or on the whole."""
    settled = functools.reduce(torch.logical_and, [_same_class(peer, truth) for peer in (truth, *peers)])
    wrong = settled & ~_same_class(got, truth)
    finite = settled & truth.isfinite()
    if wrong.any() or not finite.any():
        return wrong

    def distance(tensor: torch.Tensor | float) -> torch.Tensor:
        return torch.where(finite, tensor - truth, 0.0).abs()

    # Each element has its own rounding: a huge one, such as a mask's fill value, must not excuse the others.
    size = distance(0.0)
    floor = _ROUNDINGS * epsilon * (size + size[finite].median())
    error = (distance(got) - floor).clamp(min=0)
    usual = [
        torch.where(size > 1e6 * size.median(), (distance(peer) - floor).clamp(min=0), distance(peer))
        for peer in peers
    ]
    for norm in (torch.amax, torch.linalg.vector_norm):
        allowed = _MARGIN * max((float(norm(one)) for one in usual), default=0.0)
        if norm(error) > allowed:
            return error > (allowed if norm is torch.amax else 0)
    return wrong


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
    return f"differs from eager in {share}, by up to {float((got.double() - want.double())[wrong].abs().max()):.3g}"
