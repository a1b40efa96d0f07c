"""Triton for real, without a GPU: NVIDIA's compiler builds the kernels and Triton's interpreter runs them."""

import importlib.util
import os

import pytest
import torch
from support import cases
from support.kernel import Kernel
from support.marks import slow_except

pytestmark = [
    pytest.mark.skipif(importlib.util.find_spec("triton") is None, reason="needs triton"),
    pytest.mark.skipif(torch.cuda.is_available(), reason="the test backend must not meet a GPU"),
    pytest.mark.skipif(cases.TORCH != (2, 13), reason="the test backend is written for torch 2.13's Triton"),
]

SETUP = """
%load_ext ipy_inductor
import torch, triton, triton.language as tl
from torch._inductor import config, lowering
from torch._inductor.virtualized import ops
config.cpu_backend = "triton"
config.force_disable_caches = False
def wait_for_the_pool(graph):
    torch._inductor.async_compile.AsyncCompile.wait_pool_ready()
def use(mode):
    config.compile_threads = 2 if mode == "pooled" else 1
    config.post_grad_custom_pre_pass = wait_for_the_pool if mode == "pooled" else None
"""

OWN_KERNEL = """
@triton.jit
def helper(x):
    return x * {factor}
@triton.autotune([triton.Config({{"BLOCK": 64}})], key=[])
@triton.jit
def scale(source, target, BLOCK: tl.constexpr):
    index = tl.arange(0, BLOCK)
    tl.store(target + index, helper(tl.load(source + index)))
def f(x):
    out = torch.empty_like(x)
    scale[(1,)](x, out)
    return out
x = torch.randn(64)
torch.testing.assert_close(torch.compile(f, fullgraph=True)(x), x * {factor})
"""

# A lowering that emits bad code stands in for a bug in Inductor's code generation.
BAD_STATEMENT = """
from unittest import mock
def bad(x):
    return lowering.make_pointwise(lambda v: ops.inline_asm_elementwise(v, asm={asm!r}, constraints="=f,f"))(x)
def f(x):
    x = x + 1
    y = x.tan()  # <- culprit
    return y * 2
with mock.patch.dict(lowering.lowerings, {{torch.ops.aten.tan.default: bad}}):
    torch.compile(f)(torch.randn(64))
"""


@pytest.fixture(scope="module")
def kernel():
    with Kernel(
        env={
            "PYTHONPATH": os.pathsep.join(
                [str(cases.DATA / "triton_without_gpu"), os.environ.get("PYTHONPATH", "")]
            )
        }
    ) as started:
        started.run(SETUP).check()
        yield started


def run(kernel, mode, source):
    kernel.run(f"use({mode!r})").check()
    result = kernel.run("%%inductor_compile --fresh --isolation require\n" + source)
    record = kernel.report()
    assert record["notices"] == []
    return result, record, {artifact["name"]: artifact for artifact in record["graphs"][0]["artifacts"]}


def test_a_generated_kernel_has_its_lines_its_ir_and_its_ptx(kernel):
    source = """def f(x):
    y = x + 1
    return y.abs()
x = torch.randn(64)
torch.testing.assert_close(torch.compile(f)(x), f(x))"""
    result, record, artifacts = run(kernel, "serial", source)
    result.check()
    (name,) = [name for name, one in artifacts.items() if one["language"] == "triton"]
    lines = artifacts[name]["text"].split("\n")
    assert {link["file_line"] for link in artifacts[name]["links"] if ".abs(" in lines[link["line"] - 1]} == {
        4
    }
    assert ("tt.func" in artifacts[f"{name}.ttir"]["text"], ".entry" in artifacts[f"{name}.ptx"]["text"]) == (
        True,
        True,
    )
    assert record["graphs"][0]["trial"] == "passed"


def test_a_kernel_from_a_cell_is_carried_and_can_be_redefined(kernel):
    for factor in (2, 3):
        run(kernel, "serial", OWN_KERNEL.format(factor=factor))[0].check()


@pytest.mark.parametrize("mode", ["serial", "pooled"])
def test_an_error_in_a_kernel_from_a_cell(kernel, mode):
    case = cases.load("broken_kernel")
    result, record, artifacts = run(kernel, mode, case.source)
    failure = record["failures"][0]
    assert failure["stage"] == "build"
    assert "copy_three" in failure["headline"]
    assert "power of 2" in failure["headline"]
    assert (failure["locations"][0]["file"], failure["locations"][0]["line"]) == (
        f"In[{result.count}]",
        case.marked[0] + 1,
    )
    error = failure["diagnostics"][0]
    assert "tl.arange(0, 3)" in artifacts[error["artifact"]]["text"].split("\n")[error["artifact_line"] - 1]
    assert ("pool" in [frame["process"] for frame in failure["frames"]]) == (mode == "pooled")
    assert not any("bug in torch" in hint for hint in failure["hints"])


@pytest.mark.parametrize(
    ("mode", "asm", "says"),
    [
        ("serial", "' + undefined_name + '", "undefined_name"),
        ("serial", "nonsense.f32 $0, $1;", "nonsense"),
        ("pooled", "nonsense.f32 $0, $1;", "nonsense"),
    ],
)
def test_an_error_in_a_generated_kernel(kernel, mode, asm, says):
    case = cases.parse(BAD_STATEMENT.format(asm=asm))
    _, record, artifacts = run(kernel, mode, case.source)
    failure = record["failures"][0]
    assert (failure["stage"], failure["diagnostics"][0]["severity"]) == ("build", "error")
    assert says in failure["headline"]
    assert "triton_poi_fused" in failure["headline"]
    assert (failure["locations"][0]["line"], failure["locations"][0]["guess"]) == (case.marked[0] + 1, False)
    assert failure["diagnostics"][0]["artifact"] in artifacts


@pytest.mark.parametrize("victim", slow_except(["helper", "helper's children"], "helper"))
def test_a_death_in_inductors_pool_is_a_crash(kernel, victim):
    source = f"""
def doom(graph):
    import psutil, threading
    from torch._inductor.async_compile import AsyncCompile
    AsyncCompile.wait_pool_ready()
    helper = psutil.Process(AsyncCompile.process_pool().process.pid)
    doomed = [helper] if {victim!r} == "helper" else helper.children()
    for process in doomed:
        process.suspend()
    threading.Timer(4, lambda: [process.kill() for process in doomed]).start()
with config.patch(post_grad_custom_post_pass=doom):
    torch.compile(lambda x: x - 5)(torch.ones(8))
"""
    result, record, _ = run(kernel, "pooled", source)
    assert (result.reply["ename"], record["failures"][0]["kind"], record["failures"][0]["stage"]) == (
        "CompileCrash",
        "crash",
        "build",
    )
