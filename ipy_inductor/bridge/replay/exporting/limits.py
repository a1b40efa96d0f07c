"""Widen an export's examples and narrow its dimensions until it passes, and find out what that gives up."""

from __future__ import annotations

import contextlib
import dataclasses
from collections.abc import Iterator, Mapping
from types import FrameType
from typing import Any, NamedTuple

import torch
from torch.export import Dim, ExportedProgram
from torch.export.dynamic_shapes import refine_dynamic_shapes_from_suggested_fixes
from torch.utils import _pytree as pytree

from ipy_inductor.diagnose import messages

from . import dims, probes
from .dims import Axis, Range
from .export_call import ExportCall

_ROUNDS = 8
_MAX_TRIED_SIZE = 1 << 13  # in eager, just past a limit
_SUGGESTED = "Suggested fixes:"


class Limit(NamedTuple):
    """What a dimension that was declared dynamic no longer takes."""

    label: str
    holds: str  # of the sizes that are left: "at most 32"
    is_models_own: bool = False  # eager fails just past it too
    pins: bool = False


@dataclasses.dataclass
class Solution:
    # How often to repeat an example along each dimension, by its path in `(args, kwargs)`.
    repeats: dict[tuple[Any, ...], tuple[int, ...]]
    tensors: list[tuple[Any, ...]]  # the paths of all the examples
    dynamic_shapes: str | None  # as source, if it must change
    ranges: dict[str, Range] | None  # by the name of a `Dim`, if those are all that change
    limits: list[Limit]


@dataclasses.dataclass
class Solve:
    """A visitor. What it gives has passed export, or has got as far as another kind of failure."""

    source: str  # of the call

    def __call__(self, frame: FrameType) -> Solution | None:
        call = ExportCall.at(frame, self.source)
        if call is None or call.dynamic_shapes is None:
            return None
        # A `ShapesCollection` knows its examples by identity, and those may be replaced.
        if is_made := hasattr(call.dynamic_shapes, "dynamic_shapes"):
            call.dynamic_shapes = call.dynamic_shapes.dynamic_shapes(call.model, call.args, call.kwargs)
        try:
            declared = dims.axes(call)
        except Exception:  # it does not fit the inputs, as torch has said
            return None
        wide = _resized(
            call, declared, {n: _widest(one) for n, one in enumerate(declared) if _is_narrow(one)}
        )
        repeats = _repeats(call, wide)
        if (repeats and not _runs(wide)) or (passed := _passing(wide)) is None:
            return None
        final, program = passed
        is_changed = dims.spelled(final.dynamic_shapes) != dims.spelled(call.dynamic_shapes)
        if not (repeats or is_changed):
            return None
        pairs = list(zip(dims.axes(wide), dims.axes(final), strict=True))
        limits = [*_limits(wide, pairs), *_guards(program, pairs)]
        return Solution(
            repeats,
            [path for path, _ in _tensors(call)],
            dims.spelled(final.dynamic_shapes) if is_changed or is_made else None,
            None if is_made else _ranges(pairs),
            list(dict.fromkeys(limits)),
        )


def _is_narrow(axis: Axis) -> bool:
    """Torch takes a size of 1 for a constant."""
    return axis.is_dynamic and axis.size == 1


def _widest(axis: Axis) -> int:
    return max(2, int(axis.spec.min or 0))


def _resized(call: ExportCall, axes: list[Axis], sizes: Mapping[int, int]) -> ExportCall:
    """`sizes` are by position among the axes."""

    def resized(tensor: torch.Tensor) -> Any:
        own = {
            axes[position].dim: size for position, size in sizes.items() if axes[position].tensor is tensor
        }
        return probes.resized(tensor, [own.get(dim, size) for dim, size in enumerate(tensor.shape)])

    args, kwargs = pytree.tree_map_only(torch.Tensor, resized, (call.args, call.kwargs))
    return dataclasses.replace(call, args=args, kwargs=kwargs)


def _tensors(call: ExportCall) -> list[tuple[tuple[Any, ...], torch.Tensor]]:
    found = pytree.tree_leaves_with_path((call.args, call.kwargs))
    return [(tuple(map(_plain, path)), one) for path, one in found if torch.is_tensor(one)]


def _plain(key: pytree.KeyEntry) -> Any:
    """The index, the key or the attribute's name."""
    return next((getattr(key, field) for field in ("idx", "key", "name") if hasattr(key, field)), None)


def _repeats(call: ExportCall, wide: ExportCall) -> dict[tuple[Any, ...], tuple[int, ...]]:
    return {
        path: tuple(new if old == 1 else 1 for old, new in zip(before.shape, after.shape, strict=True))
        for (path, before), (_, after) in zip(_tensors(call), _tensors(wide), strict=True)
        if before.shape != after.shape
    }


def _runs(call: ExportCall) -> bool:
    args, kwargs = pytree.tree_map_only(torch.Tensor, torch.clone, (call.args, call.kwargs))
    with contextlib.suppress(Exception), torch.no_grad():
        call.model(*args, **kwargs)
        return True
    return False


def _passing(call: ExportCall) -> tuple[ExportCall, ExportedProgram | None] | None:
    """Without a program if it ends in another error. That may be torch's own, as it works out a suggestion."""
    refined = _refined(call)
    return refined if refined and refined[1] else _left_to_torch(call) or refined


def _refined(call: ExportCall) -> tuple[ExportCall, ExportedProgram | None] | None:
    """With torch's suggestions, each of which may uncover the next."""
    tried = set[str]()
    while len(tried) < _ROUNDS and (spelling := dims.spelled(call.dynamic_shapes)) not in tried:
        tried.add(spelling)
        try:
            return call, call.export()
        except Exception as error:
            text = str(error)
        if _SUGGESTED not in text:
            return None if "Constraints violated" in text else (call, None)
        # Torch's parser stops at the advice that export adds below.
        fixes = text.partition(_SUGGESTED)[2].strip().partition("\n\n")[0]
        try:
            shapes = refine_dynamic_shapes_from_suggested_fixes(_SUGGESTED + fixes, call.dynamic_shapes)
        except Exception:
            return None
        call = dataclasses.replace(call, dynamic_shapes=_no_wider(shapes, call.dynamic_shapes))
    return None


def _no_wider(shapes: Any, before: Any) -> Any:
    """A suggestion leaves out a minimum of 2."""
    lowest = {one.__name__: one.min for one in pytree.tree_leaves(before) if type(one) is Dim}

    def kept(dim: Dim) -> Dim:
        is_wider = type(dim) is Dim and lowest.get(dim.__name__, 0) > dim.min
        return Dim(dim.__name__, min=lowest[dim.__name__], max=dims.range_of(dim)[1]) if is_wider else dim

    return dims.mapped(shapes, kept)


def _left_to_torch(call: ExportCall) -> tuple[ExportCall, ExportedProgram] | None:
    """For conditions that no `Dim` can state. The program then checks them when it is called."""

    def automatic(dim: Dim) -> Any:
        low, high = dims.range_of(dim)
        return Dim.AUTO(min=low or None, max=high) if low or high else Dim.AUTO

    def without_demand(one: Any) -> Any:
        return Dim.AUTO(min=one.min, max=one.max) if getattr(one, "type", None) == Dim.DYNAMIC.type else one

    shapes = pytree.tree_map(without_demand, dims.mapped(call.dynamic_shapes, automatic))
    call = dataclasses.replace(call, dynamic_shapes=shapes)
    with contextlib.suppress(Exception):
        return call, call.export()
    return None


def _ranges(pairs: list[tuple[Axis, Axis]]) -> dict[str, Range] | None:
    changed = [(old.spec, new.spec) for old, new in pairs if dims.spelled(old.spec) != dims.spelled(new.spec)]
    if all(type(old) is type(new) is Dim and old.__name__ == new.__name__ for old, new in changed):
        return {new.__name__: dims.range_of(new) for _, new in changed}
    return None


def _limits(call: ExportCall, pairs: list[tuple[Axis, Axis]]) -> Iterator[Limit]:
    declared, done = [old for old, _ in pairs], set()

    def fails_at(axis: Axis, size: int) -> bool:
        sizes = {n: size for n, one in enumerate(declared) if one.is_dynamic and one.label == axis.label}
        return size <= _MAX_TRIED_SIZE and not _runs(_resized(call, declared, sizes))

    for old, new in pairs:
        if not old.is_dynamic or old.label in done or not isinstance(old.spec, Dim):
            continue
        done.add(old.label)
        if not new.is_dynamic:
            yield Limit(old.label, f"always {old.size}", fails_at(old, old.size + 1), pins=True)
        elif isinstance(new.spec, Dim):
            if new.label != old.label:
                yield Limit(old.label, _related(new.spec, declared), fails_at(old, old.size + 1))
            (low, high), (old_low, old_high) = dims.range_of(new.spec), dims.range_of(old.spec)
            if low > max(old_low, 1):
                yield Limit(old.label, f"at least {low}", fails_at(old, low - 1))
            if high is not None and high != old_high:
                yield Limit(old.label, f"at most {high}", fails_at(old, high + 1))


def _related(dim: Any, declared: list[Axis]) -> str:
    root = getattr(dim, "root", dim)
    if any(one.label == f"`{root.__name__}`" for one in declared):
        return f"equal to `{dim.__name__}`"
    factor = dim.fn(1) - dim.fn(0)
    rest = dim.fn(0) % factor
    return f"{rest} more than a multiple of {factor}" if rest else f"a multiple of {factor}"


def _guards(program: ExportedProgram | None, pairs: list[tuple[Axis, Axis]]) -> Iterator[Limit]:
    """Of the dimensions that are now left to torch."""
    left = [
        old for old, new in pairs if new.is_dynamic and not isinstance(new.spec, Dim) and old.spec != new.spec
    ]
    if program is None or not left:
        return
    examples = pytree.tree_leaves(program.example_inputs)
    traced = probes.traced_inputs(program)
    for axis in left:
        size = next(one for one, given in zip(traced, examples, strict=True) if given is axis.tensor).shape[
            axis.dim
        ]
        if not (isinstance(size, torch.SymInt) and size.node.expr.free_symbols):
            yield Limit(axis.label, f"always {axis.size}", pins=True)
        elif limits := program.range_constraints.get(size.node.expr):
            if limits.lower > max(axis.spec.min or 0, 2):
                yield Limit(axis.label, f"at least {limits.lower}")
            if limits.upper.is_Integer and limits.upper != axis.spec.max:
                yield Limit(axis.label, f"at most {limits.upper}")
    for guard in getattr(program, "_guards_code", ()):
        yield Limit("the input", f"such that `{messages.readable(guard)}`")
