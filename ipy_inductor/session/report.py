"""The public `Report`."""

from __future__ import annotations

import contextlib
import copy
import dataclasses
import os
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any

from ipy_inductor.bridge.recording.call_list import CallList
from ipy_inductor.options import Options
from ipy_inductor.remedy.search import BUDGET, check_budget
from ipy_inductor.report.record import Failure, Finding, Progress, Record

from . import needed_sources

if TYPE_CHECKING:
    from ipy_inductor.bridge.recording.captured_graph import CapturedGraph

_NO_GRAPH = "Inductor compiled no graph"
_GONE = (
    "graphs are kept only for a captured cell, until the next compile, and never in a file. "
    "Run the cell again with %%inductor_compile --fresh"
)
NOTHING_TO_WORK_ON = f"there is no graph to work on: {_GONE}"


class Report:
    """What happened during one capture. It is complete once the capture has ended."""

    def __init__(self, record: Record) -> None:
        self._record = record
        # What fix() and minimize() work on; dropped at the next compile.
        self._failed_captured: CapturedGraph | None = None
        self._captured_graphs: list[CapturedGraph] = []
        self._calls = CallList()
        # Set while a view shows this report.
        self._on_progress: Callable[[Progress | None], None] = lambda progress: None
        self._on_change: Callable[[Record], None] = lambda record: None

    @property
    def failed(self) -> bool:
        """Whether a failure stopped the capture. False if the code caught every one, or torch suppressed it."""
        return any(failure["handled"] is None for failure in self._record["failures"])

    @property
    def failures(self) -> list[Failure]:
        """The record's own, not a copy. The one that stopped the capture comes first."""
        return self._record["failures"]

    @property
    def findings(self) -> list[Finding]:
        """What did not stop the capture but may disappoint, worst first. The record's own, not a copy."""
        return self._record["findings"]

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

    def fix(self, budget: float = BUDGET) -> None:
        """Search for at most `budget` seconds for a change that cures the first failure.

        Fills in that failure's `workarounds`, `attempts` and `fix_note`. Raises ValueError if the report has
        no failed graph to work on.
        """
        check_budget(budget)
        failure, captured = self._failed()
        from ipy_inductor.remedy.fix import fix

        with self._changing():
            fix(failure, captured, self._options(), budget, self._on_progress)

    def minimize(self, budget: float = BUDGET, with_data: bool = False) -> None:
        """Shrink the first failure to a standalone script, in at most `budget` seconds.

        Fills in that failure's `repro` and `repro_note`. The script's inputs are random unless `with_data`.
        Raises ValueError if the report has no failed graph to work on.
        """
        check_budget(budget)
        failure, captured = self._failed()
        from ipy_inductor.remedy.minimize import minimize

        with self._changing():
            minimize(failure, captured, self._options(), budget, with_data, self._on_progress)

    def check(self, rtol: float | None = None, atol: float | None = None) -> None:
        """Compare the compiled graphs with eager, as `--check` would have.

        Fills in each graph's `check`; a difference becomes the first failure. Raises ValueError if the
        report no longer has its graphs.
        """
        options = dataclasses.replace(self._options(), rtol=rtol, atol=atol)
        if not self._captured_graphs:
            raise ValueError(f"there is nothing to check: {_GONE if self._record['graphs'] else _NO_GRAPH}")
        from ipy_inductor.remedy.check import check_afterwards

        with self._changing():
            if captured := check_afterwards(self._record, self._captured_graphs, options, self._on_progress):
                if self._failed_captured:
                    self._failed_captured.unpin()
                captured.pin(options.max_trial_bytes)
                self._failed_captured = captured
                self._record["options"].update(rtol=rtol, atol=atol)  # the searches judge as this did
                needed_sources.add_to(self._record)

    def _release(self) -> None:
        if self._failed_captured:
            self._failed_captured.unpin()
        for graph in filter(None, (*self._captured_graphs, self._failed_captured)):
            graph.call = None  # compiled code can keep its graph for good
        self._captured_graphs, self._failed_captured, self._calls = [], None, CallList()

    def _failed(self) -> tuple[Failure, CapturedGraph]:
        if not self._record["failures"]:
            raise ValueError("this report has no failure; --check looks for wrong results")
        failure = self._record["failures"][0]
        if failure["stage"] == "trace":
            raise ValueError("Dynamo failed before it had captured a graph, so there is none to work on")
        if self._failed_captured is None:
            raise ValueError(NOTHING_TO_WORK_ON)
        return failure, self._failed_captured

    def _options(self) -> Options:
        recorded = self._record["options"] if self._captured_graphs or self._failed_captured else {}
        return Options(**recorded)

    @contextlib.contextmanager
    def _changing(self) -> Iterator[None]:
        try:
            yield
        finally:
            self._on_change(self._record)

    def __repr__(self) -> str:
        from ipy_inductor.render.text import render_text

        return render_text(self._record)

    def _repr_mimebundle_(self, **_: list[str] | None) -> dict[str, str]:
        from ipy_inductor.render.view import mime_bundle

        return mime_bundle(self._record)
