"""`--timeout` stops a blocking call in the kernel, and says what ran out."""

import concurrent.futures
import re
import signal
import subprocess
import sys
import threading
import time

import pytest
import torch
from torch._inductor import config

import ipy_inductor

pytestmark = pytest.mark.skipif(sys.platform == "win32", reason="needs signals")


def stopped(**passes):
    torch.compile(lambda x: x.sin(), backend="aot_eager")(torch.ones(8))  # the imports are not to be timed
    with (
        pytest.raises(ipy_inductor.CompileTimeout) as caught,
        ipy_inductor.capture(timeout=3, fresh=True) as report,
        config.patch(passes),
    ):
        torch.compile(lambda x: x.sin())(torch.ones(8))
    return caught.value, report.failures[0]


@pytest.mark.parametrize(
    "block",
    [
        lambda: time.sleep(3600),
        pytest.param(lambda: threading.Event().wait(), marks=pytest.mark.slow),
        pytest.param(lambda: subprocess.run(["sleep", "3600"], check=False), marks=pytest.mark.slow),
    ],
)
def test_a_blocking_call_in_the_kernel_is_stopped(block):
    error, failure = stopped(pre_grad_custom_pass=lambda graph: block())
    assert failure["kind"] == "timeout"
    assert f"in the stage '{failure['stage']}'. The limit is 3 s for each stage" in str(error)
    assert signal.getsignal(signal.SIGURG) == signal.SIG_DFL


def test_the_time_that_really_passed_is_given():
    def overrun():
        with concurrent.futures.ThreadPoolExecutor(1) as other:  # no signal reaches its sleep
            return other.submit(stopped, pre_grad_custom_pass=lambda graph: time.sleep(4)).result()

    error, _ = overrun()
    said = [float(number) for number in re.findall(r"([\d.]+) s\b", str(error))]
    assert said == [round(error.seconds, 1), 3, round(error.total_seconds, 1)]
    assert error.total_seconds >= error.seconds > 3
