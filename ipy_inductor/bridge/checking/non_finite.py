"""Follow a NaN or an infinity in a graph's results back to the operator that made it."""

from __future__ import annotations

import dataclasses
import math
from collections.abc import Sequence
from typing import Any, NamedTuple, TypeGuard

import torch
from torch._ops import OperatorBase
from torch.fx.node import Argument
from torch.utils._pytree import tree_leaves
from torch.utils.weak import WeakIdKeyDictionary

from ipy_inductor.bridge.recording import provenance
from ipy_inductor.bridge.replay.arithmetic import EveryOperator, leaves_uninitialised
from ipy_inductor.bridge.replay.results import Results
from ipy_inductor.bridge.replay.subjects.graph import Graph
from ipy_inductor.bridge.replay.subjects.subject import Tangents
from ipy_inductor.bridge.replay.survey import Survey
from ipy_inductor.diagnose.evidence import Origin
from ipy_inductor.worker.messages import Event


class Source(NamedTuple):
    """An operator, or else something that was given to the graph."""

    name: str  # "aten.div.Tensor", "the input x"
    origin: Origin | None = None
    backward: bool = False
    is_meant: bool = False  # as is the -inf of a mask


@dataclasses.dataclass
class NonFinite(Event):
    result: str  # "the output", "the gradient of x"
    is_nan: bool
    source: Source | None  # None if that result is finite in eager


def first(graph: Graph, compiled: Results, tangents: Tangents | None) -> NonFinite | None:
    given = set(map(id, graph.values))
    suspect = {name: value for name, value in compiled.items() if id(value) not in given and _is_bad(value)}
    if not suspect:
        return None
    following = _Following(Survey(graph.module))
    run = graph.run_with(following.survey.run)
    for name, value in run.leaves.items():
        following.give(f"the input {name}", value)
    for tangent in (tangents or {}).values():
        following.give("the gradient from the code after it", tangent)
    with following:
        run.forward()
        if tangents is not None:
            run.backward(tangents)
    for key, value in suspect.items():
        source = following.source_of(run.results.get(key))
        if source is None or not source.is_meant:
            return NonFinite(key.name, _has_nan(value), source)
    return None


class _Following(EveryOperator):
    """Marks the memory of each non-finite result with the source of its first non-finite argument."""

    def __init__(self, survey: Survey) -> None:
        super().__init__()
        self.survey = survey
        self._sources = WeakIdKeyDictionary()

    def give(self, name: str, value: Argument) -> None:
        if isinstance(value, torch.Tensor) and _is_bad(value):
            self._sources[value.untyped_storage()] = Source(name, is_meant=not _has_nan(value))

    def source_of(self, value: Argument) -> Source | None:
        if isinstance(value, float) and not math.isfinite(value):
            return Source("a constant", is_meant=True)
        if not (isinstance(value, torch.Tensor) and _is_bad(value)):
            return None
        found: Source = self._sources.get(value.untyped_storage(), Source("a constant", is_meant=True))
        return found

    def __torch_dispatch__(
        self,
        op: OperatorBase,
        types: Sequence[type],
        args: Sequence[Argument] = (),
        kwargs: dict[str, Argument] | None = None,
    ) -> Any:
        arguments = tree_leaves((args, kwargs))
        sources = [source for source in map(self.source_of, arguments) if source]
        had_nan = any(map(_has_nan, arguments)) if sources else False
        result = op(*args, **(kwargs or {}))
        if leaves_uninitialised(op):
            return result.zero_()
        # Operators on lists, as in an optimizer, write to their first argument and return nothing.
        for tensor in tree_leaves(args[:1] if result is None else result):
            if _is_bad(tensor):
                inherited = min(sources, key=lambda source: source.is_meant, default=None)
                # A NaN is not meant even where the infinity behind it was, as in a row that is all masked.
                if inherited is None or (inherited.is_meant and _has_nan(tensor) and not had_nan):
                    node, backward = self.survey.running()
                    inherited = Source(str(op), node and provenance.origin_of(node), backward)
                self._sources[tensor.untyped_storage()] = inherited
        return result


def _is_bad(value: Argument) -> bool:
    return _can_be_bad(value) and not bool(_widened(value).isfinite().all())


def _has_nan(value: Argument) -> bool:
    if isinstance(value, float):
        return math.isnan(value)
    return _can_be_bad(value) and bool(_widened(value).isnan().any())


def _can_be_bad(value: Argument) -> TypeGuard[torch.Tensor]:
    is_real = isinstance(value, torch.Tensor) and value.layout == torch.strided and not value.is_meta
    return is_real and (value.is_floating_point() or value.is_complex())


def _widened(tensor: torch.Tensor) -> torch.Tensor:
    return tensor.float() if tensor.element_size() == 1 else tensor  # float8 has few operators
