"""These need a GPU. The decisions that they rest on are tested without one, in test_pretend_gpu.py."""

import os

import pytest
import torch
from support import cases, confined
from support.differential import assert_same_program
from support.kernel import Kernel
from support.processes import gone
from torch._inductor import config

import ipy_inductor
from ipy_inductor.bridge.carry import device_copies
from ipy_inductor.bridge.shared_pool import pool

pytestmark = pytest.mark.cuda

EMBED = cases.parse("""
import torch
def embed(table, tokens):
    rows = table[tokens]  # <- culprit
    return rows.tanh()
table, tokens = torch.randn(100, 256, device="cuda"), torch.arange(4096, device="cuda") % 101
torch.compile(embed)(table, tokens).sum().item()
""")


def in_worker(look, device):
    seen = []
    with (
        ipy_inductor.capture(isolation="require"),
        config.patch(post_grad_custom_post_pass=lambda _: seen.append(look())),
    ):
        torch.compile(lambda x: x.sin())(torch.ones(8, device=device))
    return seen[0]


def test_the_same_program():
    def program():
        x = torch.randn(64, 64, device="cuda", requires_grad=True)
        y = torch.compile(lambda x: torch.nn.functional.dropout(x.sin(), 0.1) + 1)(x)
        return y, torch.autograd.grad(y.sum(), x), torch.cuda.get_rng_state()

    assert {graph["trial"] for graph in assert_same_program(program)["graphs"]} == {"passed"}


@pytest.mark.parametrize("mode", ["reduce-overhead", "max-autotune"])
def test_modes(mode):
    model, x = torch.nn.Linear(64, 64).cuda(), torch.randn(64, 64, device="cuda")
    with ipy_inductor.capture(isolation="require", fresh=True) as report, torch.no_grad():
        fast = torch.compile(lambda x: model(x).relu(), mode=mode)
        for _ in range(4):
            torch.testing.assert_close(fast(x), model(x).relu(), rtol=1e-2, atol=1e-2)
    assert report.to_dict()["graphs"][0]["trial"] == "passed"


def test_a_device_side_assert_costs_only_the_worker():
    record, error = cases.captured(EMBED.source)
    failure = record["failures"][0]
    assert error is not None
    assert (failure["stage"], failure["process"], failure["locations"][0]["line"]) == (
        "run",
        "worker",
        EMBED.marked[0],
    )
    assert "index out of bounds" in failure["headline"]
    assert torch.ones(2, device="cuda").sum().item() == 2


def test_an_assert_in_the_kernel_says_restart_needed():
    with Kernel() as kernel:
        kernel.run("%load_ext ipy_inductor").check()
        kernel.run("%%inductor_compile --trial off\n" + EMBED.source)
        assert "restart needed" in kernel.report()["failures"][0]["hints"][0]


def test_a_cpu_graph_takes_no_context():
    torch.ones(1, device="cuda")
    assert not in_worker(torch.cuda.is_initialized, "cpu")


def test_the_worker_uses_the_current_device():
    last = torch.cuda.device_count() - 1
    with torch.cuda.device(last):
        assert in_worker(torch.cuda.current_device, "cuda") == last


def test_out_of_memory_in_the_worker_falls_back_to_the_kernel():
    kernel_pid = os.getpid()

    def hog(graph):
        if os.getpid() != kernel_pid:
            with torch._subclasses.fake_tensor.unset_fake_temporarily():
                torch.empty(1 << 44, device="cuda")

    with ipy_inductor.capture() as report, config.patch(post_grad_custom_post_pass=hog):
        torch.compile(lambda x: x.sin())(torch.ones(8, device="cuda"))
    assert "out of memory" in report.to_dict()["graphs"][0]["reason"]


@pytest.mark.whole_gpu
def test_the_worker_stays_until_its_memory_is_needed():
    def compile_on(device):
        with ipy_inductor.capture(fresh=True, isolation="require"):
            torch.compile(lambda x: x.sin())(torch.ones(8, device=device))
        return pool._apart.pid

    worker = compile_on("cuda")
    assert (compile_on("cpu"), compile_on("cuda")) == (worker, worker)
    hog = torch.empty(torch.cuda.mem_get_info()[0] - (256 << 20), dtype=torch.uint8, device="cuda")
    assert gone(worker)
    del hog
    torch.cuda.empty_cache()


def test_a_bad_index_before_a_matrix_product_costs_only_the_worker():
    record, _ = cases.captured(EMBED.source.replace("rows.tanh()", "rows @ table.T"))
    assert (record["graphs"][0]["trial"], record["failures"][0]["process"]) == ("failed", "worker")
    assert torch.ones(2, device="cuda").sum().item() == 2


def test_large_inputs_are_copied_on_the_device():
    # The check fails unless the worker sees the values that the kernel has.
    table, index = torch.randn(8, device="cuda"), torch.full((1 << 20,), 99, device="cuda")
    lookup = torch.compile(lambda table, index: table[index - 99 + (index != 99) * 99])
    with ipy_inductor.capture(fresh=True) as report:
        lookup(table, index)
    assert report.to_dict()["graphs"][0]["trial"] == "passed"
    assert device_copies.share(index.untyped_storage()).place is not None


def test_an_interrupt_stops_a_backward():
    cell = """%%inductor_compile
import time, torch
def stall(graph):
    print("stalled", flush=True)
    time.sleep(600)
loss = torch.compile(torch.sin)(torch.ones(8, device="cuda", requires_grad=True)).sum()
with torch._inductor.config.patch(post_grad_custom_post_pass=stall):
    loss.backward()"""
    with Kernel() as kernel:
        kernel.run("%load_ext ipy_inductor").check()

        def interrupt(kind, content):
            if "stalled" in content.get("text", ""):
                kernel.manager.interrupt_kernel()

        kernel.run(cell, on_message=interrupt)
        assert kernel.report()["failures"][0]["kind"] == "interrupt"


def test_a_broken_kernel_from_a_cell():
    case = cases.load("broken_kernel")
    record, _ = cases.captured(case.source.replace("torch.randn(64)", "torch.randn(64, device='cuda')"))
    assert record["failures"][0]["locations"][0]["line"] == case.marked[0]


@pytest.mark.parametrize("allocator", ["expandable_segments:False", "expandable_segments:True"])
def test_weights_do_not_pile_up_in_the_kernels_host_memory(allocator):
    cell = """%%inductor_compile --check
with torch.no_grad():
    torch.compile(layer)(torch.ones(4, 8192, device="cuda"))"""
    with Kernel(env={"PYTORCH_CUDA_ALLOC_CONF": allocator}) as kernel:
        kernel.run("%load_ext ipy_inductor\nimport resource, torch").check()
        peak = "resource.getrusage(resource.RUSAGE_SELF).ru_maxrss << 10"
        kernel.run("layer = torch.nn.Linear(8192, 8, device='cuda')").check()
        kernel.run(cell).check()
        before = kernel.evaluate(peak)
        kernel.run("torch._dynamo.reset(); layer = torch.nn.Linear(8192, 24576, device='cuda')").check()
        kernel.run(cell).check()
        assert kernel.report()["graphs"][0]["check"].startswith("Matches eager")
        assert kernel.evaluate(peak) - before < 8192 * 24576 * 4 // 2


@pytest.mark.parametrize("layer", confined.LAYERS)
def test_a_confined_worker_can_compile_for_the_gpu(layer, tmp_path):
    source = """
    import torch
    torch._inductor.config.compile_threads = 1
    x = torch.ones(8, 8, device="cuda")
    result = torch.compile(lambda x: (x @ x).sum() + 1)(x).item()
    """
    assert confined.results(layer, tmp_path, source, times=2) == [513, 513]
