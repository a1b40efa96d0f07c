"""The public `Report`."""

from __future__ import annotations

import contextlib
import copy
import dataclasses
import os
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

from ipy_inductor import changed_files
from ipy_inductor.options import Options
from ipy_inductor.remedy.kept import Kept
from ipy_inductor.remedy.search import CURABLE, TUNABLE, check_budget, check_goal, check_source
from ipy_inductor.report.notices import Notices
from ipy_inductor.report.record import Failure, Finding, Goal, Progress, Record

from . import needed_sources

if TYPE_CHECKING:
    from ipy_inductor.remedy.fix import Fixer

_NO_GRAPH = "Inductor compiled no graph"
_GONE = (
    "calls and graphs are kept only until the next compile, and never in a file. "
    "Run the cell again with %%inductor_compile --fresh"
)
NOTHING_TO_WORK_ON = f"there is no call or graph to work on: {_GONE}"

Search = Literal["fix", "minimize", "profile", "tune"]


class Report:
    """What happened during one capture. It is complete once the capture has ended."""

    def __init__(self, record: Record) -> None:
        self._record = record
        self._kept = Kept()  # dropped at the next compile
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

    def fix(self, budget: float | None = None, *, allow_effects: bool | None = None) -> None:
        """Search for workarounds to the first failure or, with none, to the findings.

        Fills in their `workarounds`, `attempts` and `fix_note`. It runs your code again, in workers, for at most
        `budget` seconds: by default 120, and more for a large model. Raises ValueError if the report has nothing
        to work on.
        """
        check_budget(budget)
        self._require("fix")
        with self._changing("The search for a workaround"):
            self._fixer(budget, allow_effects).fix()

    def prove(self, code: str, budget: float | None = None, *, allow_effects: bool | None = None) -> bool:
        """Prove a fix of your own for the first failure or finding: Python that runs before your code, in a worker.

        A fix that passes joins the `workarounds`, and `fix_note` says what came of any other. Returns whether it
        passed. Raises ValueError if the code is not Python, or if the report has nothing to work on.
        """
        check_budget(budget)
        check_source(code)
        return self._prove(code, {}, budget, allow_effects)

    def _prove(
        self, code: str, files: Mapping[str, str], budget: float | None, allow_effects: bool | None = None
    ) -> bool:
        """`files` has the whole new text of those that the fix edits."""
        self._require("fix")
        from ipy_inductor.bridge.replay.change import Text

        with self._changing("The proof"):
            return self._fixer(budget, allow_effects).prove(code, [Text(*one) for one in files.items()])
        return False

    def minimize(
        self, budget: float | None = None, with_data: bool = False, *, allow_effects: bool | None = None
    ) -> None:
        """Shrink the first failure to a standalone script, within a budget as for `fix`.

        Fills in that failure's `repro` and `repro_note`. The script's inputs are random unless `with_data`.
        Raises ValueError if the report has nothing to work on.
        """
        check_budget(budget)
        self._require("minimize")
        from ipy_inductor.remedy.minimize import minimize

        options = self._options(allow_effects)
        with self._changing("Minimizing"):
            minimize(self.failures[0], self._kept, options, budget, with_data, self._on_progress)

    def check(self, rtol: float | None = None, atol: float | None = None) -> None:
        """Compare the compiled graphs with eager, as `--check` would have.

        Fills in each graph's `check`; a difference becomes the first failure. Raises ValueError if the
        report no longer has its graphs.
        """
        options = dataclasses.replace(self._options(), rtol=rtol, atol=atol)
        if not self._kept.graphs:
            raise ValueError(f"there is nothing to check: {_GONE if self._record['graphs'] else _NO_GRAPH}")
        from ipy_inductor.remedy.check.afterwards import check_afterwards

        with self._changing("The check"):
            if captured := check_afterwards(self._record, self._kept.graphs, options, self._on_progress):
                if self._kept.failed_graph:
                    self._kept.failed_graph.unpin()
                captured.pin(options.max_trial_bytes)
                self._kept.failed_graph = captured
                self._record["options"].update(rtol=rtol, atol=atol)  # the searches judge as this did
                needed_sources.add_to(self._record)

    def profile(self, budget: float | None = None, *, allow_effects: bool | None = None) -> None:
        """Time the cell's steady work, or else the last call, eager against compiled, and each kernel.

        Fills in the record's `profile`, or else a notice that says why not; a slowdown becomes a finding. It runs your
        code many times, in a worker, within a budget as for `fix`. Raises ValueError if the report has no call.
        """
        check_budget(budget)
        self._require("profile")
        from ipy_inductor.remedy.profile import profile

        with self._changing("The profile"):
            profile(self._record, self._kept, self._options(allow_effects), budget, self._on_progress)

    def tune(
        self,
        goal: Goal | None = None,
        lossy: bool = False,
        budget: float | None = None,
        *,
        allow_effects: bool | None = None,
    ) -> None:
        """Measure other ways to compile the cell, or else the last call, and offer those that gain and match eager.

        `goal` is "speed", "compile-time" or "memory": by default speed, or compile time after a `slow_compile` finding.
        With `lossy` it also tries less precise arithmetic. Fills in the record's `tuning`, within `budget` seconds: by
        default 280, and more after a slow compile. Raises ValueError if the report has no call, or has failed.
        """
        check_goal(goal)
        check_budget(budget)
        if not isinstance(lossy, bool):
            raise ValueError(f"lossy must be True or False, not {lossy!r}")
        self._require("tune")
        from ipy_inductor.remedy.tune import Tuner

        options = self._options(allow_effects)
        with self._changing("Tuning"):
            Tuner(self._record, self._kept, options, budget, self._on_progress).tune(goal, lossy)

    def _fixer(self, budget: float | None, allow_effects: bool | None) -> Fixer:
        from ipy_inductor.remedy.fix import Fixer

        options, changed = self._options(allow_effects), lambda: self._on_change(self._record)
        return Fixer(self._record, self._kept, options, budget, self._on_progress, changed)

    def _why_not(self, search: Search) -> str | None:
        if search == "tune" and self.failed:
            return "only code that works can be tuned; %inductor_fix looks for a workaround"
        if search == "tune" and self._kept.ran_package and not self._kept.calls:
            return "a package is compiled already; only calls of torch.compile can be tuned"
        if search in ("profile", "tune"):
            can_run = self._kept.calls or self._kept.cell or self._kept.script
            return None if can_run else f"there is no call to time: {_GONE}"
        whole = self._kept.cell or self._kept.script
        if self.failures:
            return (
                None
                if self._kept.failed_graph or self._kept.calls or (whole and search == "fix")
                else NOTHING_TO_WORK_ON
            )
        if search == "fix" and any(finding["kind"] in CURABLE for finding in self.findings):
            return None if self._kept.calls or whole else NOTHING_TO_WORK_ON
        also = ", and no graph break or recompile" if search == "fix" else ""
        if search == "fix" and any(finding["kind"] in TUNABLE for finding in self.findings):
            return f"this report has no failure{also}; %inductor_tune works on its findings about speed"
        return f"this report has no failure{also}; --check looks for wrong results"

    def _require(self, search: Search) -> None:
        if reason := self._why_not(search):
            raise ValueError(reason)

    def _options(self, allow_effects: bool | None = None) -> Options:
        options = Options(**self._record["options"]) if self._kept else Options()
        return options if allow_effects is None else options.given(allow_effects=allow_effects)

    @contextlib.contextmanager
    def _changing(self, feature: str) -> Iterator[None]:
        try:
            with Notices(self._record).shield(feature), changed_files.hidden() as changed:
                for path in set(changed) & self._record["sources"].keys():
                    Notices(self._record).add(changed_files.notice(path))
                yield
        finally:
            self._on_change(self._record)

    def __repr__(self) -> str:
        from ipy_inductor.render.text import render_text

        return render_text(self._record)

    def _repr_mimebundle_(self, **_: list[str] | None) -> dict[str, str]:
        from ipy_inductor.render.live.view import mime_bundle

        return mime_bundle(self._record)
