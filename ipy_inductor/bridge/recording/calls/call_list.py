"""The calls of one capture that made torch compile."""

from __future__ import annotations

import inspect
import sys
import traceback
from types import FrameType
from typing import TYPE_CHECKING, Any

from ipy_inductor import user_code

if TYPE_CHECKING:
    from ipy_inductor.bridge.recording.captured_graph import CapturedGraph

    from .kept_call import KeptCall

_MAX_CALLS = 24  # three times torch's recompile limit
_MAX_BYTES = 1 << 30  # of the arguments of those before the latest


class CallList(list["KeptCall"]):
    def keep_current(self) -> KeptCall | None:
        """The compiled call that this thread is in."""
        from .kept_call import new_on_stack

        if (found := new_on_stack(sys._getframe(1))) is None:
            return None
        call, is_new = found
        if is_new:
            self.append(call)
            while len(self) > _MAX_CALLS or sum(one.size for one in self[:-1]) > _MAX_BYTES:
                del self[0]
        return call

    def failed(self, graph: CapturedGraph | None) -> list[KeptCall]:
        """The call in which `graph`, or else Dynamo, or else compiled code failed, and those that led to it."""
        call = (
            graph.call
            if graph
            else next((one for one in self[::-1] if one.raised), self[-1] if self else None)
        )
        return self.leading_to(call) if call else []

    def leading_to(self, call: KeptCall) -> list[KeptCall]:
        """With the earlier calls of the same compiled function, which a recompile needs."""
        earlier = self[: self.index(call)] if call in self else []
        return [*(one for one in earlier if one.wrapper_id == call.wrapper_id), call]

    def let_go_of_models(self) -> None:
        frames = (frame for frame, _ in traceback.walk_stack(None)) if self else ()
        live = [_variables_of(frame) for frame in frames if user_code.is_user(frame.f_code.co_filename)]
        for call in self:
            call.let_go_of_models(live)


def _variables_of(frame: FrameType) -> dict[str, Any]:
    """Before Python 3.13, reading a function's variables leaves a copy on its frame that outlives a `del`."""
    snapshot, code = frame.f_locals, frame.f_code
    variables = dict(snapshot)
    if type(snapshot) is dict and code.co_flags & inspect.CO_OPTIMIZED and frame.f_trace is None:
        for name in (*code.co_varnames, *code.co_cellvars, *code.co_freevars):
            snapshot.pop(name, None)
    return variables
