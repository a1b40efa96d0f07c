"""Read, change and write out the `dynamic_shapes` of an export."""

from __future__ import annotations

import sys
from collections.abc import Callable
from typing import Any, NamedTuple

import torch
from torch.export import Dim
from torch.export.dynamic_shapes import _combine_args, _tree_map_with_path
from torch.utils import _pytree as pytree

from .export_call import ExportCall

DIM = "torch.export.Dim"
Range = tuple[int, int | None]


class Axis(NamedTuple):
    """One dimension of one input."""

    name: str  # of the input
    tensor: torch.Tensor
    dim: int
    spec: Any  # a `Dim`, a hint such as `Dim.AUTO`, a number or None

    @property
    def size(self) -> int:
        return int(self.tensor.shape[self.dim])

    @property
    def is_dynamic(self) -> bool:
        return not (self.spec is None or isinstance(self.spec, int) or _hint(self.spec) == "STATIC")

    @property
    def label(self) -> str:
        return (
            f"`{self.spec.__name__}`"
            if isinstance(self.spec, Dim)
            else f"dimension {self.dim} of `{self.name}`"
        )


def axes(call: ExportCall) -> list[Axis]:
    """Every dimension of every input, in the same order for any `dynamic_shapes`."""
    found: list[Axis] = []

    def note(path: pytree.KeyPath, value: Any, shape: Any) -> None:
        specs = dict(enumerate(shape)) if isinstance(shape, (tuple, list)) else shape
        name = f"{names[getattr(path[0], 'idx', 0)]}{pytree.keystr(path[1:])}"
        for dim in range(value.ndim) if torch.is_tensor(value) else ():
            spec = specs.get(dim, specs.get(dim - value.ndim)) if isinstance(specs, dict) else None
            found.append(Axis(name, value, dim, spec))

    inputs, shapes = _combine_args(call.model, call.args, call.kwargs), call.dynamic_shapes
    names = list(inputs)
    in_order = [shapes.get(name) for name in names] if isinstance(shapes, dict) else list(shapes)
    _tree_map_with_path(note, list(inputs.values()), in_order, tree_name="inputs")
    return found


def mapped(shapes: Any, change: Callable[[Dim], Any]) -> Any:
    return pytree.tree_map(lambda one: change(one) if isinstance(one, Dim) else one, shapes)


def range_of(dim: Dim) -> Range:
    return int(dim.min), int(dim.max) if dim.max < sys.maxsize - 1 else None


def bounds(limits: Range) -> dict[str, str]:
    """As keywords of `Dim`."""
    return {name: str(value) for name, value in zip(("min", "max"), limits, strict=True) if value}


def spelled(shapes: Any) -> str:
    """As source. Two `Dim`s of one name are one dimension, so none needs a variable."""
    if isinstance(shapes, dict):
        return "{" + ", ".join(f"{key!r}: {spelled(one)}" for key, one in shapes.items()) + "}"
    if isinstance(shapes, list):
        return f"[{', '.join(map(spelled, shapes))}]"
    if isinstance(shapes, tuple):
        return f"({', '.join(map(spelled, shapes))}{',' if len(shapes) == 1 else ''})"
    if hint := _hint(shapes):
        given = ", ".join(f"{name}={value}" for name, value in bounds((shapes.min, shapes.max)).items())
        return f"{DIM}.{hint}({given})" if given else f"{DIM}.{hint}"
    if hasattr(shapes, "root"):
        offset, factor = shapes.fn(0), shapes.fn(1) - shapes.fn(0)
        scaled = spelled(shapes.root) if factor == 1 else f"{factor} * {spelled(shapes.root)}"
        return f"{scaled} {'+' if offset > 0 else '-'} {abs(offset)}" if offset else scaled
    if isinstance(shapes, Dim):
        given = "".join(f", {name}={value}" for name, value in bounds(range_of(shapes)).items())
        return f'{DIM}("{shapes.__name__}"{given})'
    return repr(shapes)


def _hint(spec: Any) -> str | None:
    return str(spec.type.name) if isinstance(spec, type(Dim.AUTO)) else None
