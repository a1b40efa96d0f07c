"""What Dynamo said while it compiled one frame, as plain values."""

from __future__ import annotations

import dataclasses
import itertools
import linecache
import re

from ipy_inductor import user_code

from ..evidence import Origin, Place

_RESUME = re.compile(r"torch_dynamo_resume_in_(.*?)(?:_at_\d+)+$")


def is_model_wrapper(function: Place) -> bool:
    return function[2] == "inner" and function[0].endswith("external_utils.py")


def outside(call_site: Origin) -> Origin:
    """Up to the call of the compiled function. The frames within it are Dynamo's, and stand at their `def`."""
    stack = itertools.takewhile(lambda place: place[2] != "compile_wrapper", call_site.stack)
    return call_site._replace(stack=tuple(stack))


@dataclasses.dataclass
class TracedFrame:
    function: Place  # its `def`
    call_site: Origin
    owner: str | None = None  # the class of its `self`
    wraps: str | None = None  # the name of the function, if this is only a decorator's wrapper
    is_new_model: bool = False  # torch's own modules all start in one wrapper, so each "recompiles" that
    breaks: list[str] = dataclasses.field(default_factory=list)  # torch's text of each
    guards: list[str] = dataclasses.field(default_factory=list)  # one for each older version, latest first
    value: str | None = None  # what the first of those guards found, as source text
    spellings: dict[str, str] = dataclasses.field(default_factory=dict)  # "args[1]" -> "input_ids"
    # If that guard is on the keyword arguments as a whole: how they differ from those of the version before.
    new_keywords: list[str] = dataclasses.field(default_factory=list)
    dropped_keywords: list[str] = dataclasses.field(default_factory=list)
    is_called_differently: bool = False  # that guard is on the number of `*args` or of `**kwargs`
    gave_up: str | None = None  # torch's reason for running the frame in eager
    gave_up_at: tuple[Place, ...] = ()

    @property
    def name(self) -> str:
        """Of the function as its author wrote it."""
        resumed = _RESUME.match(self.function[2])
        name = self.wraps or (resumed[1] if resumed else self.function[2])
        return f"{self.owner}.{name}" if self.owner else name

    @property
    def is_outermost(self) -> bool:
        """Whether its arguments are the user's own, and not what is left over after a graph break."""
        inside = self.call_site.stack[len(outside(self.call_site).stack) :]
        libraries = (user_code.is_torch(file) or user_code.is_ours(file) for file, _, _ in inside)
        return not _RESUME.match(self.function[2]) and all(libraries)

    @property
    def caller(self) -> Place | None:
        """The user's line that called the compiled function."""
        return next(
            (place for place in reversed(outside(self.call_site).stack) if user_code.is_user(place[0])), None
        )

    @property
    def callers(self) -> list[Place]:
        """The user's lines from `caller` on. A frame that Dynamo has rewritten may stand at its `def`."""
        inside = self.call_site.stack[len(outside(self.call_site).stack) :]
        users = [place for place in inside if user_code.is_user(place[0])]
        calls = [one for one in users if not linecache.getline(*one[:2]).lstrip().startswith(("def ", "@"))]
        return [*filter(None, [self.caller]), *calls]

    def traced_part(self, stack: list[Place]) -> tuple[Place, ...]:
        """Torch puts the frame's callers before the stack that it was tracing."""
        callers = {place[:2] for place in self.call_site.stack}
        return (*itertools.dropwhile(lambda place: place[:2] in callers, stack[:-1]), *stack[-1:])
