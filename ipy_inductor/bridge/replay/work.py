"""A measure of work that no noise disturbs: the elements that operators compute."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import torch
from torch._ops import OperatorBase
from torch.fx.node import Argument
from torch.utils._pytree import tree_leaves

from .arithmetic import EveryOperator


class Work(EveryOperator):
    """Counts those of forwards. A view computes nothing."""

    def __init__(self) -> None:
        super().__init__()
        self.done = 0

    def __torch_dispatch__(
        self,
        op: OperatorBase,
        types: Sequence[type],
        args: Sequence[Argument] = (),
        kwargs: dict[str, Argument] | None = None,
    ) -> Any:
        result = op(*args, **(kwargs or {}))
        if not getattr(op, "is_view", False) and torch._C._current_autograd_node() is None:
            self.done += sum(one.numel() for one in tree_leaves(result) if type(one) is torch.Tensor)
        return result
