"""Nothing outlives the kernel."""

import os
import signal

import psutil
import pytest
from support.kernel import Kernel, KernelDied
from support.marks import slow_except
from support.processes import eventually, gone

HANGS_IN_A_COMPILER = """%%inductor_compile
import subprocess, tempfile, torch
def stall(graph):
    tempfile.mkstemp()
    child = subprocess.Popen(["sleep", "600"])
    print("stalled", flush=True)
    child.wait()
with torch._inductor.config.patch(post_grad_custom_post_pass=stall):
    torch.compile(lambda x: x.sin())(torch.ones(8))
"""

SOAK = """
import itertools, os, psutil, random, threading, torch, ipy_inductor
def soak(rounds):
    rng, crashes, x = random.Random(0), 0, torch.arange(8.0)
    def kill():
        for supervisor in psutil.Process().children():
            try:
                for worker in supervisor.children():
                    worker.kill()
            except psutil.Error:
                pass
    # On a fast machine, every compile of a few rounds can end before its kill.
    for n in itertools.takewhile(lambda n: n < rounds or (rounds and not crashes), range(10 * rounds)):
        torch._dynamo.reset()
        timer = threading.Timer(rng.uniform(0, rng.choice([0.3, 1.5])), kill)
        timer.start()
        try:
            with ipy_inductor.capture(fresh=True, isolation="require"):
                assert torch.equal(torch.compile(lambda x: x * (n // 4))(x), x * (n // 4))
        except ipy_inductor.CompileCrash:
            crashes += 1
        timer.cancel()
        timer.join()
    with ipy_inductor.capture(fresh=True, isolation="require"):
        assert torch.equal(torch.compile(lambda x: x + 2)(x), x + 2)
    return crashes
def resources():
    me = psutil.Process()
    supervisor, = me.children()
    return me.num_fds(), supervisor.num_fds(), len([p for p in supervisor.children() if p.nice() == me.nice()])
"""


@pytest.mark.parametrize("moment", ["while the supervisor loads", "during a compile"])
def test_no_process_or_temporary_file_outlives_a_killed_kernel(tmp_path, moment):
    with Kernel(env={"TMPDIR": str(tmp_path)}) as kernel:
        family = []

        def kill(kind=None, content=None):
            if kind is None or "stalled" in content.get("text", ""):
                family.extend(process.pid for process in psutil.Process(kernel.pid).children(recursive=True))
                os.kill(kernel.pid, signal.SIGKILL)

        kernel.run("%load_ext ipy_inductor").check()
        if moment == "during a compile":
            with pytest.raises(KernelDied):
                kernel.run(HANGS_IN_A_COMPILER, on_message=kill)
        else:
            kill()
        assert family
        assert gone(*family)
        # What remains is torch's own cache of precompiled headers.
        assert eventually(lambda: all(name.startswith("torchinductor_") for name in os.listdir(tmp_path)))


@pytest.mark.timeout(1800)
@pytest.mark.parametrize("rounds", slow_except([3, 200], 3))
def test_killing_the_worker_at_random_moments(kernel, rounds):
    kernel.run(SOAK + "soak(0)").check()
    before = kernel.evaluate("resources()")
    assert int(kernel.run(f"soak({rounds})", timeout=1700).check().values[0]) > 0
    assert kernel.evaluate("resources()") == before
