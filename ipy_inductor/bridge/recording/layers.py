"""The layers of a model that are alike, and so could share one compile."""

from __future__ import annotations

import collections
from collections.abc import Hashable
from typing import NamedTuple

import torch

_FEWEST = 3


class EqualLayers(NamedTuple):
    path: str  # of their list in the model; empty if that is the model itself
    number: int
    example: str  # the path of one
    are_torchs: bool  # their `forward` is torch's own


def equal_layers(model: torch.nn.Module) -> list[EqualLayers]:
    """The outermost lists that are mostly of one kind of layer."""
    found: list[EqualLayers] = []
    for path, module in model.named_modules():
        is_inside = any(not outer.path or path.startswith(f"{outer.path}.") for outer in found)
        if is_inside or not isinstance(module, (torch.nn.ModuleList, torch.nn.Sequential)):
            continue
        names = collections.defaultdict(list)
        for name, layer in module.named_children():
            if layer._modules:  # one with no parts has too little in it to be worth a graph of its own
                names[_form(layer)].append(name)
        alike = max(names.values(), key=len, default=[])
        if len(alike) >= _FEWEST and 2 * len(alike) > len(module):
            are_torchs = type(module.get_submodule(alike[0])).forward.__module__.startswith("torch.nn.")
            found.append(EqualLayers(path, len(alike), f"{path}.{alike[0]}".lstrip("."), are_torchs))
    return found


def _form(layer: torch.nn.Module) -> Hashable:
    shapes = (None if torch.nn.parameter.is_lazy(one) else one.shape for one in layer.parameters())
    return tuple(map(type, layer.modules())), tuple(shapes)
