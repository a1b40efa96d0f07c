"""Call a graph, eager or compiled, on copies of its inputs, and collect all that can be compared."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import torch
from torch._inductor.utils import InputType
from torch.utils._pytree import tree_leaves

from ipy_inductor.plain import count

from . import arithmetic, inputs
from .compare import GRADIENT, Comparison, Results, Tolerance

_JITTERED_RUNS, _SHAKEN_EPSILONS = 3, 64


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
        return results_of(self._outputs, self._names, self._originals, arguments)

    def named_inputs(self) -> list[tuple[str, InputType]]:
        return list(zip(self._names, self._leaves, strict=True))

    @property
    def has_backward(self) -> bool:
        return any(map(_requires_grad, self._outputs)) and any(map(_requires_grad, self._leaves))

    def backward(self, tangents: Mapping[int, torch.Tensor] | None = None) -> dict[str, InputType]:
        """`tangents` are the outputs' gradients, by position. Without them, each output gets a fixed one."""
        outputs = {position: value for position, value in enumerate(self._outputs) if _requires_grad(value)}
        if tangents is None:
            tangents = {position: tangent(position, value) for position, value in outputs.items()}
        outputs = {position: value for position, value in outputs.items() if position in tangents}
        leaves = {name: leaf for name, leaf in self.named_inputs() if _requires_grad(leaf)}
        given = [tangents[position].to(value.dtype) for position, value in outputs.items()]
        # As users are told to, with autocast only around the forward.
        with torch._C._DisableAutocast():
            found = torch.autograd.grad(
                list(outputs.values()), list(leaves.values()), given, allow_unused=True
            )
        return {
            gradient_of(name): torch.zeros_like(leaf) if gradient is None else gradient
            for (name, leaf), gradient in zip(leaves.items(), found, strict=True)
        }


def names_in(module: torch.fx.GraphModule) -> list[str]:
    """Of its inputs, each unique."""
    names = [inputs.short_name(node.name) for node in module.graph.find_nodes(op="placeholder")]
    return [f"{name} ({n})" if names.count(name) > 1 else name for n, name in enumerate(names)]


def results_of(
    outputs: Sequence[InputType],
    names: Sequence[str],
    before: Sequence[InputType],
    after: Sequence[InputType],
) -> dict[str, InputType]:
    """An input that the call left alone is given as the very tensor from `before`, which needs no comparing."""
    labels = ["the output"] if len(outputs) == 1 else [f"output {n}" for n in range(len(outputs))]
    results = dict(zip(labels, outputs, strict=True))
    for name, old, new in zip(names, before, after, strict=True):
        if isinstance(old, torch.Tensor):
            results[f"the input {name}, after the call,"] = old if is_same(old, new) else new
    return results


def gradient_of(name: str) -> str:
    return f"{GRADIENT} {name}"


def counted(results: Results, before: Sequence[InputType]) -> list[str]:
    """Such as ["2 outputs", "1 changed input"]."""
    untouched = set(map(id, before))
    of_inputs = [value for name, value in results.items() if name.startswith("the input")]
    numbers = {
        "output": len(results) - len(of_inputs),
        "changed input": sum(id(value) not in untouched for value in of_inputs),
    }
    return [count(number, noun) for noun, number in numbers.items() if number]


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
        lambda: under(arithmetic.Jitter(_JITTERED_RUNS, _SHAKEN_EPSILONS), False),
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


def tangent(seed: int, output: torch.Tensor) -> torch.Tensor:
    """The same in every precision: quarters from -2 to 2, which even float8 holds or rounds alike."""
    with torch.utils._python_dispatch._disable_current_modes():
        quarters = torch.randint(1, 9, output.shape, generator=torch.Generator().manual_seed(seed))
        return (torch.where(quarters % 3 == 0, -quarters, quarters) / 4).to(output.device, output.dtype)


def is_same(before: torch.Tensor, after: torch.Tensor) -> bool:
    with torch.utils._python_dispatch._disable_current_modes(), contextlib.suppress(RuntimeError):
        return before.dtype == after.dtype and bool(torch.equal(_bits(before), _bits(after)))
    return False


def _bits(tensor: torch.Tensor) -> torch.Tensor:
    """So that a NaN equals itself."""
    integers = {1: torch.int8, 2: torch.int16, 4: torch.int32, 8: torch.int64}
    is_float = tensor.is_floating_point()
    return tensor.detach().resolve_neg().view(integers[tensor.element_size()]) if is_float else tensor
