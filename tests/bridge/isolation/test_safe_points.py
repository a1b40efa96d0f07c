"""A stop that is asked for in the middle of an operation comes after it."""

import sys
import traceback

import pytest
import torch

from ipy_inductor.bridge.isolation import safe_points


class Stop(BaseException):
    pass


def ask_to_stop():
    return safe_points.raise_at_next(Stop, sys._getframe())


def test_dynamo_stops_before_its_next_instruction():
    @torch.compiler.allow_in_graph
    def operation(x):
        assert ask_to_stop()
        return x + 1

    with pytest.raises(Stop) as stopped:
        torch.compile(lambda x: operation(x).sin(), backend="eager")(torch.ones(2))
    names = [frame.name for frame in traceback.extract_tb(stopped.tb)]
    assert names[-2] == "step" and "operation" not in names
    assert sys.getprofile() is None


def test_export_stops_in_the_models_own_code():
    class Model(torch.nn.Module):
        def forward(self, x):
            assert ask_to_stop()
            return x.sin()

    with pytest.raises(Stop) as stopped:
        torch.export.export(Model(), (torch.ones(2),))
    assert traceback.extract_tb(stopped.tb)[-2].line == "return x.sin()"


def test_outside_tracing_there_is_no_point_to_wait_for():
    assert not ask_to_stop()
    assert sys.getprofile() is None
