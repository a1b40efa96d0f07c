"""Read and write reports as files."""

from __future__ import annotations

import json
import os
import uuid
from pathlib import Path
from typing import Any, cast

from .record import VERSION, Record
from .redact import redact
from .schema import ShapeError, validate

MAX_MEGABYTES = 256
MAX_DEPTH = 32
MAX_ITEMS = 2_000_000

_CHUNK_CHARS = 1 << 20
_KEYS_PER_OBJECT = 12  # more than the record's plentiful objects have: logs, links and nodes

_TOO_DEEP = f"is nested more than {MAX_DEPTH} levels deep, the limit for a report"


class ReportFileError(ValueError):
    """A file cannot be opened as a report. The text is one line that says why."""


def dumps(record: Record) -> str:
    """The text of a `.json` report, redacted."""
    return json.dumps(redact(record), indent=1) + "\n"


def load(path: str | os.PathLike[str]) -> Record:
    """Open a `.json` report. Every view can show what this returns."""
    try:
        return _checked(_parse(Path(path).expanduser()))
    except ReportFileError as error:
        raise ReportFileError(f"{os.fspath(path)} {error}") from None


def write_atomic(path: str | os.PathLike[str], text: str, force: bool = False) -> None:
    """Write `text` so that `path` holds either all of it or what it held before."""
    target = Path(path)
    temporary = target.parent / f".{uuid.uuid4().hex}.tmp"
    try:
        with temporary.open("x", encoding="utf-8", errors="replace", newline="") as file:
            file.write(text)
            file.flush()
            os.fsync(file.fileno())
        if force:
            os.replace(temporary, target)
        else:
            _move_unless_taken(temporary, target)
    except FileExistsError:
        raise FileExistsError(f"{target} exists; use --force (force=True) to overwrite it") from None
    except OSError as error:
        # The temporary file's name would mean nothing to the user.
        reason = error.strerror if target.parent.exists() else "Its folder does not exist"
        raise OSError(error.errno, reason, str(target)) from None
    finally:
        if os.path.lexists(temporary):
            temporary.unlink()


def _move_unless_taken(source: Path, target: Path) -> None:
    try:
        os.link(source, target)
    except OSError:
        # Either the name is taken, or this file system has no hard links.
        if os.path.lexists(target):
            raise FileExistsError from None
        os.replace(source, target)


def _read(path: Path) -> bytes:
    limit = MAX_MEGABYTES * 2**20
    with path.open("rb") as file:
        # A pipe or a device has no size, so the read is bounded too.
        if os.fstat(file.fileno()).st_size <= limit and len(content := file.read(limit + 1)) <= limit:
            return content
    raise ReportFileError(f"is larger than {MAX_MEGABYTES} MB, the limit for a report")


def _parse(path: Path) -> Any:
    try:
        text = _decode(_read(path))
        if _too_many_items(text):
            raise ReportFileError(f"has more than {MAX_ITEMS:,} items, the limit for a report")
        return json.loads(text)
    except ReportFileError:
        raise
    except RecursionError:
        raise ReportFileError(_TOO_DEEP) from None
    except json.JSONDecodeError as error:
        if not error.doc.lstrip().startswith("{"):
            raise ReportFileError("is not a report: only reports saved as .json can be opened") from None
        problem = error.msg.removesuffix(" at")
        raise ReportFileError(f"is damaged: {problem} at line {error.lineno}, column {error.colno}") from None
    except UnicodeDecodeError as error:
        raise ReportFileError(f"is damaged or not a report: byte {error.start} is not text") from None
    except ValueError:
        raise ReportFileError("is damaged: it holds a number that is too long") from None


def _decode(content: bytes) -> str:
    return content.decode(json.detect_encoding(content), "surrogatepass")


def _too_many_items(text: str) -> bool:
    """Counted before parsing, since three bytes of "[]," take 25 times that in memory.

    An item is one of a list's, or a key beyond those that the record's objects have.
    """
    items = spare_keys = 0
    in_string, carried = False, ""
    for start in range(0, len(text), _CHUNK_CHARS):
        chunk = (carried + text[start : start + _CHUNK_CHARS]).replace("\\\\", "").replace('\\"', "")
        carried = "\\" if chunk.endswith("\\") else ""
        pieces = chunk.split('"')
        syntax = "".join(pieces[in_string::2])
        in_string ^= len(pieces) % 2 == 0
        objects, keys = syntax.count("{"), syntax.count(":")
        items += syntax.count("[") + objects + syntax.count(",") - keys
        spare_keys += keys - _KEYS_PER_OBJECT * objects
        if items + max(spare_keys, 0) > MAX_ITEMS:
            return True
    return False


def _checked(data: Any) -> Record:
    version = data.get("version") if isinstance(data, dict) else None
    if version is None or data.keys().isdisjoint({"failures", "graphs"}):
        raise ReportFileError("is JSON, but not an ipy_inductor report")
    if type(version) is not int or version < 1:
        raise ReportFileError(f"is damaged: version should be a whole number from 1, not {version!r:.40}")
    if version > VERSION:
        raise ReportFileError(
            f"has report format {version}, newer than the {VERSION} that this release reads; "
            "upgrade ipy_inductor"
        )
    # Once VERSION is raised, records of older versions are brought up to date here, before they are checked.
    has_only_words = "not_profiled" not in data
    try:
        validate(data)
    except ShapeError as error:
        raise ReportFileError(f"is damaged: {error}") from None
    if _too_deep(data):
        raise ReportFileError(_TOO_DEEP)
    record = cast(Record, data)
    if has_only_words:
        _fill_in_from_words(record)
    return record


def _fill_in_from_words(record: Record) -> None:
    """Earlier releases had no keys for these facts. Their words can no longer change."""
    record["not_profiled"] = next(
        (one for one in record["notices"] if one.startswith("Not profiled: ")), None
    )
    for graph in record["graphs"]:
        graph["earlier"] = graph["id"].startswith("compiled earlier")


def _too_deep(data: dict[str, Any]) -> bool:
    level: list[Any] = [data]
    for _ in range(MAX_DEPTH):
        level = [
            child
            for parent in level
            for child in (parent.values() if isinstance(parent, dict) else parent)
            if isinstance(child, (dict, list))
        ]
    return bool(level)
