"""Inputs for an exported program: its example, and the smallest, a usual and a large size of each dimension."""

from __future__ import annotations

import dataclasses
import math
from collections.abc import Iterator, Sequence
from typing import Any

import sympy
import torch
from torch.export import ExportedProgram
from torch.export.graph_signature import InputKind
from torch.utils import _pytree as pytree

from ipy_inductor.bridge.replay import arithmetic

_LARGEST = 1024  # unless the example is about as large
_MAX_ELEMENTS = 1 << 20  # likewise
Sizes = dict[sympy.Symbol, int]


@dataclasses.dataclass
class Probe:
    shapes: str  # of the inputs that may vary; empty for the example itself
    leaves: list[Any]
    structure: pytree.TreeSpec

    def arguments(self, *, wide: bool = False) -> tuple[tuple[Any, ...], dict[str, Any]]:
        """New ones, since a model may write to them."""
        leaves = [one.detach().clone() if torch.is_tensor(one) else one for one in self.leaves]
        leaves = [arithmetic.widened(one) if wide and torch.is_tensor(one) else one for one in leaves]
        args, kwargs = pytree.tree_unflatten(leaves, self.structure)
        return args, kwargs


def of(program: ExportedProgram) -> list[Probe]:
    leaves, structure = pytree.tree_flatten(program.example_inputs)
    traced = traced_inputs(program)
    if len(traced) != len(leaves):
        return []
    shapes = [list(map(_expression, _shape(one))) for one in traced]
    probes, seen = [Probe("", leaves, structure)], [list(map(_shape, leaves))]
    for sizes in _choices(program, shapes, seen[0]):
        if (wanted := _filled(shapes, sizes)) not in seen:
            seen.append(wanted)
            varying = (one for one, shape in zip(wanted, shapes, strict=True) if _symbols([shape]))
            named = " with ".join(dict.fromkeys(map(str, varying)))
            probes.append(Probe(named, list(map(resized, leaves, wanted)), structure))
    return probes


def traced_inputs(program: ExportedProgram) -> list[Any]:
    """The user's, flattened, with symbols for sizes."""
    pairs = zip(program.graph.find_nodes(op="placeholder"), program.graph_signature.input_specs, strict=True)
    return [node.meta.get("val") for node, spec in pairs if spec.kind == InputKind.USER_INPUT]


def resized(example: Any, shape: Sequence[int]) -> Any:
    """Integers are repeated, so that they stay valid as indices and masks. Floats are drawn from the example's."""
    if not torch.is_tensor(example):
        return shape[0] if shape else example
    if list(example.shape) == list(shape) or not example.numel():
        return example
    values = example.detach()
    if example.is_floating_point():
        drawn = torch.randint(values.numel(), shape, generator=torch.Generator().manual_seed(0), device="cpu")
        values = values.reshape(-1)[drawn.to(values.device)]
    for dim, size in enumerate(shape):
        values = values.index_select(dim, torch.arange(size, device=values.device) % values.shape[dim])
    laid_out = torch.empty_permuted(shape, example.dim_order(), dtype=values.dtype, device=values.device)
    return laid_out.copy_(values)


def _choices(
    program: ExportedProgram, shapes: list[list[sympy.Expr]], given: list[list[int]]
) -> Iterator[Sizes]:
    equations = [
        size - value
        for shape, values in zip(shapes, given, strict=True)
        for size, value in zip(shape, values, strict=False)
        if size.free_symbols
    ]
    symbols = _symbols(shapes)
    solved = sympy.solve(equations, symbols, dict=True) if equations else []
    if not solved or not all(one in program.range_constraints for one in symbols):
        return
    example = {one: int(solved[0][one]) for one in symbols}
    lowest = {one: max(int(program.range_constraints[one].lower), 1) for one in symbols}
    highest = {one: int(min(program.range_constraints[one].upper, 1 << 40)) for one in symbols}
    most = max(_MAX_ELEMENTS, 3 * sum(map(math.prod, given)))
    yield lowest
    # Unlike each other, so that a dimension that is taken for another shows.
    yield {one: min(example[one] + 1 + 2 * number, highest[one]) for number, one in enumerate(symbols)}
    for one in symbols:
        size = example[one]
        ends = [highest[one]] if highest[one] <= max(_LARGEST, 2 * size) else []
        large = ({**example, one: min(value, highest[one])} for value in (*ends, 8 * size + 17, 2 * size + 1))
        yield next((sizes for sizes in large if sum(map(math.prod, _filled(shapes, sizes))) <= most), example)


def _shape(value: Any) -> list[Any]:
    """An integer may be dynamic too."""
    if torch.is_tensor(value):
        return list(value.shape)
    return [value] if type(value) in (int, torch.SymInt) else []


def _expression(size: int | torch.SymInt) -> sympy.Expr:
    return size.node.expr if isinstance(size, torch.SymInt) else sympy.Integer(size)


def _symbols(shapes: list[list[sympy.Expr]]) -> list[sympy.Symbol]:
    return list(dict.fromkeys(one for shape in shapes for size in shape for one in size.free_symbols))


def _filled(shapes: list[list[sympy.Expr]], sizes: Sizes) -> list[list[int]]:
    return [[int(size.subs(sizes)) for size in shape] for shape in shapes]
