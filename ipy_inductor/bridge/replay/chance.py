"""The one policy for random numbers.

Every run starts from the same seeds. Python's and NumPy's numbers are then equal on both sides, but Inductor has a
generator of its own, so a subject that draws from torch's is compiled again with each later kind of `Randomness`.
"""

from __future__ import annotations

import random
import sys
from collections.abc import Callable, Sequence
from typing import Any, Literal

import torch
from torch.overrides import TorchFunctionMode

# Inductor's own generator; the same, with its masks in eager's dropout too; ATen's, which eager uses; and ATen's with
# dropout off. An experiment makes "aten" of "matched" where it finds more than dropout on the CPU.
Randomness = Literal["own", "matched", "aten", "steady"]

# Where each function takes its probability: the position, and the keyword.
_DROPOUTS = {
    **{f"{kind}dropout": (1, "p") for kind in ("", "alpha_", "feature_", "feature_alpha_")},
    **{f"dropout{rank}d": (1, "p") for rank in (1, 2, 3)},
    "scaled_dot_product_attention": (4, "dropout_p"),
    "multi_head_attention_forward": (10, "dropout_p"),
}


def seed(number: int) -> None:
    torch.manual_seed(number)
    random.seed(number)
    if numpy := sys.modules.get("numpy"):
        numpy.random.seed(number)


def torchs_state() -> list[bytes]:
    with torch.utils._python_dispatch._disable_current_modes(), torch._C.DisableTorchFunction():
        states = [torch.get_rng_state()]
        if torch.cuda.is_initialized():
            states.append(torch.cuda.get_rng_state())
        return [bytes(state.tolist()) for state in states]


def drops_elements(function: Callable[..., Any]) -> bool:
    return _name_in_torch(function) in (
        "dropout",
        "scaled_dot_product_attention",
        "multi_head_attention_forward",
    )


def switch_off_dropout(module: torch.fx.GraphModule) -> None:
    for part in module.modules():
        if isinstance(part, torch.fx.GraphModule):
            for node in part.graph.nodes:
                if node.op == "call_function":
                    node.args, node.kwargs = _without_dropout(node.target, node.args, node.kwargs)
            part.recompile()


class NoDropout(TorchFunctionMode):
    """For eager, what `switch_off_dropout` is for a graph."""

    def __torch_function__(
        self,
        function: Callable[..., Any],
        types: Sequence[type],
        args: Sequence[Any] = (),
        kwargs: dict[str, Any] | None = None,
    ) -> Any:
        args, kwargs = _without_dropout(function, tuple(args), kwargs or {})
        return function(*args, **kwargs)


def _without_dropout(
    function: Callable[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any]
) -> tuple[tuple[Any, ...], dict[str, Any]]:
    if (name := _name_in_torch(function)) not in _DROPOUTS:
        return args, kwargs
    position, keyword = _DROPOUTS[name]
    if len(args) > position:
        return (*args[:position], 0.0, *args[position + 1 :]), kwargs
    return args, {**kwargs, keyword: 0.0}


def _name_in_torch(function: Callable[..., Any]) -> str:
    is_torchs = (getattr(function, "__module__", None) or "").partition(".")[0] == "torch"
    return getattr(function, "__name__", "").rstrip("_") if is_torchs else ""
