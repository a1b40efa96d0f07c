import time

import psutil

from ipy_inductor.worker.system import is_alive


def eventually(condition, seconds=30):
    deadline = time.monotonic() + seconds
    while not condition():
        if time.monotonic() > deadline:
            return False
        time.sleep(0.05)
    return True


def gone(*pids):
    def alive(pid):
        try:
            return is_alive(psutil.Process(pid))
        except psutil.Error:
            return False

    return eventually(lambda: not any(map(alive, pids)))
