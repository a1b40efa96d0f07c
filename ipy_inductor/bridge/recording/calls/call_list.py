"""The calls of one capture that made torch compile."""

from __future__ import annotations

import ast
import functools
import inspect
import linecache
import sys
import traceback
import warnings
from types import FrameType
from typing import TYPE_CHECKING, Any

from ipy_inductor import user_code

if TYPE_CHECKING:
    from ipy_inductor.bridge.recording.captured_graph import CapturedGraph

    from .kept_call import KeptCall

_MAX_CALLS = 24  # three times torch's recompile limit
_MAX_BYTES = 1 << 30  # of the arguments of those before the latest, and again of their models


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
            self._make_way()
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
        same = (one for one in earlier if one.wrapper_id == call.wrapper_id and not one.holding.is_gone)
        return [*same, call]

    def let_go_of_models(self) -> None:
        """Hold weakly those that the user's names lead to. A temporary has only us."""
        if not self:
            return
        from . import reachable

        live = [_variables_of(frame) for frame in _users_frames()]
        for call in self:
            names = (pair for variables in (call.namespace, *live) for pair in list(variables.items()))
            call.holding.loosen(reachable.values_in(names))

    def _make_way(self) -> None:
        """While the code still runs. It may delete a model, or go through many that are too large to keep.

        Other models stay held, since a function's are otherwise gone by the time that the user asks.
        """
        from ipy_inductor.bridge.carry.storages import storage_bytes

        to_delete = []
        for frame in _users_frames():
            drops = _drops_in("".join(linecache.getlines(frame.f_code.co_filename)))
            if names := [name for name, line in drops if line >= (frame.f_lineno or 0)]:
                variables = {**frame.f_globals, **_variables_of(frame)}
                to_delete += [variables[name] for name in names if name in variables]
        if to_delete:
            self[-1].holding.loosen(to_delete)
        if storage_bytes(one for call in self[:-1] for one in call.holding.own_parameters()) > _MAX_BYTES:
            for call in self[:-1]:
                call.holding.loosen(call.holding.models())


def _users_frames() -> list[FrameType]:
    return [frame for frame, _ in traceback.walk_stack(None) if user_code.is_user(frame.f_code.co_filename)]


@functools.lru_cache(maxsize=16)
def _drops_in(source: str) -> list[tuple[str, int]]:
    """The names in its `del` statements and those that it sets to None, each with the last line before that."""
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            tree = ast.parse(source)
    except (SyntaxError, ValueError):  # the file has changed since it was loaded
        return []
    drops = []
    for node in ast.walk(tree):
        match node:
            case ast.Delete(targets=targets):
                line = sys.maxsize  # wherever it is: a loop may begin with it
            case ast.Assign(targets=targets, value=ast.Constant(value=None)):
                line = node.lineno  # one that is further up only declares the name
            case _:
                continue
        names = (one for target in targets for one in ast.walk(target) if isinstance(one, ast.Name))
        drops += [(name.id, line) for name in names]
    return drops


def _variables_of(frame: FrameType) -> dict[str, Any]:
    """Before Python 3.13, reading a function's variables leaves a copy on its frame that outlives a `del`."""
    snapshot, code = frame.f_locals, frame.f_code
    variables = dict(snapshot)
    if type(snapshot) is dict and code.co_flags & inspect.CO_OPTIMIZED and frame.f_trace is None:
        for name in (*code.co_varnames, *code.co_cellvars, *code.co_freevars):
            snapshot.pop(name, None)
    return variables
