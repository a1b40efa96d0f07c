"""A few steps under `torch.profiler`: their memory, and which of their events belong to which compiled function."""

from __future__ import annotations

import bisect
import contextlib
import functools
import itertools
from collections.abc import Iterator

import torch
from torch.autograd.profiler_util import FunctionEvent

from .stopwatch import Function

_CALL = "call of ipy_inductor's"
_NODE = "autograd::engine::evaluate_function"
_COMPILED = ("Torch-Compiled Region", "## Call CompiledFxGraph")


class CloseUp:
    def __init__(self, *, memory: bool) -> None:
        self._memory, self._is_running = memory, False
        # Each call, with the numbers of the autograd nodes that it made.
        self._calls: list[tuple[Function, range]] = []

    def start(self) -> None:
        """Or start again."""
        self.stop()
        kinds = torch.profiler.ProfilerActivity
        activities = [kinds.CPU, kinds.CUDA] if torch.cuda.is_initialized() else [kinds.CPU]
        self._profiler = torch.profiler.profile(activities=activities, profile_memory=self._memory)
        self._calls, self._is_running = [], True
        self._profiler.start()

    def stop(self) -> None:
        if self._is_running:
            self._is_running = False
            self._profiler.stop()

    @contextlib.contextmanager
    def around(self, function: Function) -> Iterator[None]:
        first = torch._C._autograd._get_sequence_nr()
        with torch._C._profiler._RecordFunctionFast(f"{_CALL} {len(self._calls)}"):
            yield
        self._calls.append((function, range(first, torch._C._autograd._get_sequence_nr())))

    def peak_bytes(self) -> int:
        """Of tensors, above what was held at the start. On a GPU, only its own count."""
        events = [one for one in self._profiler.profiler.kineto_results.events() if one.name() == "[memory]"]
        on_gpu = [one for one in events if one.device_type() != torch.autograd.DeviceType.CPU]
        ordered = sorted(on_gpu or events, key=lambda one: one.start_ns())
        return int(max(itertools.accumulate((one.nbytes() for one in ordered), initial=0)))

    def calls_of(self, function: Function) -> int:
        return sum(one == function for one, _ in self._calls)

    def events_of(self, function: Function) -> list[FunctionEvent]:
        """In its calls, and in the backward through them."""
        return self._during([*self._ranges_of(function), *self._nodes_of(function)])

    def share_of_backward(self, function: Function) -> float:
        whole = sum(map(seconds_of, self._nodes))
        return sum(map(seconds_of, self._nodes_of(function))) / whole if whole else 0.0

    def share_in_eager(self, function: Function) -> float:
        """Of its calls, those that ran no compiled graph."""
        calls = [self._during([one]) for one in self._ranges_of(function)]
        plain = sum(not any(one.name.startswith(_COMPILED) for one in events) for events in calls)
        return plain / len(calls) if calls else 0.0

    @functools.cached_property
    def _events(self) -> list[FunctionEvent]:
        events = (one for one in self._profiler.events() if one.device_type == torch.autograd.DeviceType.CPU)
        return sorted(events, key=_start)

    @functools.cached_property
    def _nodes(self) -> list[FunctionEvent]:
        """Of the backwards outside compiled calls."""
        inside = set(map(id, self._during([one for one in self._events if one.name.startswith(_CALL)])))
        nodes = (one for one in self._events if one.name.startswith(_NODE) and id(one) not in inside)
        return [one for one in nodes if one.sequence_nr >= 0]

    def _ranges_of(self, function: Function) -> list[FunctionEvent]:
        names = {f"{_CALL} {at}" for at, (one, _) in enumerate(self._calls) if one == function}
        return [one for one in self._events if one.name in names]

    def _nodes_of(self, function: Function) -> list[FunctionEvent]:
        made = {number for one, numbers in self._calls if one == function for number in numbers}
        return [one for one in self._nodes if one.sequence_nr in made]

    def _during(self, spans: list[FunctionEvent]) -> list[FunctionEvent]:
        """By time, since a GPU's backward has a thread of its own."""
        found: dict[int, FunctionEvent] = {}
        for span in spans:
            first = bisect.bisect_left(self._events, span.time_range.start, key=_start)
            end = bisect.bisect_right(self._events, span.time_range.end, key=_start)
            found |= {id(one): one for one in self._events[first:end]}
        return list(found.values())


def seconds_of(event: FunctionEvent) -> float:
    return float(event.device_time_total or event.cpu_time_total) / 1e6


def _start(event: FunctionEvent) -> float:
    return float(event.time_range.start)
