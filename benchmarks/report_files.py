"""Time and peak memory of opening, or refusing, a large report file."""

from __future__ import annotations

import json
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path

from ipy_inductor.report.record import Log, new_record

from .modes import Row

_BYTES = 85_000_000
# Linux's ru_maxrss starts from the parent's, so this reads the high-water mark of the process itself.
_LOAD = """
import re, sys, time
from ipy_inductor.report.files import load
started = time.perf_counter()
try:
    outcome = "opened" if load(sys.argv[1]) else ""
except ValueError:
    outcome = "refused"
seconds = time.perf_counter() - started
peak = int(re.search(r"VmHWM:\\s*(\\d+)", open("/proc/self/status").read())[1])
print(f"{outcome} in {seconds:.2f} s, peak memory {peak / 1000:.0f} MB")
"""


def _report_of(item: str) -> str:
    head = json.dumps({**new_record(), "logs": []}).partition('"logs": [')
    return f"{head[0]}{head[1]}{f'{item},' * (_BYTES // (len(item) + 1))}{item}{head[2]}"


_LOG = Log(origin="worker", level="INFO", message="[{a, b}] " * 30, logger="torch", time=0.5, rank=None)
_FILES: dict[str, Callable[[], str]] = {
    "empty lists": lambda: _report_of("[]"),
    "empty objects": lambda: _report_of("{}"),
    "short strings": lambda: _report_of('"ab"'),
    "log records": lambda: _report_of(json.dumps(_LOG)),
}


def loading() -> Iterator[Row]:
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "report.json")
        for name, make in _FILES.items():
            path.write_text(make())
            result = subprocess.check_output([sys.executable, "-c", _LOAD, str(path)], text=True)
            yield f"An 85 MB report file of {name}", result.strip()
