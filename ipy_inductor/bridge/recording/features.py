"""What a graph uses that the compiler supports only in part."""

from __future__ import annotations

import re
import sys
from collections.abc import Iterator
from typing import TYPE_CHECKING

from ipy_inductor.diagnose.evidence import Feature

from . import provenance

if TYPE_CHECKING:
    import torch

_BY_TARGET = (
    (r"nested|jagged", "nested tensors"),
    (r"_dual\b|_dual_level|_jvp_", "forward-mode derivatives"),
    (r"_vmap_|_batch_dim", "`torch.vmap`"),
    (r"_grad_increment_nesting|_wrap_for_grad", "a `torch.func` transform"),
    (r"sparse", "sparse tensors"),
    (r"quantize", "quantized tensors"),
    (r"^(?:cond|while_loop|scan|associative_scan|map_impl)$", "a control-flow operator"),
)
_PLAIN_TYPES = ("FakeTensor", "FunctionalTensor", "Tensor", "Parameter")


def used_in(graph: torch.fx.Graph) -> list[Feature]:
    """Each with the first line that uses it."""
    found: dict[str, Feature] = {}
    for node in graph.nodes:
        for name in _features(node):
            if name not in found and (origin := provenance.origin_of(node)).stack:
                found[name] = Feature(name, origin)
    return list(found.values())


def _features(node: torch.fx.Node) -> Iterator[str]:
    if not node.op.startswith("call"):
        return
    target = getattr(node.target, "__name__", None) or str(node.target)
    yield from (name for pattern, name in _BY_TARGET if re.search(pattern, target))
    torch = sys.modules["torch"]
    for one in (node, *node.all_input_nodes):
        value = one.meta.get("example_value", one.meta.get("val"))
        if not isinstance(value, torch.Tensor):
            continue
        with torch._C.DisableTorchFunction():
            is_nested, layout, dtype = value.is_nested, value.layout, value.dtype
        if is_nested or type(value).__name__ == "NestedTensor":
            yield "nested tensors"
        elif type(value).__name__ not in _PLAIN_TYPES:
            yield f"the tensor subclass `{type(value).__name__}`"
        elif "sparse" in str(layout):
            yield "sparse tensors"
        elif dtype.is_complex:
            yield "complex numbers"
