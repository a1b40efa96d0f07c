"""Rewrite a branch in this process, from a real frame."""

import sys

from ipy_inductor.bridge.replay.branches import Rewriter

from . import cases


class _Enough(BaseException):
    pass


def visit(run, path, line, visitor, times=1):
    """What the visitor says at the first arrivals at that line."""
    found = []

    def on_line(frame, event, _):
        if event == "line" and frame.f_lineno == line:
            found.append(visitor(frame))
            if len(found) == times:
                raise _Enough
        return on_line

    earlier = sys.gettrace()
    sys.settrace(lambda frame, *_: on_line if frame.f_code.co_filename == path else None)
    try:
        run()
    except _Enough:
        pass
    finally:
        sys.settrace(earlier)
    return found


def drafts_for(source, line, call):
    """`source` defines `f`, and `call` takes its globals."""
    names = cases.execute(source)
    path = names["f"].__code__.co_filename
    (drafts,) = visit(lambda: call(names), path, line, Rewriter(source, line))
    return drafts
