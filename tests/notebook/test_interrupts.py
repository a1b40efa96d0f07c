"""A second interrupt, soon after the first, loses nothing."""

import threading

import pytest

HANGS = """%%inductor_compile
import time, torch
def stall(graph):
    print("stalled", flush=True)
    time.sleep(600)
with torch._inductor.config.patch({stage}=stall):
    torch.compile(lambda x: x.sin())(torch.ones(8))
"""


@pytest.mark.parametrize(
    ("stage", "process"), [("post_grad_custom_post_pass", "worker"), ("pre_grad_custom_pass", "kernel")]
)
def test_further_interrupts_do_not_cut_the_report_short(kernel, stage, process):
    ended = threading.Event()

    def keep_interrupting():
        ended.wait(1)  # until the pass is past its print
        for _ in range(15):
            kernel.manager.signal_kernel(2)
            if ended.wait(0.02):
                return

    presser = threading.Thread(target=keep_interrupting)

    def start_when_stalled(kind, content):
        if "stalled" in content.get("text", ""):
            presser.start()
        elif kind == "error":
            ended.set()

    # Holds the cell open, so that no interrupt lands in ipykernel's own code after it.
    kernel.run(
        "import time; events = get_ipython().events; hold = lambda: time.sleep(1)\n"
        "events.callbacks['post_execute'].insert(0, hold)"
    ).check()
    result = kernel.run(HANGS.format(stage=stage), on_message=start_when_stalled)
    presser.join()
    kernel.run("events.unregister('post_execute', hold)").check()
    failure = kernel.report()["failures"][0]
    assert (result.reply["ename"], failure["kind"]) == ("KeyboardInterrupt", "interrupt")
    assert (failure["frames"][-1]["function"], failure["frames"][-1]["process"]) == ("stall", process)
    assert len((result.traceback + result.stream("stderr") + result.stream("stdout")).splitlines()) < 10
    assert kernel.evaluate("__import__('signal').getsignal(2).__name__") == "default_int_handler"
