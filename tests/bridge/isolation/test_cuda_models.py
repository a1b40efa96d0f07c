"""Whole models, caches, Triton and the remedies, on a GPU."""

import psutil
import pytest
import torch
from support import cases
from support.differential import assert_same_program
from support.kernel import Kernel
from support.processes import eventually

import ipy_inductor

pytestmark = pytest.mark.cuda

OWN_KERNEL = """
import torch, triton, triton.language as tl
@triton.autotune([triton.Config({"BLOCK": 64}), triton.Config({"BLOCK": 128})], key=[])
@triton.jit
def double(source, target, BLOCK: tl.constexpr):
    index = tl.arange(0, BLOCK)
    tl.store(target + index, tl.load(source + index, index < 64) * 2, index < 64)
def f(x):
    out = torch.empty_like(x)
    double[(1,)](x, out)
    return out + 1
result = torch.compile(f, fullgraph=True)(torch.randn(64, device="cuda"))
"""

BAD_PTX = cases.parse("""
import torch
from unittest import mock
from torch._inductor import lowering
from torch._inductor.virtualized import ops
bad = lowering.make_pointwise(lambda v: ops.inline_asm_elementwise(v, asm="nonsense.f32 $0, $1;", constraints="=f,f"))
def f(x):
    y = (x + 1).tan()  # <- culprit
    return y * 2
with mock.patch.dict(lowering.lowerings, {torch.ops.aten.tan.default: bad}):
    torch.compile(f)(torch.randn(64, device="cuda"))
""")


def on_gpu(name):
    case = cases.load(name)
    return cases.Case(
        case.source.replace("import torch\n", "import torch; torch.set_default_device('cuda')\n", 1),
        case.marked,
    )


@pytest.mark.parametrize("dynamic", [False, True])
def test_training_under_autocast(dynamic):
    def program():
        layer = torch.nn.TransformerEncoderLayer(64, 4, 128, batch_first=True).cuda()
        with torch.autocast("cuda", torch.bfloat16):
            output = torch.compile(layer, dynamic=dynamic)(torch.randn(3, 16, 64, device="cuda"))
        output.sin().mean().backward()
        return output, torch.cuda.get_rng_state()

    assert [graph["trial"] for graph in assert_same_program(program)["graphs"]] == ["passed", "passed"]


def test_a_kernel_from_a_cell():
    record = assert_same_program(lambda: cases.execute(OWN_KERNEL)["result"])
    assert record["graphs"][0]["trial"] == "passed"


def test_triton_code_has_its_ir_also_from_the_cache():
    for cached in (False, True):
        torch._dynamo.reset()
        record, error = cases.captured(
            "import torch\ntorch.compile(lambda x: x.cos() * 41)(torch.ones(8).cuda())"
        )
        (graph,) = record["graphs"]
        assert (error, record["notices"], graph["cached"], graph["trial"]) == (None, [], cached, "passed")
        assert {"triton", "mlir", "ptx"} <= {artifact["language"] for artifact in graph["artifacts"]}


def test_an_error_of_the_assembler():
    failure = cases.captured(BAD_PTX.source, fresh=True)[0]["failures"][0]
    assert (failure["stage"], failure["locations"][0]["line"]) == ("build", BAD_PTX.marked[0])
    assert "nonsense" in failure["headline"]


def test_check_compares_gradients():
    model, x = torch.nn.Sequential(torch.nn.Linear(32, 32), torch.nn.GELU()).cuda(), torch.randn(8, 32).cuda()
    with ipy_inductor.capture(check=True) as report:
        torch.compile(model)(x).sum().backward()
    assert report.to_dict()["graphs"][0]["check"].startswith("Matches eager in 1 output, 2 gradients")


@pytest.mark.parametrize("name", cases.failing("lower_pool_after_mask", "wrong_any_no_dims"))
def test_the_remedies(name):
    case = on_gpu(name)
    with Kernel() as kernel:
        kernel.run("%load_ext ipy_inductor").check()
        assert not kernel.run("%%inductor_compile --check\n" + case.source).ok
        kernel.run("%inductor_fix\n%inductor_minimize").check()
        failure = kernel.report()["failures"][0]
        assert failure["locations"][0]["line"] == case.marked[0] + 1
        assert "cuda" in (failure["repro"] or ""), failure["repro_note"]
        assert failure["workarounds"], failure["fix_note"]
        kernel.run(failure["workarounds"][0]["code"]).check()
        kernel.run("%%inductor_compile --check\n" + case.source).check()


def test_warming_and_a_cpu_graph_leave_the_gpu_alone():
    def uses_gpu(process):
        return any("nvidia-uvm" in mapping.path for mapping in process.memory_maps())

    with Kernel() as kernel:
        kernel.run("%load_ext ipy_inductor").check()
        owner = psutil.Process(kernel.pid)
        kernel.run("%%inductor_compile\nimport torch\ntorch.compile(torch.sin)(torch.ones(8))").check()
        assert eventually(lambda: len(owner.children()[0].children()) == 1, 120)
        assert not any(map(uses_gpu, owner.children(recursive=True)))
        kernel.run("%%inductor_compile\ntorch.compile(torch.sin)(torch.ones(8).cuda())").check()
        assert any(map(uses_gpu, owner.children(recursive=True)))


@pytest.mark.whole_gpu
def test_a_model_that_fills_most_of_the_gpu_runs_and_says_what_was_left_out():
    size = int(torch.cuda.mem_get_info()[0] * 0.6) // 4
    table = torch.ones(size // 1024, 1024, device="cuda")
    with ipy_inductor.capture(check=True, fresh=True, max_trial_bytes=1 << 40) as report:
        result = torch.compile(lambda table: table[:4].sum())(table)
    (graph,) = report.to_dict()["graphs"]
    assert (result.item(), graph["isolated"], graph["trial"]) == (4096, True, "skipped")
    assert "MiB is free" in graph["trial_note"]
    assert "memory" in graph["check"]
    del table
    torch.cuda.empty_cache()
