"""Raise our exceptions from inside a compile."""

from __future__ import annotations

import functools
import sys
from typing import TypeVar

from ipy_inductor.errors import InductorCompileError

_Error = TypeVar("_Error", bound=InductorCompileError)


@functools.cache
def passing_through_torch(kind: type[_Error]) -> type[_Error]:
    """Dynamo wraps every exception of a backend but its own, which would defeat `except CompileCrash`."""
    theirs = getattr(sys.modules.get("torch._dynamo.exc"), "ShortenTraceback", None)
    if theirs is None:
        return kind

    def initialise(self: _Error, *args: str) -> None:
        theirs.__init__(self, *args, first_useful_frame=None)

    members = {
        "__init__": initialise,
        "__module__": kind.__module__,
        "__reduce__": lambda self: (kind, self.args),
    }
    return type(kind.__name__, (kind, theirs), members)
