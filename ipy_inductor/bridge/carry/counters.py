"""Torch's counters and Inductor's metrics: what a compile adds in the worker is added in the kernel."""

from __future__ import annotations

import dataclasses

from torch._dynamo.utils import counters
from torch._inductor import metrics


@dataclasses.dataclass
class Counts:
    counters: dict[str, dict[str, int]] = dataclasses.field(default_factory=dict)
    metrics: dict[str, int | list[object]] = dataclasses.field(default_factory=dict)


def reset() -> None:
    counters.clear()
    metrics.reset()


def take() -> Counts:
    values = {name: value for name, value in vars(metrics).items() if type(value) in (int, list) and value}
    # Some lists hold scheduler nodes, which mean nothing in another process.
    kept = {name: value for name, value in values.items() if "torch._inductor.scheduler" not in _kinds(value)}
    return Counts({group: dict(counts) for group, counts in counters.items()}, kept)


def add(counts: Counts) -> None:
    for group, numbers in counts.counters.items():
        counters[group].update(numbers)
    for name, value in counts.metrics.items():
        vars(metrics)[name] += value


def _kinds(value: object) -> set[str]:
    if isinstance(value, (list, tuple)):
        return {kind for item in value for kind in _kinds(item)}
    return {type(value).__module__}
