"""Run a script as its reader would: in a new Python process."""

from __future__ import annotations

import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from ipy_inductor.bridge.isolation.replayer import Conditions
from ipy_inductor.bridge.replay import effects
from ipy_inductor.bridge.replay.outcome import Symptom, blur
from ipy_inductor.worker import system

_POLL_SECONDS = 0.1
_START_SECONDS = 10  # for importing torch, before a script that is still running counts as hanging
# Nothing cached may hide the fault, and the script's code must not be served to the kernel.
_NO_CACHES = {"TORCHINDUCTOR_FX_GRAPH_CACHE": "0", "TORCHINDUCTOR_AUTOGRAD_CACHE": "0"}


def fails_with(symptom: Symptom, text: str, attempt_timeout: float, conditions: Conditions) -> bool:
    code, output = _run(text, attempt_timeout + _START_SECONDS, conditions)
    if symptom.kind == "timeout" or not code:
        return code is None and symptom.kind == "timeout"
    if symptom.kind == "mismatch":
        return "AssertionError" in output and "assert_close(" in output
    said = symptom.gist in blur(output)
    if symptom.kind == "crash":
        return said and (system.signal_name(code) or "") == symptom.name
    return said and symptom.name in output and bool(symptom.gist or f"in {symptom.function}" in output)


def _run(text: str, seconds: float, conditions: Conditions) -> tuple[int | None, str]:
    """The exit code, or None if it was still running, and what it printed."""
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder:
        Path(folder, "repro.py").write_text(text, encoding="utf-8")
        log = Path(folder, "output")
        plain, confined = [sys.executable, "repro.py"], effects.script_command("repro.py", folder)
        with log.open("wb") as output:
            process = subprocess.Popen(
                plain if conditions.allow_effects else confined,
                cwd=folder,
                env={**os.environ, **_NO_CACHES, "PYTHONIOENCODING": "utf-8"},
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=output,
                start_new_session=True,
            )
        try:
            deadline = time.monotonic() + seconds
            while (code := process.poll()) is None and time.monotonic() < deadline:
                conditions.waiting()
                time.sleep(_POLL_SECONDS)
        finally:
            if process.returncode is None:
                system.kill_tree(process.pid)
                process.wait()
            system.kill_marked(process.pid)
        return code, log.read_text(encoding="utf-8", errors="replace")
