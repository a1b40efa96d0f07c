"""A script or a test that a worker can start again. It holds nothing of what the first run made."""

from __future__ import annotations

import abc
import dataclasses
import os
import sys
from collections.abc import Callable, Mapping
from typing import Protocol

from ipy_inductor.bridge import variables

from .statements import Statement


class Steps(Protocol):
    """What a replay does for a program that it starts again."""

    def run_workaround(self) -> None:
        """Its code, among the names of `__main__`."""

    def run_statement(self, run: Callable[[], None], statement: Statement | None = None) -> None:
        """A loop in it may be cut short, and what follows still runs. With `statement` it can be repeated."""


class Restartable(abc.ABC):
    """Is pickled for each job."""

    @abc.abstractmethod
    def restart(self, sources: Mapping[str, str], steps: Steps) -> None:
        """In a worker, whose imports already see `sources`, the edited files. Raises what the user's code raises."""


@dataclasses.dataclass
class KeptScript:
    """Make it before the program starts."""

    program: Restartable
    obstacle: str | None = None  # a clause that says why it cannot be started again
    variables: dict[str, str] = dataclasses.field(default_factory=variables.job_variables)
    directory: str = dataclasses.field(default_factory=os.getcwd)
    path: list[str] = dataclasses.field(default_factory=lambda: list(sys.path))
