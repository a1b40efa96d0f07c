"""All that the kernel and a worker say to each other: a job goes out, and events come back."""

from __future__ import annotations

import abc
import dataclasses
from collections.abc import Callable
from typing import Generic, Literal, TypeVar

Result = TypeVar("Result")
Stream = Literal["stdout", "stderr"]
RawFrame = tuple[str, int, str]  # file, line, function


class Job(abc.ABC, Generic[Result]):
    """Made in the kernel and pickled, with its fields as its arguments."""

    @abc.abstractmethod
    def run(self) -> Result:
        """Called in the worker."""


class Preparation(abc.ABC):
    """Work that many jobs would each begin with. It is done once, in a process from which their workers are forked.

    It only saves time: where it cannot be done, the jobs run without it.
    """

    @abc.abstractmethod
    def covers(self, other: Preparation) -> bool:
        """Whether its workers will do for a job that asks for `other`."""

    @abc.abstractmethod
    def perform(self) -> None: ...

    @abc.abstractmethod
    def suits_a_fork(self) -> bool:
        """Asked afterwards, in a fork."""


class Event:
    """What the kernel learns while a job runs. Jobs add kinds of their own."""


Listener = Callable[[Event], None]


class Waiting(Event):
    """Nothing has happened for a moment. A listener may raise to stop the job."""


@dataclasses.dataclass
class RawOutput(Event):
    stream: Stream
    lines: list[str]


@dataclasses.dataclass
class Printed(Event):
    """By the user's code or a library's, not by torch's own. The same text also comes as raw output."""

    stream: Stream
    text: str


@dataclasses.dataclass
class Logged(Event):
    fields: dict[str, str | float | None]  # of the LogRecord


@dataclasses.dataclass
class WarningShown(Event):
    text: str
    lineage: list[tuple[str, str]]  # module and name of its category, then of the bases
    file: str
    line: int


class Question(Event, Generic[Result]):
    """The job waits while the listener sets `answer`."""

    answer: Result | None = None


# The rest steer the conversation, and reach no listener.


class Accepted(Event):
    pass


@dataclasses.dataclass
class StackSample(Event):
    frames: list[RawFrame]  # outermost first
    inspection: Event | None  # what the job read from the live frames


@dataclasses.dataclass
class HelperDied(Event):
    name: str
    code: int


@dataclasses.dataclass
class Done(Event, Generic[Result]):
    result: Result
    reusable: bool


@dataclasses.dataclass
class Failed(Event):
    summary: str
    traceback: str
