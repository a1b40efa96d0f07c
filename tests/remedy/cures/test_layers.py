"""A fault that no rule knows is placed in a layer of the compiler, and cured by a switch that the layer read."""

import pytest
from support import notebooks

from ipy_inductor.bridge.carry.state import State
from ipy_inductor.bridge.replay.outcome import Flag
from ipy_inductor.bridge.replay.settings import DYNAMO, FUNCTORCH
from ipy_inductor.remedy.cures import layers
from ipy_inductor.remedy.cures.situation import Situation

PLANTED = """\
%%inductor_compile --fresh
from unittest import mock
import torch, {module}

def faulty(*args, **kwargs):
    raise ValueError("the planted step gave up")

def slope(angle):
    return (angle * 0.19).tan()

with mock.patch("{module}.{function}", faulty):
    torch.compile(slope)(torch.linspace(0, 1, 8, requires_grad=True))
"""
# Each is a step that torch takes only while a switch is on.
FAULTS = {
    "Dynamo": ("torch.fx._lazy_graph_module", "_LazyGraphModule.recompile", "use_lazy_graph_module = False"),
    "partitioner|AOTAutograd": ("torch._functorch.partitioners", "fx_graph_cse", "cse = False"),
}


def test_the_latest_read_comes_first_and_none_hides_the_error():
    read = [
        Flag(DYNAMO, "specialize_int", False),
        Flag(DYNAMO, "trace_numpy", True),
        Flag(FUNCTORCH, "cse", True),
        *(Flag(DYNAMO, key, False) for key in ("suppress_errors", "disable", "verbose")),
        Flag(DYNAMO, "guard_nn_modules", True),
    ]
    found = layers.candidates(read, (DYNAMO,), Situation(None, (), State.take()))
    assert [flag.key for flag in found] == ["trace_numpy", "specialize_int"]


@pytest.mark.slow
@pytest.mark.parametrize("layer", FAULTS)
def test_a_planted_fault_is_cured_by_a_switch_of_its_layer(layer, monkeypatch):
    monkeypatch.delenv("IPY_INDUCTOR_STRICT")  # our own copy of a graph meets the planted fault too
    module, function, cure = FAULTS[layer]
    with notebooks.fresh_kernel() as kernel:
        assert not kernel.run(PLANTED.format(module=module, function=function)).ok
        kernel.run("%inductor_fix --budget 500", timeout=600).check()
        failure = kernel.report()["failures"][0]
        assert failure["workarounds"], (failure["rule"], failure["fix_note"], failure["attempts"])
        first = failure["workarounds"][0]
        assert cure in first["code"] and any(name in first["cost"] for name in layer.split("|"))
        notebooks.apply(kernel, first)
