"""What each process asks of a GPU, seen on a pretend one. The compiler is real, and no Triton kernel runs."""

import collections
import importlib.util
import os

import pytest
import torch
from support import cases
from support.kernel import Kernel
from support.processes import gone

pytestmark = pytest.mark.skipif(
    torch.version.cuda is not None or cases.TORCH != (2, 13) or not importlib.util.find_spec("triton"),
    reason="the pretend GPU is made for the CPU build of torch 2.13, with Triton",
)

SET_UP = """
import os, types, uuid, torch, ipy_inductor
from torch._inductor import codecache, compile_fx, config
from torch._subclasses import FakeTensorMode
from torch.fx.experimental.proxy_tensor import make_fx
from torch.fx.experimental.symbolic_shapes import ShapeEnv
from ipy_inductor.bridge.carry import device_copies
from ipy_inductor.bridge.isolation.trial import Trial
from ipy_inductor.bridge.recording import graph, recorder
from ipy_inductor.bridge.shared_pool import pool

config.use_joint_graph_passes = False  # their patterns are traced on real CUDA tensors
config.compile_threads = 2
torch.cuda._lazy_init()

def compile_for_gpu(function, *shapes):
    mode = FakeTensorMode(shape_env=ShapeEnv(), allow_non_fake_inputs=True)
    with mode:
        inputs = [torch.empty(shape, device="cuda") for shape in shapes]
        module = make_fx(function, decomposition_table={})(*inputs)
    with torch._guards.tracing(torch._guards.TracingContext(mode)):
        compile_fx.compile_fx(module, inputs)

def try_on_gpus(body, *inputs, source=None, gpus={0, 1}):
    "A trial of code that says it runs on these devices."
    source = source or f"import torch\\ndef call(inputs):\\n    {body}\\n"
    compiled = types.SimpleNamespace(
        cache_key=codecache.code_hash(source), source_code=source, inputs_to_check=(), mutated_input_idxs=(),
        device_types={"cuda"}, device_idxs=gpus,
    )
    current = recorder.current()
    recorded = graph.compiled_earlier(compiled.cache_key, source)
    Trial(compiled, {}, recorded, current.options, None).attempt(current, list(inputs))
"""


@pytest.fixture(scope="module")
def gpu(tmp_path_factory):
    return tmp_path_factory.mktemp("gpu")


@pytest.fixture(scope="module")
def kernel(gpu):
    path = os.pathsep.join(filter(None, [str(cases.DATA / "pretend_gpu"), os.environ.get("PYTHONPATH")]))
    with Kernel(env={"PYTHONPATH": path, "PRETEND_GPU": str(gpu)}) as started:
        started.run("%load_ext ipy_inductor").check()
        started.run(SET_UP).check()
        yield started


def logged(gpu, what):
    """The process and the details of each such request."""
    entries = (line.split() for line in (gpu / "log").read_text().splitlines())
    return [(int(pid), *details) for pid, kind, *details in entries if kind == what]


def trial(kernel, body, inputs=""):
    return kernel.run(f"%%inductor_compile\ntry_on_gpus({body!r}, {inputs})")


def worker(kernel):
    return kernel.evaluate("pool._apart.pid")


def test_each_triton_kernel_is_compiled_once_by_the_workers_forks(kernel, gpu):
    call = "compile_for_gpu(lambda x, w: ((x.sin() @ w).relu() @ w + x.cos().sum(),), (64, 64), (64, 64))"
    kernel.run(f"%%inductor_compile --isolation require --fresh\n{call}").check()
    (graph,) = kernel.report()["graphs"]
    assert {"triton", "ptx"} <= {artifact["language"] for artifact in graph["artifacts"]}
    # A trial loads the code once more, and stops at its inputs.
    wrapper = next(one["text"] for one in graph["artifacts"] if one["role"] == "wrapper")
    source = f"{wrapper}\ncall = lambda inputs: None"
    tried = worker(kernel)
    kernel.run(f"%%inductor_compile\ntry_on_gpus('', source={source!r})").check()

    compiles, processes = logged(gpu, "compile"), {kernel.pid, tried}
    assert len({name for _, name, _ in compiles}) >= 2
    assert set(collections.Counter(digest for _, _, digest in compiles).values()) == {1}
    assert not processes & {pid for pid, _, _ in compiles}
    assert {name for pid, name in logged(gpu, "load") if pid == kernel.pid} == {
        name for _, name, _ in compiles
    }
    assert ({pid for (pid,) in logged(gpu, "context")}, logged(gpu, "pool")) == (processes, [])


@pytest.mark.slow
def test_a_triton_error_in_a_fork_names_its_kernel(kernel):
    case = cases.parse("""
from unittest import mock
from torch._inductor import lowering
from torch._inductor.virtualized import ops
bad = lowering.make_pointwise(lambda v: ops.inline_asm_elementwise(v, asm="nonsense.f32 $0, $1;", constraints="=f,f"))
with mock.patch.dict(lowering.lowerings, {torch.ops.aten.tan.default: bad}):
    compile_for_gpu(lambda x: (x.tan(),), (64,))
""")
    assert not kernel.run("%%inductor_compile --isolation require" + case.source).ok
    failure = kernel.report()["failures"][0]
    assert (failure["stage"], "nonsense" in failure["headline"]) == ("build", True), failure["headline"]
    assert "triton_poi_fused" in failure["headline"]


def test_the_worker_outlasts_graphs_for_the_cpu_and_leaves_when_memory_is_short(kernel, gpu):
    trial(kernel, "pass").check()
    before = worker(kernel)
    kernel.run(
        "%%inductor_compile --isolation require --fresh\ntorch.compile(torch.mm)(*[torch.ones(2, 2)] * 2)"
    ).check()
    trial(kernel, "pass").check()
    assert worker(kernel) == before
    (gpu / "next").write_text(str(1 << 20))
    (gpu / "next").rename(gpu / "free")
    try:
        assert gone(before)
        trial(kernel, "raise SystemError").check()
        assert "MiB of GPU memory, and 1 MiB is free" in kernel.report()["notices"][0]
    finally:
        (gpu / "free").unlink()
    trial(kernel, "pass").check()
    assert worker(kernel) != before


@pytest.mark.parametrize(
    "body", ["torch.cuda.ruin(0); raise RuntimeError('CUBLAS_STATUS_EXECUTION_FAILED')", "torch.cuda.ruin(1)"]
)
def test_a_trial_that_ruins_a_context_fails_whatever_it_raises(kernel, body):
    assert not trial(kernel, body).ok
    record = kernel.report()
    assert (record["graphs"][0]["trial"], record["failures"][0]["process"]) == ("failed", "worker")
    assert "device-side assert" in record["failures"][0]["message"]
    trial(kernel, "pass").check()


def test_an_error_that_leaves_the_context_working_is_the_kernels_to_raise(kernel):
    trial(kernel, "raise RuntimeError('CUBLAS_STATUS_NOT_SUPPORTED')").check()
    assert "in the worker it raised RuntimeError" in kernel.report()["notices"][0]


@pytest.mark.parametrize("place", ["None", "device_copies._Place(bytes(64), 0)"])
def test_inputs_come_in_pieces_without_a_handle_that_opens(kernel, place):
    cell = f"""%%inductor_compile
from unittest import mock
with mock.patch.multiple(device_copies, is_on_gpu=lambda _: True, _place_of=lambda _: {place}):
    try_on_gpus("assert torch.equal(inputs[0], torch.arange(5_000_000))", torch.arange(5_000_000))"""
    kernel.run(cell).check()
    assert not [notice for notice in kernel.report()["notices"] if "without a trial" in notice]


def test_a_worker_stays_off_the_gpu_that_the_graph_does_not_use(kernel, gpu):
    kernel.run("pool._release_workers(); torch.cuda.synchronize(0)").check()
    kernel.run("%%inductor_compile\ntry_on_gpus('pass', gpus={1})").check()
    assert [index for pid, index in logged(gpu, "uses") if pid == worker(kernel)] == ["1"]
