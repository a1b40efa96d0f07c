"""Small random modules with a branch, and the inputs on which an edit must agree with them."""

import contextlib
import functools
import itertools
import math
import random
import textwrap
from unittest import mock

import torch

from . import cases
from .branches import drafts_for

MODULE = """\
import torch
from torch import nn
import torch.nn.functional as F

class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.a, self.b = nn.Linear(4, 4), nn.Linear(4, 4)
        self.norm, self.drop, self.act = nn.BatchNorm1d(4), nn.Dropout(0.5), nn.ReLU(inplace=True)
        self.scale = nn.Parameter(torch.tensor(2.0))
        self.register_buffer("count", torch.tensor(0))
        self.register_buffer("total", torch.ones(()))
        self.last, self.seen = None, []

def f(self, x, y, mask):
{}
"""
BEFORE = [
    "", "", "", "x = x * 2", "x = self.a(x)", "v = x.view(-1)", "y = x.exp()", "y = x.sqrt()", "y = x", "x = x + y",
]  # fmt: skip
SIZES = ["x.norm()", "x.sum()", "x.square().sum().sqrt()", "mask.sum()", "x.abs().max()", "x.norm().item()"]
CONDITIONS = [
    "n > 1", "n > 1", "n == 0", "n", "not n > 2", "0 < n < 3", "x.sum() > 0", "x.mean().item() < 0", "mask.any()",
    "not mask.all()", "x.isnan().any()", "not torch.isfinite(x).all()", "x.max() > 1", "mask.any() and x.min() < 0",
    "x.isinf().any() or y.sum() > 1", "self.training and x.sum() > 0", "x.sum() > 0 or not self.training",
    "self.count > 0", "float(x.abs().sum()) > 0", "mask.sum() >= 3",
]  # fmt: skip
VALUES = [
    "x", "y", "-x", "x * 2", "x / 255", "x + y", "x * y", "x / n", "x / n", "x * (2 / n)", "x.clamp(-1, 1)", "x.log()",
    "x.sqrt()", "x.softmax(-1)", "x.nan_to_num()", "torch.zeros_like(x)", "x * 0", "x / x.abs().max()", "x - x.mean()",
    "x * mask", "x.masked_fill(mask, 0)", "x - x[mask].mean()", "x - x[0]", "x.mean(0, keepdim=True)", "x.detach()",
    "x.float()", "x * self.scale", "self.a(x)", "self.b(x)", "self.norm(x)", "self.drop(x)", "x + torch.randn_like(x)",
    "x - x.flatten().topk(6).values[-1]", "x.flip(0).cumsum(0)", "x // mask.sum()", "x.t().contiguous().t()",
    "x * self.last", "x[:2]", "x + y.sum() * torch.ones(4)", "x * torch.arange(3.0)[mask.sum() - 1]",
]  # fmt: skip
STATEMENTS = [
    "x += 1", "x[mask] = 0", "x.clamp_(min=0)", "self.count += 1", "self.total = self.total * 0.5 + x.sum().detach()",
    "self.last = x.sum().detach()", "self.seen.append(1)", "y = y * 2", "y = x", "t = x.abs() + 1\nx = x / t",
    "k = 0.5", "x = self.act(x)", "if self.training:\n    x = x * 3", "x = x * 2 if y.sum() > 0 else x",
]  # fmt: skip
AFTER = [
    "return x * k", "return x * k", "return x * k", "return x + y", "return x * k, y", "x += 1\nreturn x",
    "return self.act(x)", "w = x.view(-1)\nw.mul_(2)\nreturn x + y", "return self.a(x) + self.b(y)",
]  # fmt: skip


def random_source(seed):
    """Also gives the line of its first branch."""
    pick = random.Random(seed).choice

    def side():
        kind = pick(["value"] * 5 + ["statement"] * 3 + ["both", "return", "return", "raise"])
        value, statement = f"x = {pick(VALUES)}", pick(STATEMENTS)
        lines = {"value": value, "statement": statement, "both": f"{statement}\n{value}"}
        lines.update({"return": f"return {pick(VALUES)}", "raise": "raise ValueError('bad')"})
        return textwrap.indent(lines[kind], "    ")

    condition = pick(CONDITIONS)
    branch = pick(
        [
            *[f"if {condition}:\n{side()}"] * 4,
            *[f"if {condition}:\n{side()}\nelse:\n{side()}"] * 2,
            f"if {condition}:\n{side()}\nelif {pick(CONDITIONS)}:\n{side()}",
            f"x = {pick(VALUES)} if {condition} else {pick(VALUES)}",
            f"for _ in range(2):\n    if {condition}:\n        continue\n    x = {pick(VALUES)}",
        ]
    )
    size = (
        f"n = {pick(SIZES)}"
        if "n" in branch.replace("(", " ").replace(")", " ").replace(":", " ").split()
        else ""
    )
    body = "\n".join(filter(None, ["k = 1.0", pick(BEFORE), size, branch, pick(AFTER)]))
    source = MODULE.format(textwrap.indent(body, "    "))
    return source, next(number for number, line in enumerate(source.split("\n"), 1) if " if " in line)


def arguments(names, values="normal", rows=3, dtype=torch.float32, training=True, gradients=True, seed=0):
    torch.manual_seed(seed)
    model = names["Net"]().train(training).to(dtype if dtype.is_floating_point else torch.float32)
    x, y, mask = torch.randn(rows, 4), torch.randn(rows, 4), torch.rand(rows, 4) < 0.5
    if seed % 2:
        model.count += 1
        model.last = torch.ones_like(model.total)
    special = {"nan": math.nan, "inf": math.inf}.get(values)
    if special:
        x[:1, 1] = special
    x = {"zeros": x * 0, "positive": x.abs() * 3, "negative": -x.abs(), "small": x / 100}.get(values, x)
    mask = {"zeros": mask & False, "positive": mask | True}.get(values, mask)
    x, y = (one.to(dtype).requires_grad_(gradients and dtype.is_floating_point) for one in (x, y))
    return model, x, y, mask


def trials(gradients):
    values = ["normal", "zeros", "positive", "negative", "small", "nan", "inf"]
    shapes = [(rows, torch.float32) for rows in (0, 1, 3, 5)] + [(3, torch.float64), (2, torch.bfloat16)]
    shapes += [] if gradients else [(3, torch.int64)]
    for seed, (one, (rows, dtype), training) in enumerate(itertools.product(values, shapes, (True, False))):
        settings = {"values": one, "rows": rows, "dtype": dtype, "training": training, "gradients": gradients}
        yield {**settings, "seed": seed // 2 + seed // 14}


def behaviour(names, trial):
    """All that a caller can see, or the exception."""
    model, *leaves, mask = arguments(names, **trial)
    x, y = (one.clone() for one in leaves)
    try:
        result = names["f"](model, x, y, mask)
        results = result if isinstance(result, tuple) else (result,)
        if results[0].requires_grad:
            results[0].sum().backward()
    except Exception as error:
        return error
    gradients = {name: one.grad for name, one in [*model.named_parameters(), *enumerate(leaves)]}
    state = [dict(model.named_buffers()), model.last, model.seen, torch.get_rng_state()]
    return {"results": results, "arguments": (x, y), "gradients": gradients, "state": state}


@contextlib.contextmanager
def as_if_compiled():
    """Without the cost of a compile for each input."""

    def cond(taken, if_true, if_false):
        return if_true() if taken else if_false()

    with mock.patch("torch.cond", cond), mock.patch("torch.compiler.is_compiling", lambda: True):
        yield


@functools.lru_cache(maxsize=1)
def _originals(source, gradients):
    names = cases.execute(source)
    return [(trial, behaviour(names, trial)) for trial in trials(gradients)]


def first_difference(source, edited, gradients, backend=None):
    """With a backend it is really compiled, and then only tried at one size."""
    new, pairs = cases.execute(edited), _originals(source, gradients)
    if backend:
        new["f"] = torch.compile(new["f"], backend=backend)
        pairs = [pair for pair in pairs[4::2] if pair[0]["rows"] == 3 and pair[0]["dtype"] == torch.float32]
    for trial, want in pairs:
        with contextlib.nullcontext() if backend else as_if_compiled():
            got = behaviour(new, trial)
        if isinstance(want, Exception):
            if str(want) == "bad" and not isinstance(got, Exception):
                return f"{trial}: it no longer raises"
        elif isinstance(got, Exception):
            return f"{trial}: it raises {got!r}"
        else:
            loose = (
                {"rtol": 0.05, "atol": 0.05}
                if trial["dtype"] == torch.bfloat16
                else {"rtol": 1e-4, "atol": 1e-4}
            )
            try:
                torch.testing.assert_close(got, want, equal_nan=True, **loose)
            except (AssertionError, TypeError) as error:
                return f"{trial}: {error}"
    return None


def exact_edits(seed):
    """The source, its edits that claim to change nothing, and whether its inputs have gradients."""
    source, line = random_source(seed)
    pick = random.Random(seed).choice
    today = {
        "rows": pick([3, 3, 1, 2]),
        "training": pick([True, False]),
        "gradients": pick([True, False]),
        "seed": 1,
    }

    def call(names):
        model, x, y, mask = arguments(names, **today)
        with torch.set_grad_enabled(seed % 5 != 0):
            names["f"](model, x.clone(), y.clone(), mask)

    drafts = drafts_for(source, line, call) or []
    return source, [draft for draft in drafts if not draft.differences], today["gradients"] or seed % 5 == 0
