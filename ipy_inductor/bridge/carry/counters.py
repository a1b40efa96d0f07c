"""Torch's counters and Inductor's metrics: what a compile adds in the worker is added in the kernel."""

from __future__ import annotations

from typing import Any

from torch._dynamo.utils import counters
from torch._inductor import metrics

Counts = tuple[dict[str, dict[str, int]], dict[str, Any]]


def reset() -> None:
    counters.clear()
    metrics.reset()


def take() -> Counts:
    values = {name: value for name, value in vars(metrics).items() if type(value) in (int, list) and value}
    # Some lists hold scheduler nodes, which mean nothing in another process.
    kept = {name: value for name, value in values.items() if "torch._inductor.scheduler" not in _kinds(value)}
    return {group: dict(counts) for group, counts in counters.items()}, kept


def add(counts: Counts) -> None:
    for group, numbers in counts[0].items():
        counters[group].update(numbers)
    for name, value in counts[1].items():
        vars(metrics)[name] += value


def _kinds(value: Any) -> set[str]:
    if type(value) in (list, tuple):
        return {kind for item in value for kind in _kinds(item)}
    return {type(value).__module__}
