"""An interrupt reaches a compile on one of autograd's own threads, and nothing else loses its signals."""

import asyncio
import os
import signal
import sys

import pytest
from support.cells import NESTED_BACKWARD

import ipy_inductor


@pytest.mark.parametrize(("options", "process"), [("", "worker"), ("--isolation off", "kernel")])
def test_an_interrupt_stops_a_backward_that_compiles_on_autograds_thread(kernel, options, process):
    def interrupt(kind, content):
        if "stalled" in content.get("text", ""):
            kernel.manager.interrupt_kernel()

    result = kernel.run(NESTED_BACKWARD.format(options=options), on_message=interrupt, timeout=120)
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
        after = await heard.get()
        asyncio.get_running_loop().remove_signal_handler(signal.SIGUSR2)
        return during, after

    assert asyncio.run(main()) == ("heard", "heard")
    assert signal.set_wakeup_fd(-1) == -1
