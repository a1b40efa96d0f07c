"""A fault of ours, or an internal that torch has moved, costs one feature and never the compile."""

import dataclasses
import pkgutil

import pytest
import torch
from support import cases

import ipy_inductor
from ipy_inductor.bridge import hooks, patch_points
from ipy_inductor.bridge.hooks import features
from ipy_inductor.bridge.patching import Patch
from ipy_inductor.options import Options
from ipy_inductor.report.notices import STRICT, OwnFaultError
from ipy_inductor.session.capture import Capture
from ipy_inductor.session.journal import Journal

X = torch.ones(8)


def compile_and_compare():
    with ipy_inductor.capture(fresh=True) as report:
        torch.testing.assert_close(torch.compile(lambda x: x.sin())(X), X.sin())
    return report.to_dict()


def break_function(monkeypatch, target):
    def planted(*args, **kwargs):
        raise ZeroDivisionError("planted")

    owner, _, name = target.rpartition(".")
    monkeypatch.setattr(pkgutil.resolve_name(owner), name, planted)


def test_this_torch_has_every_patch_point():
    assert features.missing() == []


@pytest.mark.parametrize("position", range(len(hooks.PATCHES.patches)))
def test_an_internal_that_has_moved_costs_one_feature(position, monkeypatch):
    features.missing()
    patches = list(hooks.PATCHES.patches)
    moved = dataclasses.replace(patches[position].point, name=f"{patches[position].point.name}_moved")
    patches[position] = Patch(moved, patches[position].hook)
    monkeypatch.setattr(hooks.PATCHES, "patches", patches)
    monkeypatch.setattr(patch_points, "MOVED", moved, raising=False)
    assert f"{moved.feature} is off: this torch has no {moved}." in compile_and_compare()["notices"]
    assert features.missing() == [f"{moved.feature} is off (no {moved})"]


def test_a_probe_sees_a_parameter_that_is_gone():
    assert not dataclasses.replace(patch_points.COMPILE_FX, parameters=("renamed",)).probe()


@pytest.mark.parametrize(
    "target",
    [
        "ipy_inductor.bridge.recording.trace.as_text",
        "ipy_inductor.bridge.recording.graph.GraphList.add",
        "ipy_inductor.bridge.hooks.dynamo.call_site",
        "ipy_inductor.bridge.carry.state.State.take",
        "ipy_inductor.bridge.carry.shapes.add_guards",
        "ipy_inductor.bridge.carry.counters.add",
        "ipy_inductor.diagnose.generated.origins_by_line",
    ],
)
def test_a_fault_of_ours_keeps_its_traceback_and_never_breaks_the_compile(target, monkeypatch):
    monkeypatch.delenv(STRICT)
    break_function(monkeypatch, target)
    record = compile_and_compare()
    fault = record["own_faults"][0]
    assert "in planted\n" in fault["traceback"]
    assert f"{fault['feature']} failed: ZeroDivisionError: planted" in record["notices"]
    _, error = cases.captured(cases.load("pass_noisy_then_raises").source)
    assert "the pass gave up" in str(error)


def test_a_journal_that_cannot_be_closed_costs_only_a_notice(monkeypatch):
    monkeypatch.delenv(STRICT)
    break_function(monkeypatch, "ipy_inductor.session.journal.Journal.close")
    capture = Capture(Options(), journal=Journal.__new__(Journal))
    capture.finish(None)
    assert [fault["feature"] for fault in capture.report.to_dict()["own_faults"]] == ["Closing the journal"]


def test_strict_mode_raises_even_if_torch_suppresses_it(monkeypatch):
    break_function(monkeypatch, "ipy_inductor.bridge.carry.counters.add")
    with torch._dynamo.config.patch(suppress_errors=True), pytest.raises(OwnFaultError, match="planted"):
        compile_and_compare()
