"""How a recorder reaches the layers above it."""

from __future__ import annotations

import contextlib
from collections.abc import Callable
from contextlib import AbstractContextManager
from typing import TYPE_CHECKING

from ipy_inductor.options import Options
from ipy_inductor.report.record import Graph, Log, Progress, Stage, Warned

if TYPE_CHECKING:
    from .recorder import Recorder

# For code that is first run later: gives the capture under way then, or a new one, or None to stand down.
OpenRecorder = Callable[[Options], AbstractContextManager["Recorder | None"]]


class Observer:
    """Is told things as they happen."""

    def progress(self, progress: Progress | None) -> None:
        """None when nothing is being compiled."""

    def first_called(self) -> None:
        """A compiled function is about to run, for the first time in this capture."""

    def stage_entered(self, stage: Stage | None, process: str, graph: str | None) -> None:
        pass

    def graph_changed(self, entry: Graph) -> None:
        pass

    def logged(self, entry: Log) -> None:
        pass

    def warned(self, entry: Warned) -> None:
        pass

    def recorder_opener(self) -> OpenRecorder:
        """Compiled code keeps the result, so it must not keep this observer alive."""
        return lambda options: contextlib.nullcontext()
