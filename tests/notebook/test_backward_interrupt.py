"""On a GPU, every backward runs on a thread of autograd's. On the CPU, one that is nested 60 deep does."""

import asyncio
import os
import signal
import sys

import pytest

import ipy_inductor

NESTED = """%%inductor_compile --fresh {options}
import threading, time, torch

def stall(graph):
    print("stalled", flush=True)
    for _ in range(60000):
        time.sleep(0.01)

class Nest(torch.autograd.Function):
    @staticmethod
    def forward(context, x, depth):
        context.depth = depth
        return x.clone()

    @staticmethod
    def backward(context, gradient):
        if context.depth:
            with torch.enable_grad():
                Nest.apply(torch.ones((), requires_grad=True), context.depth - 1).backward()
        else:
            threads.append(threading.current_thread() is threading.main_thread())
            with torch._inductor.config.patch(post_grad_custom_post_pass=stall):
                loss.backward()
        return gradient, None

threads = []
loss = torch.compile(torch.mm)(torch.ones(2, 2, requires_grad=True), torch.ones(2, 2)).sum()
Nest.apply(torch.ones((), requires_grad=True), 62).backward()
"""


@pytest.mark.parametrize(("options", "process"), [("", "worker"), ("--isolation off", "kernel")])
def test_an_interrupt_stops_a_backward_that_compiles_on_autograds_thread(kernel, options, process):
    def interrupt(kind, content):
        if "stalled" in content.get("text", ""):
            kernel.manager.interrupt_kernel()

    result = kernel.run(NESTED.format(options=options), on_message=interrupt, timeout=120)
    assert (result.reply["ename"], kernel.evaluate("threads")) == ("KeyboardInterrupt", [False])
    (failure,) = kernel.report()["failures"]
    assert (failure["kind"], failure["handled"], failure["graph"]) == ("interrupt", None, "0/0 backward")
    assert ("stall", process) in [(frame["function"], frame["process"]) for frame in failure["frames"]]
    assert len((result.traceback + result.stream("stderr") + result.stream("stdout")).splitlines()) < 10
    kernel.run("torch._dynamo.reset()").check()


@pytest.mark.skipif(sys.platform == "win32", reason="its event loops have no signal handlers")
def test_an_event_loop_still_hears_its_signals():
    async def main():
        heard = asyncio.Queue()
        asyncio.get_running_loop().add_signal_handler(signal.SIGUSR2, heard.put_nowait, "heard")
        with ipy_inductor.capture(), ipy_inductor.capture():
            os.kill(os.getpid(), signal.SIGUSR2)
            during = await heard.get()
        os.kill(os.getpid(), signal.SIGUSR2)
        return during, await heard.get()

    assert asyncio.run(main()) == ("heard", "heard")
    assert signal.set_wakeup_fd(-1) == -1
