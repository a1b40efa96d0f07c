"""Visitors of a compiled call, for the cures that must know its objects."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import torch

from ipy_inductor.bridge.recording.calls.kept_call import Arguments

from .paths import reachable
from .results import is_numpy_scalar
from .subjects.wrappers import Wrapper

# What transformers calls the interchangeable implementations of a model's parts, and those that need no other package.
IMPLEMENTATIONS = {"attn": ("sdpa", "eager"), "experts": ("batched_mm", "grouped_mm", "eager")}


def optimizers(wrapper: Wrapper, given: Arguments, variables: Mapping[str, Any]) -> list[str]:
    """Expressions for those whose learning rate is a Python number."""
    found = (one for one in reachable(variables) if issubclass(type(one.value), torch.optim.Optimizer))
    return [
        one.expression
        for one in found
        if any(type(group.get("lr")) is float for group in one.value.param_groups)
    ]


def other_implementations(
    wrapper: Wrapper, given: Arguments, variables: Mapping[str, Any]
) -> list[tuple[str | None, str, str]]:
    """Each model's expression (None for the one that was compiled), a part of it, and an implementation not in use."""
    named: list[tuple[str | None, Any]] = [(None, wrapper.model)]
    named += [(one.expression, one.value) for one in reachable(variables)]
    models = [(name, one) for name, one in named if hasattr(type(one), "set_attn_implementation")]
    return [
        (name, part, value)
        for name, model in models[:1]
        for part, values in IMPLEMENTATIONS.items()
        for value in values
        if hasattr(model, f"set_{part}_implementation")
        and getattr(model.config, f"_{part}_implementation", value) != value
    ]


def numpy_scalars(wrapper: Wrapper, given: Arguments, variables: Mapping[str, Any]) -> list[str]:
    """The dotted names of those among the attributes of the model that was compiled."""
    layers = () if wrapper.model is None else wrapper.model.named_modules()
    return [
        f"{path}.{name}".lstrip(".")
        for path, layer in layers
        for name, value in vars(layer).items()
        if is_numpy_scalar(value)
    ]
