"""A kept call arrives in a worker as the same program, and keeps nothing alive that the user deletes."""

import gc
import importlib
import weakref

import pytest
import torch
from support import cases
from support.call_jobs import CallTwice

import ipy_inductor
from ipy_inductor.bridge.carry import Uncarried
from ipy_inductor.bridge.isolation.replayer import Conditions, of_calls

HELPERS = """
import threading, torch
LOCK, SCALE = threading.Lock(), 2
def scaled(x):
    return x * SCALE
"""
CELL = """
import torch, helpers_of_the_call as helpers
from random import uniform
helpers.SCALE = 5
torch.nn.Softsign.forward = lambda self, x: x + 100

@torch.compile(backend="eager")
def inner(x):
    return helpers.scaled(x) + uniform(0, 0)

class Net(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.patched, self.count = torch.compile(torch.nn.Softsign(), backend="eager"), torch.zeros(1 << 20)
    def forward(self, x, *, shift):
        self.count += 1
        return self.patched(inner(x)) + self.count[0] + shift

net = Net()
torch.compile(net, backend="eager", fullgraph=True)(torch.ones(1, requires_grad=True) * 1, shift=0.5)
"""


def kept(source, namespace):
    with ipy_inductor.capture() as report:
        cases.execute(source, namespace)
    return report


def test_each_load_is_a_new_copy_of_the_same_program(tmp_path, monkeypatch):
    (tmp_path / "helpers_of_the_call.py").write_text(HELPERS)
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(torch.nn.Softsign, "forward", torch.nn.Softsign.forward)
    importlib.invalidate_caches()
    namespace = {"__name__": "__main__"}
    replayer = of_calls(kept(CELL, namespace)._kept.calls, Conditions())
    assert replayer.run(CallTwice(replayer.subject)) == [107.5, 107.5]
    assert namespace["net"].count[0] == 1


@pytest.mark.parametrize("wrapped", ["model", "lambda net, x: net(x)"])
def test_a_deleted_model_is_freed_and_a_temporary_is_kept(wrapped):
    arguments = "torch.ones(2)" if wrapped == "model" else "model, torch.ones(2)"
    source = (
        f"import torch\nmodel = torch.nn.Linear(2, 2)\ntorch.compile({wrapped}, backend='eager')({arguments})"
    )
    namespace = {"__name__": "__main__"}
    report = kept(source, namespace)
    weight = weakref.ref(namespace.pop("model").weight)
    gc.collect()
    assert weight() is None
    with pytest.raises(Uncarried, match="deleted"):
        report._kept.calls[0].parts()

    report = kept("import torch\ntorch.compile(torch.nn.Tanh(), backend='eager')(torch.ones(2))", None)
    gc.collect()
    target = weakref.ref(report._kept.calls[0].parts()[0])
    assert isinstance(target(), torch.nn.Tanh)
    kept(source, None)
    gc.collect()
    assert target() is None
