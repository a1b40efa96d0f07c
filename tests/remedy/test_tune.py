"""%inductor_tune. Memory is the goal that does not hang on the clock, so most of these use it."""

import dataclasses
import json
import math

import pytest
from support import notebooks

import ipy_inductor
from ipy_inductor.remedy.profile.measure import Measured
from ipy_inductor.remedy.tune.choices import NO_GRADIENTS
from ipy_inductor.remedy.tune.result import Standings
from ipy_inductor.remedy.tune.versions import Figures, Version, fastest_stretch

SETUP = """\
import torch
def block():
    return torch.nn.Sequential(torch.nn.Linear(256, 256), torch.nn.Tanh())
model, x = torch.nn.Sequential(*[block() for _ in range(6)]).eval(), torch.randn(512, 256)
"""


def tuned(kernel, flags, *cells):
    for cell in cells:
        kernel.run(cell).check()
    shown = kernel.run(f"%inductor_tune {flags} --budget 900", timeout=1000).check().shown[-1]
    return kernel.report()["tuning"], shown


def test_an_offer_is_measured_proven_and_works_where_it_is_applied(kernel, tmp_path):
    cell = "%%inductor_compile\nfast = torch.compile(model, backend='aot_eager')\nfast(x).sum()"
    tuning, shown = tuned(kernel, "--for memory", SETUP, cell)
    _, yours, offered = tuning["rows"]
    assert [row["role"] for row in tuning["rows"]] == ["eager", "yours", "offered"]
    assert offered["peak_bytes"] < yours["peak_bytes"] / 2 and offered["error"] < 1e-5
    (workaround,) = tuning["workarounds"]
    assert workaround["replayed"] == "cell" and "no backward" in workaround["differs"][0]
    assert "Record no gradients" in shown and "Your version" in shown
    kernel.run(f"%inductor_report --save {tmp_path / 'tuned.json'}").check()
    assert ipy_inductor.Report.load(tmp_path / "tuned.json").to_dict()["tuning"] == json.loads(
        json.dumps(tuning)
    )
    assert kernel.evaluate("fast(x).requires_grad")
    (value,) = notebooks.apply(kernel, workaround).values
    assert value.startswith("tensor(") and "grad_fn" not in value


@pytest.mark.slow
@pytest.mark.timeout(1200)
def test_each_way_to_compile_equal_layers_once_is_measured(kernel):
    cell = "%%inductor_compile\nfast = torch.compile(model)\nwith torch.no_grad():\n    result = fast(x)"
    own_layers = """
class Block(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.inner = block()
    def forward(self, x):
        return self.inner(x)
model = torch.nn.Sequential(*[Block() for _ in range(6)]).eval()
"""
    tuning, _ = tuned(kernel, "--for compile-time", SETUP + own_layers, cell)
    by_layers, nested = tuning["rows"][2:]
    assert "regional compilation" in by_layers["title"] and "nested_compile_region" in nested["title"]
    for row in (by_layers, nested):
        assert row["compile_seconds"] and row["outcome"] in ("", "no clear gain", "worse"), row["outcome"]


@pytest.mark.slow
@pytest.mark.timeout(1200)
def test_torchs_own_layers_are_compiled_once_too(kernel):
    setup = """
import torch
layer = torch.nn.TransformerEncoderLayer(64, 4, 128, dropout=0.0, batch_first=True)
model, x = torch.nn.TransformerEncoder(layer, 12), torch.randn(2, 16, 64)
keys = list(model.state_dict())
"""
    cell = (
        "%%inductor_compile\nfast = torch.compile(model)\nresult = fast(x)\nresult.square().mean().backward()"
    )
    workaround = tuned(kernel, "--for compile-time", setup, cell)[0]["workarounds"][0]
    assert "layer_2.forward = torch.compile(layer_2.forward)" in "".join(workaround["cells"])
    kernel.run("whole = result").check()
    for _ in range(2):
        notebooks.apply(kernel, workaround)
    assert kernel.evaluate("torch.allclose(result, whole, atol=1e-4) and list(model.state_dict()) == keys")


@pytest.mark.slow
@pytest.mark.timeout(1200)
def test_less_precision_is_tried_only_when_asked_for_and_has_its_error(kernel):
    cell = (
        "%%inductor_compile\nwith torch.no_grad():\n    result = torch.compile(model, backend='aot_eager')(x)"
    )
    tuning, _ = tuned(kernel, "--for memory", SETUP, cell)
    assert len(tuning["rows"]) == 2 and "No setting applies" in tuning["notes"][-1]
    tuning, _ = tuned(kernel, "--for memory --lossy")
    assert "bfloat16" in tuning["rows"][2]["title"] and 1e-4 < tuning["rows"][2]["error"] < 0.1


@pytest.mark.slow
@pytest.mark.timeout(1200)
def test_a_training_loop_saves_less_for_its_backward(kernel):
    setup = (
        f"{SETUP}model = torch.nn.Sequential(model, torch.nn.Flatten(0)).train()\nfast = torch.compile(model)"
    )
    cell = "%%inductor_compile\nfor _ in range(4):\n    fast(x).mean().backward()"
    tuning, _ = tuned(kernel, "--for memory", setup, cell)
    assert all("activation_memory_budget" in row["title"] and row["peak_bytes"] for row in tuning["rows"][2:])
    assert len(tuning["rows"]) == 4


@pytest.mark.slow
def test_without_a_cell_the_call_is_tuned(report_of):
    report = report_of(f"{SETUP}result = torch.compile(model, backend='aot_eager')(x)\n")
    report.tune("memory", budget=600)
    (workaround,) = report.to_dict()["tuning"]["workarounds"]
    assert (workaround["replayed"], workaround["cells"]) == ("call", [])
    assert workaround["edits"][0]["text"].startswith("with torch.no_grad():\n    result = ")


def test_bad_input_is_refused_and_a_short_budget_is_told(report_of):
    report = report_of("import torch\ntorch.compile(torch.sin, backend='eager')(torch.ones(1))")
    for keywords, word in (
        ({"goal": "size"}, "compile-time"),
        ({"lossy": 60}, "lossy"),
        ({"budget": 0}, "budget"),
    ):
        with pytest.raises(ValueError, match=word):
            report.tune(**keywords)
    report.tune(budget=1e-9)
    tuning = report.to_dict()["tuning"]
    assert (
        tuning["rows"] == []
        and "--budget" in tuning["headline"]
        and tuning["headline"] in " ".join(repr(report).split())
    )
    failed = report_of("import torch\ntorch.compile(lambda x: print(x), fullgraph=True)(torch.ones(1))")
    with pytest.raises(ValueError, match="inductor_fix"):
        failed.tune()


@pytest.mark.parametrize(
    ("goal", "other", "beats"),
    [
        ("speed", Figures(0.5, 0.4, 0.6, 10, 1 << 20), True),
        ("speed", Figures(0.5, 0.4, 0.95, 10, 1 << 20), False),  # the ranges meet
        ("compile-time", Figures(2, 2, 2, 3, 1 << 20), True),
        ("compile-time", Figures(1, 1, 1, 9, 1 << 20), False),
        ("memory", Figures(1, 1, 1, 10, 1 << 19), True),
        ("memory", Figures(1, 1, 1, 10, (1 << 20) - 512), False),
    ],
)
def test_no_gain_within_the_noise_is_claimed(goal, other, beats):
    assert other.beats(Figures(1.0, 0.9, 1.1, 10, 1 << 20), goal) == beats


@pytest.mark.parametrize(
    ("times", "improves"), [((8.5, 8, 10), True), ((9.5, 9, 10), False), ((8.5, 8, 12), False)]
)
def test_a_likely_gain_over_another_offer_needs_a_clear_one_over_yours(times, improves):
    yours, rival, version = (
        Version(figures=Figures(*one, 1, 1)) for one in ((12, 11, 13), (10, 9, 10), times)
    )
    assert Standings("speed", yours=yours).improves_on(version, rival) == improves


def test_a_version_is_judged_by_its_undisturbed_rounds():
    assert fastest_stretch([1.7] * 40 + [0.5] + [1.7] * 40 + [1.0] * 15 + [1.7]) == [1.0] * 15
    assert fastest_stretch([2.0, 1.0]) == [2.0, 1.0] and fastest_stretch([]) == []


@pytest.mark.parametrize(
    ("call", "kinds"),
    [
        ("fast(x)", ["needless_gradients"]),
        pytest.param("fast(x).sum().backward()", [], marks=pytest.mark.slow),
        pytest.param("model.train(); fast(x)", [], marks=pytest.mark.slow),
        pytest.param("with torch.no_grad(): fast(x)", [], marks=pytest.mark.slow),
    ],
)
def test_gradients_that_nobody_uses_are_a_finding(report_of, call, kinds):
    setup = (
        "import torch\nmodel, x = torch.nn.Linear(4, 4).eval(), torch.ones(2, 4)\nfast = torch.compile(model)"
    )
    assert [finding["kind"] for finding in report_of(f"{setup}\n{call}\n").findings] == kinds


@pytest.mark.slow
def test_a_slow_compile_of_equal_layers_is_a_finding(report_of, monkeypatch):
    monkeypatch.setattr("ipy_inductor.bridge.recording.waste._SLOW_SECONDS", 0)
    source = """\
import torch
layers = [torch.nn.Sequential(*[torch.nn.Linear(4, 4) for _ in range(12)]) for _ in range(6)]
model = torch.nn.Sequential(*layers)
with torch.no_grad():
    torch.compile(model)(torch.ones(2, 4))
"""
    (finding,) = report_of(source).findings
    assert finding["kind"] == "slow_compile" and "6 equal `Sequential` layers" in finding["headline"]
    assert finding["locations"][0]["line"] == 5 and "%inductor_tune" in finding["hints"][0]


@pytest.mark.parametrize(
    ("paces", "timings_of_yours", "is_busy"),
    [
        ([2, 1], 2, False),  # it starts again
        pytest.param([1, 2], 1, True, marks=pytest.mark.slow),
    ],
)
def test_versions_are_compared_only_at_one_pace_of_the_machine(
    report_of, monkeypatch, paces, timings_of_yours, is_busy
):
    """The timings are real. The first gets the first pace, and all later ones the second."""
    take, jobs = Measured.take, []

    def at_pace(measured, replayer, job, *others):
        take(measured, replayer, dataclasses.replace(job, usual_pace=math.inf, enough_seconds=0), *others)
        for one in measured.rounds:
            assert one.pace > 0
            one.pace, one.is_busy = paces[bool(jobs)], False
        jobs.append(job)

    report = report_of(f"{SETUP}result = torch.compile(model, backend='eager')(x[:2])\n")
    monkeypatch.setattr(Measured, "take", at_pace)
    monkeypatch.setattr("ipy_inductor.remedy.tune.choices.for_goal", lambda *_, **__: [NO_GRADIENTS])
    report.tune("speed", budget=900)
    tuning = report.to_dict()["tuning"]
    assert sum(job.with_eager for job in jobs) == timings_of_yours and jobs[-1].usual_pace == 1
    assert len(tuning["rows"]) == 3 and ("busy machine" in tuning["headline"]) == is_busy
