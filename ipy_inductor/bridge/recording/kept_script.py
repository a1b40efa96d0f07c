"""A script or a test that a worker can start again. It holds nothing of what the first run made."""

from __future__ import annotations

import abc
import contextlib
import dataclasses
import os
import sys
from collections.abc import Callable, Mapping

from ipy_inductor.bridge import variables

Statement = Callable[..., contextlib.AbstractContextManager[None]]


class Restartable(abc.ABC):
    """Is pickled for each job."""

    @abc.abstractmethod
    def restart(self, first: Callable[[], None], sources: Mapping[str, str], statement: Statement) -> None:
        """In a worker, whose imports already see `sources`, the edited files. Raises what the user's code raises.

        `first` runs a workaround's code. A loop inside a `statement` may be cut short, and what follows still runs.
        """


@dataclasses.dataclass
class KeptScript:
    """Make it before the program starts."""

    program: Restartable
    obstacle: str | None = None  # a clause that says why it cannot be started again
    variables: dict[str, str] = dataclasses.field(default_factory=variables.job_variables)
    directory: str = dataclasses.field(default_factory=os.getcwd)
    path: list[str] = dataclasses.field(default_factory=lambda: list(sys.path))
