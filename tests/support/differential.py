"""Run a program with plain torch and with a worker, and compare all that comes of it."""

import difflib
import itertools
import re
from unittest import mock

import torch
from torch._dynamo.utils import counters
from torch._functorch import aot_autograd
from torch._functorch import config as functorch_config
from torch._inductor import config, metrics
from torch._inductor.graph import GraphLowering

import ipy_inductor

# Of constants and of functions, in comments and messages.
_ADDRESS = re.compile(r" [0-9a-f]{8,}$| at 0x[0-9a-f]+", re.MULTILINE)


def observe(program):
    """Its result, the generated code, the RNG state and the tallies, from the same start."""
    code = []
    torch._dynamo.reset()
    torch.manual_seed(0)
    counters.clear()
    metrics.reset()
    with (
        config.patch(fx_graph_cache=False),
        functorch_config.patch(enable_autograd_cache=False),
        mock.patch.object(aot_autograd, "AOT_COUNTER", itertools.count()),
        mock.patch.object(GraphLowering, "save_output_code", code.append),
    ):
        result = program()
    code = [_ADDRESS.sub("", text) for text in code]
    counted = {name: count for name, count in counters["inductor"].items() if "pattern_matcher" in name}
    return result, code, torch.get_rng_state(), (metrics.generated_kernel_count, counted)


def assert_same_program(program, **options):
    with ipy_inductor.capture(isolation="require", **options) as report:
        ours = observe(program)
    theirs = observe(program)
    record = report.to_dict()
    assert [notice for notice in record["notices"] if "without a trial" not in notice] == []
    assert len(record["graphs"]) >= len(theirs[1]) > 0
    assert list(difflib.unified_diff(*("".join(run[1]).splitlines() for run in (theirs, ours)), n=0)) == []
    torch.testing.assert_close(ours[0], theirs[0], rtol=0, atol=0, equal_nan=True)
    assert torch.equal(ours[2], theirs[2])
    assert ours[3] == theirs[3]
    return record
