"""A record on disk of a capture under way, for the next kernel to show if this one dies."""

from __future__ import annotations

import contextlib
import faulthandler
import functools
import io
import json
import os
import sys
import threading
import time
import weakref
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any, BinaryIO

import psutil

from ipy_inductor.bridge.recording import environment
from ipy_inductor.diagnose.from_journal import Header, Journalled, record_from_journal
from ipy_inductor.report.record import Record, cell_number
from ipy_inductor.report.schema import ShapeError, validate

from . import needed_sources
from .sampler import Sampler

_MAX_BYTES = 32 << 20
_KEPT = 20
_KEPT_SECONDS = 7 * 24 * 3600
_ENTRIES, _STACK, _SAMPLE = _SUFFIXES = ".jsonl", ".stack", ".sample"


def folder() -> Path:
    """Not under the temporary folder, which other users share."""
    base = os.environ.get("XDG_CACHE_HOME") or os.environ.get("LOCALAPPDATA") or Path.home() / ".cache"
    return Path(base, "ipy_inductor", "journals")


class Journal:
    """`notebook`, or else one of `aliases`, is the same for a kernel and its restarts.

    The files exist from `open` or the first write until `close`. A disk that refuses them ends the journal,
    and nothing else.
    """

    def __init__(self, notebook: str, header: Callable[[], Header], aliases: Sequence[str] = ()) -> None:
        self._owner = {"notebook": notebook, "aliases": aliases}
        self._header: Callable[[], Header] | None = header  # until it is written
        self._pid, self._thread = os.getpid(), threading.get_ident()
        self._path = ""  # without a suffix
        self._files: dict[str, BinaryIO] = {}
        self._size = 0
        self._sampler: Sampler | None = None
        self._fault_file: weakref.ref[io.FileIO] | None = None
        self._closed = self._had_faulthandler = False
        self._problem: str | None = None
        self._lock = threading.RLock()

    def open(self, outline: Header) -> None:
        """Cheap enough for every cell. `outline` stands in for the header until the first write."""
        with self._writing() as can_write:
            if can_write:
                self._open(outline)

    def write(self, kind: str, data: Any) -> None:
        with self._writing() as can_write:
            if can_write and (header := self._header):
                self._header = None
                self._open(header())
            if can_write and (kind == "stage" or self._size < _MAX_BYTES):
                self._append(kind, data)

    def sample(self) -> None:
        """Note where the capture's thread is, now and from now on."""
        with self._writing() as can_write:
            if can_write and self._files:
                self._sampler = self._sampler or Sampler(self._create(_SAMPLE), self._thread)
                self._sampler.sample()

    def close(self) -> str | None:
        """Returns why the journal had ended early, if it had."""
        with self._lock:
            self._closed = True
            if os.getpid() != self._pid:
                return None
            if self._sampler:
                self._sampler.stop()
            self._header = None  # it refers to the cell's run, and a cycle would keep its report
            if self._fault_file and self._fault_file():
                faulthandler.disable()
                if self._had_faulthandler and sys.__stderr__:
                    faulthandler.enable(sys.__stderr__)
            while self._files:
                suffix, file = self._files.popitem()
                for step in (file.close, functools.partial(os.unlink, self._path + suffix)):
                    with contextlib.suppress(OSError):
                        step()
            return self._problem

    @contextlib.contextmanager
    def _writing(self) -> Iterator[bool]:
        if os.getpid() != self._pid:  # in a fork, the lock may be held for good
            yield False
            return
        with self._lock:
            try:
                yield not self._closed
            except OSError as error:
                self._problem = f"{folder()} cannot be written ({error.strerror or error})"
                # Half a journal would pass for all that had happened, and it holds space that torch may need.
                self.close()

    def _open(self, header: Header) -> None:
        if self._files:
            self._append("header", header)
            return
        self._path = os.path.join(folder(), f"{self._pid}-{time.time_ns()}")
        self._create(_ENTRIES)
        self._append("header", {**self._owner, "pid": self._pid, "started": _started(self._pid), **header})
        self._had_faulthandler = faulthandler.is_enabled()
        # Only faulthandler holds this object, so it is gone if the cell has enabled or disabled that itself.
        file = io.FileIO(self._create(_STACK).fileno(), "w", closefd=False)
        self._fault_file = weakref.ref(file)
        faulthandler.enable(file)

    def _create(self, suffix: str) -> BinaryIO:
        os.makedirs(os.path.dirname(self._path), mode=0o700, exist_ok=True)
        self._files[suffix] = open(self._path + suffix, "xb", buffering=0, opener=_private)  # noqa: SIM115
        return self._files[suffix]

    def _append(self, kind: str, data: Any) -> None:
        line = f"{json.dumps([kind, data])}\n".encode()
        self._size += len(line)
        while line:  # a disk that fills up takes a part, and then raises
            line = line[self._files[_ENTRIES].write(line) :]


def latest(*keys: str, signal: str | None = None) -> Record | None:
    """The report of the latest capture in which a kernel with one of these keys died."""
    return next(filter(None, (_recover(path, signal) for path in _left_by(keys))), None)


def take(*keys: str, signal: str | None = None) -> Record | None:
    """As `latest`, but it is given once."""
    record = latest(*keys, signal=signal)
    forget(*keys)
    return record


def forget(*keys: str) -> None:
    for path in _left_by(keys):
        _remove(path)


def clean_up() -> None:
    for position, path in enumerate(_journals()):
        with contextlib.suppress(OSError):
            if position >= _KEPT or time.time() - path.stat().st_mtime > _KEPT_SECONDS:
                _remove(path)


def _recover(path: Path, signal: str | None) -> Record | None:
    with contextlib.suppress(OSError, ValueError, LookupError, TypeError, ShapeError):
        with open(path, encoding="utf-8") as file:
            # The last line may have been cut short.
            entries = [json.loads(line) for line in file if line.endswith("\n")]
        present = [part for suffix in _SUFFIXES if (part := path.with_suffix(suffix)).exists()]
        stack, sample = (
            part.read_text(errors="replace") if (part := path.with_suffix(suffix)) in present else ""
            for suffix in (_STACK, _SAMPLE)
        )
        journalled = Journalled(
            entries=entries,
            stack_dump=stack,
            sample=json.loads(sample.partition("\n")[0]) if "\n" in sample else None,
            began=int(path.stem.partition("-")[2]) / 1e9,
            ended=max(part.stat().st_mtime for part in present),
            signal=signal,
        )
        record = record_from_journal(journalled)
        if not record["environment"]["versions"]:
            record["environment"] = environment.describe({})
            record["notices"].append("The journal has no environment, so this is the present one.")
        cells = journalled.header()["cells"].values()
        needed_sources.add_to(record, {cell_number(name) or 0: "\n".join(lines) for name, lines, _ in cells})
        validate(record)  # fills in the keys that an earlier release did not write
        return record
    return None


def _left_by(keys: Sequence[str]) -> Iterator[Path]:
    """The journals of dead kernels that had one of these keys, newest first."""
    for path in _journals():
        with contextlib.suppress(OSError, ValueError, LookupError, TypeError):
            with open(path, encoding="utf-8") as file:
                header = json.loads(file.readline())[1]
            if {header["notebook"], *header.get("aliases", ())} & set(keys) and not _still_running(header):
                yield path


def _journals() -> list[Path]:
    """Newest first."""
    with contextlib.suppress(OSError, RuntimeError):
        paths = folder().glob(f"*{_ENTRIES}")
        return sorted(paths, key=lambda path: path.stem.partition("-")[2], reverse=True)
    return []


@functools.cache
def _started(pid: int) -> float:
    return psutil.Process(pid).create_time()


def _still_running(header: dict[str, Any]) -> bool:
    try:
        process = psutil.Process(header["pid"])
        is_same = abs(process.create_time() - header["started"]) < 0.01
        return is_same and process.status() != psutil.STATUS_ZOMBIE
    except psutil.Error:
        return False


def _private(path: str, flags: int) -> int:
    return os.open(path, flags, 0o600)


def _remove(path: Path) -> None:
    for suffix in _SUFFIXES:
        with contextlib.suppress(OSError):
            path.with_suffix(suffix).unlink()
