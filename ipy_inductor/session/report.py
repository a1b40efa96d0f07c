"""The public `Report`."""

from __future__ import annotations

import copy
import os
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Any

from ipy_inductor.report.record import Progress, Record

if TYPE_CHECKING:
    from ipy_inductor.bridge.program import Program


class Report:
    """What happened during one capture. It is complete once the capture has ended."""

    def __init__(self, record: Record) -> None:
        self._record = record
        # What fix() and minimize() work on; dropped at the next compile.
        self._failed_program: Program | None = None
        self._programs: list[Program] = []
        # Set while a view shows this report.
        self._on_progress: Callable[[Progress], None] = lambda progress: None
        self._on_change: Callable[[Record], None] = lambda record: None

    def to_dict(self) -> dict[str, Any]:
        """A copy of the record, ready for `json.dumps`."""
        return dict(copy.deepcopy(self._record))

    def save(self, path: str | os.PathLike[str], force: bool = False) -> Path:
        """Write a `.json`, `.html`, `.md` or `.log` file. An existing one is replaced only with `force`."""
        from ipy_inductor.render import export

        return export.save(self._record, path, force)

    @classmethod
    def load(cls, path: str | os.PathLike[str]) -> Report:
        """Open a report that was saved as `.json`. Raises ValueError for any other file."""
        from ipy_inductor.report import files

        return cls(files.load(path))

    def __repr__(self) -> str:
        from ipy_inductor.render.text import render_text

        return render_text(self._record)

    def _repr_mimebundle_(self, **_: Any) -> dict[str, str]:
        from ipy_inductor.render.view import mime_bundle

        return mime_bundle(self._record)
