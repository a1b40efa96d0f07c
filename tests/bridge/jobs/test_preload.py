"""What the supervisor loads must leave it safe to fork."""

import subprocess
import sys

SCRIPT = """
import sys, threading, torch
started = []
torch.cuda.is_available, torch.cuda.device_count = lambda: True, lambda: 1
torch.cuda._lazy_init = lambda: started.append("CUDA")
from ipy_inductor.bridge.jobs import preload
preload.preload(sys.argv[1])
threads = threading.active_count()
preload.warm_up()
print(started, threads)
"""


def test_warming_starts_neither_a_thread_nor_cuda_where_torch_sees_a_gpu(tmp_path):
    run = subprocess.run([sys.executable, "-c", SCRIPT, tmp_path], capture_output=True, text=True)
    assert run.stdout == "[] 1\n", run.stderr
