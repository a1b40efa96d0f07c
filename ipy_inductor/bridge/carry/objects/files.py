"""Open files. One that is read arrives at the same place in it, and one that is written keeps nothing."""

from __future__ import annotations

import contextlib
import csv
import gc
import io
import os
import stat
import sys
import tempfile
from typing import Any, NamedTuple, NoReturn

from ..reducing import Reduced, made_by
from . import stand_ins

_BUFFERS = (io.BufferedReader, io.BufferedWriter, io.BufferedRandom)
_STREAMS = ("stdout", "stderr", "__stdout__", "__stderr__")
_CSV_WRITER = type(csv.writer(io.StringIO()))
_DIALECT = ("delimiter", "doublequote", "escapechar", "lineterminator", "quotechar", "quoting")


class _File(NamedTuple):
    name: str | bytes | int
    mode: str
    is_buffered: bool
    text: tuple[str, str | None] | None  # the encoding, and what to do on errors

    def around(self, raw: io.FileIO) -> Any:
        raw.name = self.name
        if not self.is_buffered:
            return raw
        writer = io.BufferedRandom if raw.readable() else io.BufferedWriter
        buffer = writer(raw) if raw.writable() else io.BufferedReader(raw)
        if self.text is None:
            return buffer
        file = io.TextIOWrapper(buffer, *self.text)
        vars(file)["mode"] = self.mode
        return file


def reduce(value: Any) -> Reduced | None:
    """Raises OSError or ValueError for a file of which no copy would act the same."""
    if stream := next((name for name in _STREAMS if getattr(sys, name, None) is value), None):
        return made_by(_stream, stream.strip("_"))
    if type(value) is _CSV_WRITER:
        (write,) = (one for one in gc.get_referents(value) if getattr(one, "__name__", None) == "write")
        return made_by(_csv_writer, write.__self__, {key: getattr(value.dialect, key) for key in _DIALECT})
    if type(value) not in (io.TextIOWrapper, io.FileIO, *_BUFFERS):
        return None
    is_text = type(value) is io.TextIOWrapper
    binary = value.buffer if is_text else value
    raw = binary.raw if type(binary) in _BUFFERS else binary
    if type(raw) is not io.FileIO:
        raise ValueError("it is not a file on a disk")
    text = (value.encoding, value.errors) if is_text else None
    file = _File(raw.name, getattr(value, "mode", raw.mode), binary is not raw, text)
    if value.closed or value.writable():
        return made_by(_discarding, file, value.closed, not value.closed and value.readable())
    # Asking a file that is written for its position would flush it, so that is asked only here.
    return made_by(_reopened, file, _path_of(raw), value.tell())


def _path_of(raw: io.FileIO) -> str:
    opened = os.fstat(raw.fileno())
    paths = [] if isinstance(raw.name, int) else [os.path.abspath(os.fsdecode(raw.name))]
    with contextlib.suppress(OSError):  # the working directory may have changed since
        paths.append(os.readlink(f"/proc/self/fd/{raw.fileno()}"))
    for path in paths if stat.S_ISREG(opened.st_mode) else ():
        if os.path.exists(path) and os.path.samestat(os.stat(path), opened):
            return path
    raise ValueError("it is a pipe, a device or a file that has been removed")


def _stream(name: str) -> object:
    return getattr(sys, name)


def _csv_writer(file: Any, dialect: dict[str, Any]) -> object:
    return csv.writer(file, **dialect)


def _reopened(file: _File, path: str, position: int) -> Any:
    opened = file.around(io.FileIO(path))
    opened.seek(position)
    return opened


class _Discarding(io.FileIO):
    """On a file with no name. The null device would refuse `os.fsync`, and its position never moves."""

    def _refuse(self, *_: object) -> NoReturn:
        stand_ins.refuse(f"the code reads {self.name!r}, a file that the kernel has open for writing")

    read = readall = readinto = _refuse


def _discarding(file: _File, is_closed: bool, is_readable: bool) -> Any:
    with tempfile.TemporaryFile() as nameless:
        opened = file.around(_Discarding(os.dup(nameless.fileno()), "r+" if is_readable else "w"))
    if is_closed:
        opened.close()
    return opened
