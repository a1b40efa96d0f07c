"""A record on disk of a capture under way, for the next kernel to show if this one dies."""

from __future__ import annotations

import contextlib
import faulthandler
import json
import os
import sys
import threading
import time
from pathlib import Path
from typing import IO, Any

import psutil

from ipy_inductor.diagnose.from_journal import record_from_journal
from ipy_inductor.report.record import Record

_MAX_BYTES = 32 << 20
_KEPT = 20
_KEPT_SECONDS = 7 * 24 * 3600


def folder() -> Path:
    """Not under the temporary folder, which other users share."""
    base = os.environ.get("XDG_CACHE_HOME") or os.environ.get("LOCALAPPDATA") or Path.home() / ".cache"
    return Path(base, "ipy_inductor", "journals")


class Journal:
    """`notebook` is the same for a kernel and its restarts. The files exist from the first write until `close`."""

    def __init__(self, notebook: str, header: Any) -> None:
        self._notebook, self._header = notebook, header
        self._pid = os.getpid()
        self._file: IO[str] | None = None
        self._stack: IO[str] | None = None
        self._closed = self._had_faulthandler = False
        self._lock = threading.RLock()

    def write(self, kind: str, data: Any) -> None:
        with self._lock:
            if self._closed or os.getpid() != self._pid:
                return
            file = self._file or self._open()
            if kind == "stage" or file.tell() < _MAX_BYTES:
                file.write(json.dumps([kind, data]) + "\n")
                file.flush()

    def close(self) -> None:
        with self._lock:
            self._closed = True
            if self._stack:
                faulthandler.disable()
                if self._had_faulthandler and sys.__stderr__:
                    faulthandler.enable(sys.__stderr__)
            for file in filter(None, (self._file, self._stack)):
                file.close()
            if self._file:
                _remove(Path(self._file.name))

    def _open(self) -> IO[str]:
        self._closed = True  # unless all goes well, so that a read-only home costs one notice
        folder().mkdir(mode=0o700, parents=True, exist_ok=True)
        path = str(folder() / f"{self._pid}-{time.time_ns()}")
        self._file = open(f"{path}.jsonl", "x", encoding="utf-8", opener=_private)  # noqa: SIM115
        self._stack = open(f"{path}.stack", "x", encoding="utf-8", opener=_private)  # noqa: SIM115
        self._had_faulthandler = faulthandler.is_enabled()
        faulthandler.enable(self._stack)
        owner = {"notebook": self._notebook, "pid": self._pid, "started": psutil.Process().create_time()}
        self._file.write(json.dumps(["header", {**owner, **self._header()}]) + "\n")
        self._closed = False
        return self._file


def recover(notebook: str) -> Record | None:
    """The report of the latest capture in which this notebook's kernel died."""
    for path in _journals():
        with contextlib.suppress(OSError, ValueError, LookupError, TypeError):
            with open(path, encoding="utf-8") as file:
                header = json.loads(file.readline())[1]
                if header["notebook"] != notebook or _still_running(header):
                    continue
                # The last line may have been cut short.
                entries = [json.loads(line) for line in file if line.endswith("\n")]
            return record_from_journal(
                header, entries, path.with_suffix(".stack").read_text(errors="replace")
            )
    return None


def clean_up() -> None:
    for position, path in enumerate(_journals()):
        with contextlib.suppress(OSError):
            if position >= _KEPT or time.time() - path.stat().st_mtime > _KEPT_SECONDS:
                _remove(path)


def _journals() -> list[Path]:
    """Newest first."""
    with contextlib.suppress(OSError, RuntimeError):
        return sorted(folder().glob("*.jsonl"), key=lambda path: path.stem.partition("-")[2], reverse=True)
    return []


def _still_running(header: dict[str, Any]) -> bool:
    try:
        return bool(abs(psutil.Process(header["pid"]).create_time() - header["started"]) < 0.01)
    except psutil.Error:
        return False


def _private(path: str, flags: int) -> int:
    return os.open(path, flags, 0o600)


def _remove(path: Path) -> None:
    for file in (path, path.with_suffix(".stack")):
        with contextlib.suppress(OSError):
            file.unlink()
