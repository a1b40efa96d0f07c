"""What the engine asks of anything that it replays."""

from __future__ import annotations

import abc
import collections
import contextlib
from collections.abc import Iterator, Mapping
from typing import Any, ClassVar

import torch

from ipy_inductor.bridge.replay.outcome import Counted, Outcome, Products
from ipy_inductor.bridge.replay.results import Key, Results, gradient_of
from ipy_inductor.bridge.replay.variant import Variant
from ipy_inductor.report.record import Replayed

Tangents = Mapping[int, torch.Tensor]  # the gradients of the outputs, by position


class Subject(abc.ABC):
    """Is made in the kernel, and pickled for each job. All but `replayed` is for the worker."""

    # Whether one run can go on after another has been loaded. Those of the user's Python share its modules.
    has_separate_runs: ClassVar[bool] = False

    @property
    @abc.abstractmethod
    def replayed(self) -> Replayed: ...

    @property
    def leaves_worker_clean(self) -> bool:
        """It runs none of the user's code, and compiles nothing."""
        return False

    @abc.abstractmethod
    def prepare(self, variant: Variant, outcome: Outcome, products: Products) -> None:
        """Once, before any run. A subject adds to the outcome and the products what only it can know."""

    @abc.abstractmethod
    def apply_change(self) -> None:
        """The runs that are loaded from now on have the variant's change."""

    @abc.abstractmethod
    def load(self, *, compiled: bool = False, wide: bool = False) -> Run:
        """A run on copies of its own; with `wide`, in float64."""


class Run(abc.ABC):
    def __init__(self) -> None:
        self.results: dict[Key, Any] = {}  # each is added as soon as it exists
        self.counts: collections.Counter[Counted] = collections.Counter()
        self.outputs: list[Any] = []  # that a backward is still to start from
        self.leaves: dict[str, torch.Tensor] = {}  # whose gradients are compared
        self.is_random = False  # compiled code, or what would be, drew from torch's generator
        self.calls: list[str] = []  # the name of each compiled function that was called
        self.was_cut = False

    @abc.abstractmethod
    def forward(self) -> None: ...

    @property
    def has_backward(self) -> bool:
        return any(map(requires_grad, self.outputs)) and any(map(requires_grad, self.leaves.values()))

    def backward(self, tangents: Tangents | None = None, *, retain_graph: bool = False) -> None:
        """Without `tangents`, each output gets a fixed one."""
        outputs = {position: value for position, value in enumerate(self.outputs) if requires_grad(value)}
        if tangents is None:
            tangents = {position: _tangent(position, value) for position, value in outputs.items()}
        outputs = {position: value for position, value in outputs.items() if position in tangents}
        given = [tangents[position].to(value.dtype) for position, value in outputs.items()]
        leaves = {name: leaf for name, leaf in self.leaves.items() if requires_grad(leaf)}
        for leaf in leaves.values():
            leaf.grad = None
        # As users are told to, with autocast only around the forward.
        with torch._C._DisableAutocast():
            # Not `autograd.grad`, which reentrant checkpoints refuse.
            torch.autograd.backward(list(outputs.values()), given, retain_graph=retain_graph)
        for name, leaf in leaves.items():
            # Compiled code gives zeros where eager gives None.
            self.results[gradient_of(name)] = torch.zeros_like(leaf) if leaf.grad is None else leaf.grad
        self.counts["gradient"] = len(leaves)

    def release(self) -> None:
        """Keep the results alone. The next run may need the memory of this one's model."""
        self.outputs, self.leaves = [], {}

    def results_for(self, expected: Results) -> Results:
        """Those that are held against `expected`."""
        return self.results


def requires_grad(value: Any) -> bool:
    return isinstance(value, torch.Tensor) and value.requires_grad


@contextlib.contextmanager
def modes_restored() -> Iterator[None]:
    """A graph that ends inside a `with` block leaves grad mode or autocast changed, and so may a cell."""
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


def _tangent(seed: int, output: torch.Tensor) -> torch.Tensor:
    """The same in every precision: quarters from -2 to 2, which even float8 holds or rounds alike."""
    if output.is_nested:
        return torch.ones_like(output)
    with torch.utils._python_dispatch._disable_current_modes():
        generator = torch.Generator().manual_seed(seed)
        quarters = torch.randint(1, 9, output.shape, generator=generator, device="cpu")
        return (torch.where(quarters % 3 == 0, -quarters, quarters) / 4).to(output.device, output.dtype)
