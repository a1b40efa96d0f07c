"""Run code in a real worker, under one chosen layer of confinement."""

import dataclasses
import os
import struct
import sys
import textwrap
import traceback
from pathlib import Path

import pytest

from ipy_inductor.bridge.carry import storages
from ipy_inductor.bridge.replay import effects
from ipy_inductor.bridge.replay.effects import confinement, landlock, libc, namespaces
from ipy_inductor.bridge.shared_pool import pool
from ipy_inductor.worker import link
from ipy_inductor.worker.messages import Job

# Overlays as whoever runs the tests, and without privileges; Python's diversion with Landlock, and alone.
OVERLAYS = ("overlays", "unprivileged")
SYSTEMS = (*OVERLAYS, "landlock")
LAYERS = (*SYSTEMS, "python")
_CAP_SETFCAP = 1 << 31  # root needs it to be root in a user namespace


@dataclasses.dataclass
class Ran:
    results: list  # `result`, of each run
    error: str | None = None
    refused: effects.Refused | None = None


def run(layer, folder, source, times=1, **names):
    job = _Confined(layer, str(folder), textwrap.dedent(source), times, names)
    ran = pool.run(job, lambda event: None, key=__name__)
    pool.settle()
    if ran is None:
        pytest.skip(f"this system has no {layer}")
    return ran


def results(*arguments, **names):
    ran = run(*arguments, **names)
    assert ran.error is None, ran.error
    assert ran.refused is None
    return ran.results


def snapshot(folder):
    """Changes if anything in there is written, renamed, removed, touched or given another mode."""
    found = {}
    for path in (folder, *Path(folder).rglob("*")):
        status = path.lstat()
        contents = path.read_bytes() if path.is_file() else None
        found[str(path)] = (contents, status.st_mode, status.st_mtime_ns, status.st_ctime_ns)
    return found


@dataclasses.dataclass
class _Confined(Job):
    layer: str
    folder: str
    source: str
    times: int
    names: dict

    def run(self):
        os.chdir(self.folder)
        if not _confine(self.layer):
            return None
        ran = Ran([])
        try:
            for _ in range(self.times):
                namespace = {"__name__": "__main__", **self.names}
                exec(compile(self.source, os.path.join(self.folder, "cell.py"), "exec"), namespace)
                ran.results.append(namespace.get("result"))
                del namespace
                effects.start_over()
        except BaseException as error:
            ran.error = traceback.format_exc()
            effects.refused(error)
        ran.refused = effects.refused()
        return ran


def _confine(layer):
    if layer not in OVERLAYS:
        namespaces.enter = lambda folder, shared: None
    if layer == "python":
        landlock.version = lambda: 0
    if layer == "unprivileged" and sys.platform == "linux" and not os.geteuid():
        storages.open_ahead(link.kernel_pid())  # which a real user can, since their kernel has no more rights
        header = struct.pack("=Ii", 0x20080522, 0)
        libc.call("capset", header, struct.pack("=6I", _CAP_SETFCAP, _CAP_SETFCAP, 0, 0, 0, 0))
    effects.confine()
    if layer in OVERLAYS:
        return confinement._overlays is not None
    return layer == "python" or confinement._system_denies
