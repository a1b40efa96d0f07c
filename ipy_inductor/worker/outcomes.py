"""The ways in which a job can end without a result."""

from __future__ import annotations

import dataclasses

from .messages import StackSample


@dataclasses.dataclass
class ExitEvidence:
    """What is known of a worker that is gone."""

    samples: list[StackSample] = dataclasses.field(default_factory=list)  # oldest first
    stack_dump: str = ""  # by faulthandler
    stderr: str = ""  # the end of this job's


class Unavailable(Exception):
    """No worker could do the job."""


class JobFailed(Unavailable):
    """The job let an exception escape. Its cause holds the worker's traceback."""


class Stopped(Exception):
    def __init__(self, message: str, exit_evidence: ExitEvidence) -> None:
        super().__init__(message)
        self.exit_evidence = exit_evidence


class Died(Stopped):
    def __init__(
        self, process: str, signal: str | None, code: int | None, exit_evidence: ExitEvidence
    ) -> None:
        how = f"was killed by {signal}" if signal else "died" if code is None else f"exited with code {code}"
        super().__init__(f"the {process} {how}", exit_evidence)
        self.signal = signal


class TimedOut(Stopped):
    def __init__(self, limit: float, seconds: float, exit_evidence: ExitEvidence) -> None:
        super().__init__(f"stopped after {limit:g} s", exit_evidence)
        self.limit, self.seconds = limit, seconds


class Interrupted(KeyboardInterrupt):
    def __init__(self, exit_evidence: ExitEvidence) -> None:
        super().__init__()
        self.exit_evidence = exit_evidence
