"""Cells with a branch, each with a part of its first edit, or None if it must get none."""

from __future__ import annotations

import textwrap

_MODULE = """\
import torch
class Net(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.a, self.norm, self.relu = torch.nn.Linear(3, 3), torch.nn.BatchNorm1d(3), torch.nn.ReLU(inplace=True)
        self.register_buffer("steps", torch.tensor(0))
        self.mean, self.chance, self.seen, self.__least = None, 0.0, [], 1
    def forward(self, x):
{}
net = Net().eval()
net.mean = torch.ones(3)
net(torch.ones({}, 3))
"""


def _in_module(body: str, rows: int = 2) -> str:
    return _MODULE.format(textwrap.indent(body.replace(":\n", ":  # <-\n", 1), " " * 8), rows)


SOURCES: tuple[tuple[str, str | None], ...] = (
    (_in_module("if x.sum() > 0:\n    x = x * 2\nreturn x"), "x = torch.where(x.sum() > 0, x * 2, x)"),
    (_in_module("size = x.mean().item()\nif size > 0.8:\n    x = x * 2\nreturn x"), "x.mean().double()"),
    # The norm is no longer that of `x`, so it is not computed again.
    (
        _in_module(
            "x = x + 1\nsize = x.norm()\nrow = x[0]\nrow.mul_(1)\nif size > 1:\n    x = x / size\nreturn x"
        ),
        "x_if / size_if, x",
    ),
    (_in_module("if x.sum() > self.__least:\n    x = x * 2\nreturn x"), "torch.where("),
    (_in_module("if x.mean() > 0:\n    x = x / x.max()\nreturn x"), "if x.numel() > 0:"),
    (_in_module("if self.steps > 0:\n    x = x - self.mean\nreturn x"), "if self.mean is not None:"),
    (
        _in_module("if x.isnan().any():\n    raise ValueError('NaN')\nreturn x"),
        "torch._assert_async(ok, 'NaN')",
    ),
    (
        _in_module("if torch.rand([]) < self.chance:\n    return x\nreturn self.norm(x)"),
        "if self.chance > 0 and drawn",
    ),
    # It writes after `train()`.
    (_in_module("if x.max() > 9:\n    x = self.norm(x)\nreturn x"), None),
    (_in_module("if x.max() > 9:\n    self.seen.append(1)\n    x = -x\nreturn x"), None),
    (
        _in_module("if x.max() > 9:\n    if self.chance:\n        x = self.relu(x)\n    x = -x\nreturn x"),
        None,
    ),
    # The ReLU writes to the caller's tensor, on one side.
    (_in_module("if x.max() > 9:\n    x = x * 2\nreturn self.relu(x)"), None),
    # The shapes are equal only for a batch of one.
    (_in_module("if x.max() > 9:\n    x = x.mean(0, keepdim=True)\nreturn x", rows=1), None),
    (_in_module("ids = x.long()\nif ids.max() > 2:\n    raise IndexError\nreturn self.mean[ids]"), None),
    (_in_module("while x.sum() > 1:\n    x = x / 2\nreturn x"), None),
)
