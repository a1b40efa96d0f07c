"""Call a graph, eager or compiled, on copies of its inputs, and collect all that can be compared."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import torch
from torch._inductor.utils import InputType
from torch.utils._pytree import tree_leaves

from . import arithmetic, inputs
from .compare import Comparison, Results, Tolerance

_JITTERED_RUNS = 3


class Call:
    """One forward, and on request its backward. `computed` lists the inputs that are not leaves."""

    def __init__(self, values: Sequence[InputType], names: Sequence[str], computed: Sequence[int]) -> None:
        self._originals, self._names, self._computed = values, names, computed
        self._leaves = inputs.copied(values)
        self._outputs: list[InputType] = []

    def widen(self) -> Call:
        for position, value in enumerate(self._leaves):
            if isinstance(value, torch.Tensor):
                self._leaves[position] = arithmetic.widened(value.detach()).requires_grad_(
                    value.requires_grad
                )
        return self

    def forward(self, function: Callable[..., Any]) -> dict[str, InputType]:
        arguments = inputs.with_history(self._leaves, self._computed)
        torch.manual_seed(0)
        with modes_restored():
            self._outputs = tree_leaves(function(*arguments))
        labels = (
            ["the output"] if len(self._outputs) == 1 else [f"output {n}" for n in range(len(self._outputs))]
        )
        results = dict(zip(labels, self._outputs, strict=True))
        for name, before, after in zip(self._names, self._originals, arguments, strict=True):
            if isinstance(before, torch.Tensor):
                results[f"the input {name}, after the call,"] = before if _is_same(before, after) else after
        return results

    @property
    def has_backward(self) -> bool:
        return any(map(_requires_grad, self._outputs)) and any(map(_requires_grad, self._leaves))

    def backward(self) -> dict[str, InputType]:
        outputs = {position: value for position, value in enumerate(self._outputs) if _requires_grad(value)}
        leaves = {
            name: leaf for name, leaf in zip(self._names, self._leaves, strict=True) if _requires_grad(leaf)
        }
        tangents = [_tangent(*pair) for pair in outputs.items()]
        # As users are told to, with autocast only around the forward.
        with torch._C._DisableAutocast():
            found = torch.autograd.grad(
                list(outputs.values()), list(leaves.values()), tangents, allow_unused=True
            )
        return {
            f"the gradient of {name}": torch.zeros_like(leaf) if gradient is None else gradient
            for (name, leaf), gradient in zip(leaves.items(), found, strict=True)
        }


def comparison_with(eager: Results, tolerance: Tolerance, run: Callable[[bool], Results]) -> Comparison:
    """`run(wide)` runs eager once more; with `wide`, on inputs in float64."""

    def under(mode: contextlib.AbstractContextManager[None], wide: bool) -> Results:
        with contextlib.suppress(Exception), mode:
            return run(wide)
        return {}

    return Comparison(
        eager,
        tolerance,
        lambda: under(arithmetic.in_float64(), True),
        lambda: [under(arithmetic.Jitter(seed), False) for seed in range(_JITTERED_RUNS)],
    )


@contextlib.contextmanager
def modes_restored() -> Iterator[None]:
    """A graph that ends inside a `with` block leaves grad mode or autocast changed."""
    autocast = {
        kind: (torch.is_autocast_enabled(kind), torch.get_autocast_dtype(kind)) for kind in ("cpu", "cuda")
    }
    try:
        with torch.set_grad_enabled(torch.is_grad_enabled()):
            yield
    finally:
        torch.clear_autocast_cache()
        for kind, (enabled, dtype) in autocast.items():
            torch.set_autocast_enabled(kind, enabled)
            torch.set_autocast_dtype(kind, dtype)


def random_state() -> list[bytes]:
    states = [torch.get_rng_state(), *(torch.cuda.get_rng_state_all() if torch.cuda.is_initialized() else ())]
    return [bytes(state.tolist()) for state in states]


def _requires_grad(value: InputType) -> bool:
    return isinstance(value, torch.Tensor) and value.requires_grad


def _tangent(seed: int, output: torch.Tensor) -> torch.Tensor:
    """The same in every precision: quarters from -2 to 2, which even float8 holds or rounds alike."""
    with torch.utils._python_dispatch._disable_current_modes():
        quarters = torch.randint(1, 9, output.shape, generator=torch.Generator().manual_seed(seed))
        return (torch.where(quarters % 3 == 0, -quarters, quarters) / 4).to(output.device, output.dtype)


def _is_same(before: torch.Tensor, after: torch.Tensor) -> bool:
    with torch.utils._python_dispatch._disable_current_modes(), contextlib.suppress(RuntimeError):
        return before.dtype == after.dtype and bool(torch.equal(before, after))
    return False
