"""%inductor_profile. Nothing here asserts on a time, only on which of two far apart is larger."""

import pytest
import torch
from support import cases, notebooks
from support.kernel import Kernel

import ipy_inductor
from ipy_inductor.bridge.profiling.page_faults import KEEPING_FREED_MEMORY
from ipy_inductor.bridge.profiling.stopwatch import Tally
from ipy_inductor.bridge.profiling.timing import Round
from ipy_inductor.remedy.profile import measure
from ipy_inductor.remedy.profile.result import disturbances


def test_the_line_that_takes_the_time_is_on_top_in_a_real_kernel(kernel):
    case = cases.load("one_line_takes_the_time")
    ran = kernel.run(f"%%inductor_compile\n{case.source}").check()
    shown = kernel.run("%inductor_profile").check().shown[-1]
    report = kernel.report()
    top, *others = report["profile"]["kernels"]
    assert (top["locations"][0]["file"], [top["locations"][0]["line"] - 1]) == (
        f"In[{ran.count}]",
        case.marked,
    )
    assert "sort" in top["name"] and top["name"] in shown and "eager" in shown
    (graph,) = report["graphs"]
    code = {artifact["name"]: artifact["text"].split("\n") for artifact in graph["artifacts"]}
    assert top["name"] in code["wrapper"][top["artifact_line"] - 1]
    assert others and all(one["graph"] == graph["id"] and one["artifact"] in code for one in others)


@pytest.mark.slow
def test_library_calls_a_backward_and_eager_parts_are_timed_and_nothing_changes(report_of):
    case = cases.parse("""\
import torch
layer, calls = torch.nn.Linear(64, 64), []

@torch.compiler.disable
def outside(x):
    calls.append(1)
    return x.cumsum(0)

def f(x):
    return outside(layer(x))  # <- culprit

torch.compile(f)(torch.randn(64, 64)).sum().backward()
""")
    names = {}
    with ipy_inductor.capture() as report:
        cases.execute(case.source, names)
    gradient, state = names["layer"].weight.grad.clone(), torch.get_rng_state()
    report.profile()
    timed = report.to_dict()["profile"]
    kernels = {(one["name"], one["part"]): one for one in timed["kernels"]}
    assert timed["backward"] and ("aten.cumsum", "eager") in kernels
    for key in (("extern_kernels.addmm", "forward"), ("extern_kernels.mm", "backward")):
        assert [kernels[key]["locations"][0]["line"]] == case.marked
    assert names["calls"] == [1] and torch.equal(names["layer"].weight.grad, gradient)
    assert torch.equal(torch.get_rng_state(), state)


@pytest.mark.slow
def test_a_real_slowdown_is_one_finding_however_often_it_is_measured(report_of):
    source = """\
import time, torch

@torch.library.custom_op("profiled::wait", mutates_args=())
def wait(x: torch.Tensor) -> torch.Tensor:
    time.sleep(0.05)
    return x.clone()

wait.register_fake(torch.empty_like)
torch.compile(lambda x: wait(x) if torch.compiler.is_compiling() else x + 0)(torch.ones(4))
"""
    report = report_of(source)
    report.profile()
    report.profile()
    (finding,) = report.findings
    assert finding["kind"] == "slower_than_eager" and "profiled.wait" in finding["hints"][0]
    assert "%inductor_tune" in finding["hints"][1]
    assert repr(report).startswith("!") and report.to_dict()["profile"]["break_even_calls"] is None


def profile_of(kernel, *cells):
    for cell in cells:
        kernel.run(cell).check()
    kernel.run("%inductor_profile --budget 400").check()
    report = kernel.report()
    assert report["profile"], report["notices"]
    return report["profile"]


def without_inductor(name):
    """What is timed does not hang on the backend."""
    setup, cell = notebooks.speed_case(name)
    return setup.replace("torch.compile(", "quickly(").replace("import torch\n", _QUICKLY, 1), cell


_QUICKLY = "import functools, torch\nquickly = functools.partial(torch.compile, backend='aot_eager')\n"


def test_a_loop_is_timed_by_its_step_and_the_call_is_not_the_optimizers(kernel):
    timed = profile_of(kernel, *without_inductor("loop_ends_with_the_optimizer"))
    cell = timed["cell"]
    functions = [(one["name"], one["calls"], one["shapes"], one["backward"]) for one in cell["functions"]]
    assert functions == [("Gated", 1, "f32[2048, 16]", True), ("update", 1, "", False)]
    assert (cell["loop"], timed["function"], timed["backward"]) == (True, "Gated", True)
    assert min(timed["eager_peak_bytes"], timed["compiled_peak_bytes"]) > 2048 * 1024 * 4


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "has_backward"), [("model_is_a_global", True), ("step_with_its_own_backward", False)]
)
def test_a_cell_with_no_loop_is_repeated_with_its_backward_on_both_sides(kernel, name, has_backward):
    timed = profile_of(kernel, *without_inductor(name))
    assert (timed["cell"]["loop"], timed["backward"]) == (False, has_backward)
    assert (
        min(timed["eager_peak_bytes"], timed["compiled_peak_bytes"]) >= 512 * 512 * 4
    )  # a weight's gradient


@pytest.mark.slow
def test_under_autocast_eager_casts_its_weights_at_each_step_and_layers_are_named(kernel):
    timed = profile_of(kernel, *notebooks.speed_case("autocast_inference"))
    assert timed["eager_peak_bytes"] >= 4 * 1024 * 1024 * 2
    (product,) = (one for one in timed["kernels"] if one["calls"] == 4)
    assert product["locations"][0]["module"] == "*" and product["locations"][0]["source"] == "call(x)"


@pytest.mark.parametrize("frames", [4, pytest.param(500, marks=pytest.mark.slow)])
def test_a_step_of_nested_loops_is_a_whole_turn_of_the_outer_one(kernel, frames):
    cell = f"""%%inductor_compile
import torch
class Smoother:
    def __init__(self):
        self.weights = torch.ones(4)
    @torch.compile(backend="eager")
    def smooth(self, x):
        return x * self.weights
@torch.compile(backend="eager")
def prepare(x):
    return x + 1
smoother = Smoother()
for frame in range({frames}):
    x = prepare(torch.ones(2, 4))
    for _ in range(3):
        x = smoother.smooth(x)
"""
    functions = profile_of(kernel, cell)["cell"]["functions"]
    found = {(one["name"], one["calls"], one["shapes"]) for one in functions}
    assert found == {("prepare", 1, "f32[2, 4]"), ("smooth", 3, "f32[2, 4]")}


@pytest.mark.slow
def test_the_peak_is_that_of_the_largest_input(kernel):
    cell = """%%inductor_compile
import torch
fast = torch.compile(lambda x: x.sin().sum(0), dynamic=True, backend="eager")
inputs = [torch.ones(rows, 256) for rows in (8, 12, 16, 6000, 10, 20)]
sums = [fast(one) for one in inputs]
"""
    timed = profile_of(kernel, cell)
    assert min(timed["eager_peak_bytes"], timed["compiled_peak_bytes"]) >= 6000 * 256 * 4


@pytest.mark.slow
@pytest.mark.parametrize(("size", "is_told"), [(1 << 24, True), (1 << 10, False)])
def test_time_that_goes_to_page_faults_is_told(kernel, size, is_told):
    setup = f"import torch\nx = torch.ones({size})"
    timed = profile_of(
        kernel, setup, "%%inductor_compile\ntorch.compile(lambda x: x + 1, backend='eager')(x);"
    )
    assert any("operating system" in one for one in timed["caveats"]) == is_told
    assert any("a speed-up of" in one and "MALLOC_MMAP_MAX_=0" in one for one in timed["caveats"]) == is_told


@pytest.mark.slow
@pytest.mark.parametrize(("temporaries", "is_told"), [(True, True), (False, False)])
def test_a_worker_that_is_spared_page_faults_tells_what_they_would_change(temporaries, is_told):
    work = "sum([x + 1, x + 2, x + 3]).sum()" if temporaries else "x.sum()"
    cell = f"%%inductor_compile\ntorch.compile(lambda x: {work})(x);"
    # So that other work cannot sway it: any difference is told, and no thread waits for another in the system.
    steady = "from ipy_inductor.remedy.profile import result\nresult._SWAYED = 1e-9\ntorch.set_num_threads(1)"
    with Kernel(env=KEEPING_FREED_MEMORY) as kernel:
        setup = f"%load_ext ipy_inductor\nimport torch\nx = torch.ones(1 << 20)\n{steady}"
        timed = profile_of(kernel, setup, cell)
    assert (
        any("may need fresh pages" in one and "a speed-up of" in one for one in timed["caveats"]) == is_told
    )


@pytest.mark.parametrize(("speedup", "is_told"), [(1.5, True), (1.7, False), (2.4, False), (2.6, True)])
def test_page_faults_are_told_only_if_they_would_change_a_speedup_by_a_quarter(speedup, is_told):
    def rounds(eager_seconds, freed):
        return [Round(Tally(steps=1, seconds=eager_seconds), Tally(steps=1, seconds=1.0), False, freed)] * 7

    measured = measure.Measured(rounds=rounds(2.0, None), steered_rounds=rounds(speedup, "returned"))
    assert any("may need fresh pages" in one for one in disturbances(measured)) == is_told


@pytest.mark.slow
def test_a_product_belongs_to_its_layer_and_not_to_what_made_its_input(kernel):
    cell = """%%inductor_compile
import torch
model = torch.nn.Sequential(torch.nn.Linear(8, 64), torch.nn.GELU(), torch.nn.Linear(64, 16))
with torch.no_grad(), torch.autocast("cpu", torch.bfloat16):
    torch.compile(model)(torch.ones(2, 32, 8))
"""
    products = (
        one
        for one in profile_of(kernel, cell)["kernels"]
        if one["name"].endswith("mm") and "extern" in one["name"]
    )
    assert {one["locations"][0]["module"] for one in products} == {"0", "2"}


@pytest.mark.slow
def test_layers_of_other_shapes_have_rows_of_their_own(kernel):
    layers = "torch.nn.Linear(8, 64), torch.nn.Linear(64, 64), torch.nn.Linear(64, 64)"
    cell = (
        f"%%inductor_compile\nimport torch\ntorch.compile(torch.nn.Sequential({layers}))(torch.ones(32, 8));"
    )
    rows = {(one["locations"][0]["module"], one["calls"]) for one in profile_of(kernel, cell)["kernels"]}
    assert rows == {("0", 1), ("*", 2)}


@pytest.mark.slow
def test_a_long_loop_is_timed_while_it_runs_and_a_fall_back_to_eager_is_told(kernel):
    cell = """%%inductor_compile
import torch
@torch.compile(backend="eager")
def scaled(x, label):
    return x * len(label)
for number in range(5000):
    scaled(torch.ones(4), str(number))
"""
    timed = profile_of(kernel, cell)
    assert timed["cell"]["loop"] and "`scaled` has fallen back to eager" in timed["caveats"][0]


@pytest.mark.slow
def test_a_cell_that_cannot_be_repeated_gives_way_to_its_call(kernel):
    setup = "import torch\nbatches = [torch.ones(4)] * 2\nfast = torch.compile(lambda x: x.sin(), backend='eager')"
    timed = profile_of(kernel, setup, "%%inductor_compile\nfast(batches.pop())")
    assert (
        timed["cell"] is None
        and "not the cell" in timed["caveats"][0]
        and "IndexError" in timed["caveats"][0]
    )


@pytest.mark.slow
def test_a_package_is_timed_against_the_model_that_gives_its_results(kernel, tmp_path):
    setup = f"""%%inductor_compile
import torch
other, model, x = torch.nn.Linear(8, 8), torch.nn.Linear(8, 8), torch.randn(4, 8)
path = {str(tmp_path / "model.pt2")!r}
torch._inductor.aoti_compile_and_package(torch.export.export(model, (x,)), package_path=path)
package = torch._inductor.aoti_load_package(path)
"""
    timed = profile_of(kernel, setup, "%%inductor_compile\npackage(x);")
    assert [one["name"] for one in timed["cell"]["functions"]] == ["AOTICompiledModel"]
    kernel.run("del model\n%inductor_profile").check()
    assert "no model" in kernel.report()["not_profiled"]


def test_a_call_that_cannot_be_timed_says_why(report_of):
    source = (
        "import torch\nitems = [1]\ntorch.compile(lambda x: x + items.pop(), backend='eager')(torch.ones(1))"
    )
    report = report_of(source)
    report.profile()
    assert report.to_dict()["notices"][-1].startswith("Not profiled: in a worker the call failed (")
    report.profile(budget=1e-9)
    notices = [notice for notice in report.to_dict()["notices"] if "profiled" in notice]
    assert (len(notices), "--budget" in notices[0], report.to_dict()["profile"]) == (1, True, None)


def test_a_report_with_no_call_is_refused(kernel):
    with ipy_inductor.capture() as report:
        pass
    with pytest.raises(ValueError, match="no call"):
        report.profile()
    kernel.run("%%inductor_compile\npass").check()
    assert "no call" in kernel.run("%inductor_profile").stream("stderr")


@pytest.mark.parametrize(
    ("ratios", "verdict"),
    [
        ([2.0] * 28 + [0.5, 9.0], "faster"),  # two rounds were disturbed
        ([0.5] * 7, "slower"),
        ([0.9, 1.5] * 15, "unclear"),
        ([1.03] * 30, "unclear"),
        ([2.0] * 6 + [0.9], "unclear"),
        ([3.0] * 3, "unclear"),
    ],
)
def test_only_a_difference_beyond_the_noise_is_claimed(ratios, verdict):
    assert measure.verdict(*measure.median_range(ratios), len(ratios)) == verdict
