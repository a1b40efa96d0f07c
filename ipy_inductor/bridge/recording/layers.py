"""The layers of a model that are alike, and so could share one compile."""

from __future__ import annotations

import collections
from collections.abc import Hashable

import torch

FEWEST = 3


def equal_layers(model: torch.nn.Module) -> dict[str, int]:
    """The path of each outermost list that is mostly of one kind of layer, with the number of those."""
    found: dict[str, int] = {}
    for path, module in model.named_modules():
        is_inside = any(outer == "" or path.startswith(f"{outer}.") for outer in found)
        if isinstance(module, (torch.nn.ModuleList, torch.nn.Sequential)) and not is_inside:
            # A layer with no parts has too little in it to be worth a graph of its own.
            forms = collections.Counter(_form(one) for one in module.children() if any(True for _ in one.children()))
            most = max(forms.values(), default=0)
            if most >= FEWEST and 2 * most > len(module):
                found[path] = most
    return found


def _form(layer: torch.nn.Module) -> Hashable:
    shapes = (None if torch.nn.parameter.is_lazy(one) else one.shape for one in layer.parameters())
    return tuple(map(type, layer.modules())), tuple(shapes)
