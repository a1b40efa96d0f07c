"""Stop tracing between two operations.

An exception at any other moment can land inside one of torch's context managers. That one is then left to the
garbage collector, which restores its old dispatcher state at some later time, and every operator fails from then on.
"""

from __future__ import annotations

import sys
import traceback
from types import FrameType

from ipy_inductor import user_code

# What Dynamo calls for each instruction, and an interpreter of FX graphs for each node.
_STEPS = (("symbolic_convert.py", "step"), ("interpreter.py", "run_node"))
_EXPORT = ("_trace.py", "_non_strict_export")


def raise_at_next(error: type[BaseException], frame: FrameType | None) -> bool:
    """From a signal handler. False if the thread is not tracing, or has been asked before and reached no such point."""
    if sys.getprofile() is not None:
        cancel()
        return False
    if not any(_is(one, *_STEPS, _EXPORT) for one, _ in traceback.walk_stack(frame)):
        return False
    sys.setprofile(_Stop(error))
    return True


def cancel() -> None:
    if isinstance(sys.getprofile(), _Stop):
        sys.setprofile(None)


class _Stop:
    def __init__(self, error: type[BaseException]) -> None:
        self._error = error

    def __call__(self, frame: FrameType, event: str, argument: object) -> None:
        # Export runs the model's own code, which is between two operations whenever it calls one.
        is_models = event == "c_call" and not user_code.is_runtime(frame.f_code.co_filename)
        if is_models or (event == "call" and _is(frame, *_STEPS)):
            raise self._error  # which also ends the profiling


def _is(frame: FrameType, *functions: tuple[str, str]) -> bool:
    code = frame.f_code
    return any(code.co_name == name and code.co_filename.endswith(file) for file, name in functions)
