import pytest
import torch
from support.branches import visit

from ipy_inductor.bridge.replay.purity import is_pure_call

AROUND = """
import math, random, time, numpy as np, torch
from numpy.random import uniform
from math import sqrt
SCALE, seen = 2, []
def half(n):
    return n / 2
def noting(n):
    seen.append(n)
"""


def is_pure(body, argument):
    source = f"def helper(n):\n    {body}\n{AROUND}\nhelper(argument)"
    code = compile(source, "<helper>", "exec")
    (answer,) = visit(lambda: exec(code, {"argument": argument}), "<helper>", 2, is_pure_call, 1)
    return answer


@pytest.mark.parametrize(
    ("body", "argument"),
    [
        ("return np.linspace(0, math.pi, n)", 3),
        ("return sum(sqrt(half(i)) for i in range(n))", 3),
        ("return n * torch.from_numpy(np.ones(2))", torch.ones(2)),
        ("return np.ones(n)", (2, 3)),
    ],
)
def test_a_function_of_its_arguments_is_pure(body, argument):
    assert is_pure(body, argument)


@pytest.mark.parametrize(
    ("body", "argument"),
    [
        ("return n * SCALE", 3),
        ("return n * random.random()", 3),
        ("return np.random.normal(size=n)", 3),
        ("return uniform(size=n)", 3),
        ("return n + time.time()", 3),
        ("return noting(n)", 3),
        ("print(n)", 3),
        ("global count; count = n", 3),
        ("import os; return os.getpid()", 3),
        ("return n if torch.is_grad_enabled() else 0", 3),
        ("n.append(1)", [1]),
        ("return n.weight", torch.nn.Linear(1, 1)),
    ],
)
def test_one_that_reads_or_changes_anything_else_is_not(body, argument):
    assert not is_pure(body, argument)
