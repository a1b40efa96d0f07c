"""The worker's side: run jobs, one at a time."""

from __future__ import annotations

import faulthandler
import gc
import os
import signal
import sys
import tempfile
import traceback

from . import link, streams, system
from .channel import Channel
from .messages import Accepted, Done, Failed, Job, Result

STACK_FILE = "stack"
_ALLOCATIONS_PER_COLLECTION = 50_000


def detach(folder: str) -> None:
    """Send all output to files: unlike a pipe, a file never blocks and survives its writer."""
    system.become_expendable()
    for descriptor, name in ((1, "stdout"), (2, "stderr")):
        file = _append_to(folder, name)
        os.dup2(file, descriptor)
        os.close(file)
    stack = _append_to(folder, STACK_FILE)
    faulthandler.enable(stack)
    if sys.platform != "win32":
        faulthandler.register(signal.SIGUSR1, stack)


def keep_temporary_files_in(folder: str) -> None:
    """A killed compiler cannot remove its own."""
    tempfile.tempdir = folder
    os.environ.update(dict.fromkeys(("TMPDIR", "TEMP", "TMP"), folder))


def serve(address: str, folder: str, kernel_pid: int) -> None:
    keep_temporary_files_in(folder)
    channel = Channel.connect(address)
    link.attach(channel, folder, kernel_pid)
    streams.forward()
    # A compiler keeps most of what it makes, so collecting is best left until the job is over.
    gc.set_threshold(_ALLOCATIONS_PER_COLLECTION)
    while link.wait_for_job():
        try:
            _run(channel.recv())
        except EOFError:
            return
        gc.collect(1)


def _run(job: Job[Result]) -> None:
    link.emit(Accepted())
    try:
        with link.sampling():
            result = job.run()
        link.emit(Done(result, link.reusable()))
    except BaseException as error:
        link.emit(Failed(f"{type(error).__name__}: {error}", traceback.format_exc()))


def _append_to(folder: str, name: str) -> int:
    return os.open(os.path.join(folder, name), os.O_WRONLY | os.O_APPEND | os.O_CREAT, 0o600)
