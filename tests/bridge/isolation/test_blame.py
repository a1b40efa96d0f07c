"""What goes wrong only in a worker is not the user's failure, and a doubt does not cost the kernel."""

import itertools
import os
from unittest import mock

import pytest
import torch
from support import cases
from support.marks import slow_except
from torch._inductor import config

import ipy_inductor
from ipy_inductor.bridge.carry import shapes
from ipy_inductor.bridge.shared_pool import pool


@cases.needs_bug("crash_second_derivative")
@pytest.mark.parametrize("carried", slow_except([True, False], True))
def test_the_fake_tensor_cache_is_carried_and_its_loss_would_not_be_blamed_on_torch(carried, monkeypatch):
    if not carried:
        monkeypatch.setattr(shapes, "decisive_cache_entries", lambda nodes: [])
        # A worker that has compiled this graph before has the entries.
        pool._release_workers()
    record, error = cases.captured(cases.load("crash_second_derivative").source, {}, fresh=True)
    (graph,), (failure,) = record["graphs"], record["failures"]
    assert isinstance(error, ipy_inductor.CompileCrash)
    assert (failure["stage"], failure["signal"], graph["isolated"]) == ("run", "SIGSEGV", carried)
    assert carried or "as it does not in the kernel" in graph["reason"]


@pytest.mark.parametrize("isolation", ["auto", "require"])
def test_torch_is_blamed_only_once_the_kernel_has_failed_too(isolation, kernel):
    case = cases.load(cases.sample("internal_bool_prod"))
    kernel.run(f"%%inductor_compile --isolation {isolation} --fresh\n{case.source}")
    record = kernel.report()
    (graph,), (failure,) = record["graphs"], record["failures"]
    assert (graph["isolated"], failure["process"]) == (True, "worker")
    assert any("runs in eager, so this is a bug in torch" in hint for hint in failure["hints"]) == (
        isolation == "auto"
    )


def test_a_pass_that_must_run_in_the_kernel_still_crashes_in_a_worker_first():
    numbers = itertools.count()
    with (
        pytest.raises(ipy_inductor.CompileCrash, match="SIGABRT"),
        ipy_inductor.capture(fresh=True),
        config.patch(post_grad_custom_post_pass=lambda graph: (next(numbers), os.abort())),
    ):
        torch.compile(lambda x: x.sin())(torch.ones(8))


def test_a_tripwire_is_gone_with_its_patch():
    lint, isolated = torch.fx.Graph.lint, []
    for patch in (mock.patch.object(torch.fx.Graph, "lint", lambda graph: lint(graph)), mock.patch.dict({})):
        with patch, ipy_inductor.capture(fresh=True) as report:
            torch.compile(lambda x: x.sin())(torch.ones(8))
        isolated += [graph["isolated"] for graph in report.to_dict()["graphs"]]
    assert isolated == [False, True]
