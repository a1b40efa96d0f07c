"""`--fresh`: compile again whatever the cell calls, and leave other compiled code alone."""

from __future__ import annotations

import contextlib
import sys
import weakref
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

from ipy_inductor.bridge import patch_points
from ipy_inductor.bridge.patching import Patch, Patches

if TYPE_CHECKING:
    from torch._C._dynamo.guards import RootGuardManager
    from torch._dynamo.guards import GuardManagerWrapper

REASON = "--fresh asked for a new compile"
_GUARD = "_ipy_inductor_fresh_guard"


class _FreshGuard:
    """A last guard on an entry of Dynamo's cache. Reaching it shows that the cell would use that entry.

    Resetting by code object would not do: the instances of a class, and all of torch.nn's modules, share one.
    """

    def __init__(self, manager: GuardManagerWrapper) -> None:
        self._manager = weakref.ref(manager)
        self.armed = False
        self.retired = False

    def __call__(self, frame_locals: dict[str, Any]) -> bool:
        if self.armed and not self.retired:
            self.retired = True
            # An entry that was made for another object does not count towards the recompile limit.
            if manager := self._manager():
                manager.id_matched_objs = {REASON: weakref.ref(_FreshGuard)}
        return not self.retired


# Both of the on-disk caches look for entries here. They still store what is compiled.
PATCHES = Patches(Patch(patch_points.CACHE_CANDIDATES, lambda *args, **kwargs: iter(())))


@contextlib.contextmanager
def bypassing_dynamos_cache() -> Iterator[None]:
    guards = list(_guards())
    for guard in guards:
        guard.armed = True
    try:
        yield
    finally:
        for guard in guards:
            guard.armed = False


def _guards() -> Iterator[_FreshGuard]:
    if "torch._dynamo.convert_frame" not in sys.modules:
        return
    from torch._C._dynamo import eval_frame
    from torch._dynamo import convert_frame

    for code in filter(None, [reference() for reference in convert_frame.input_codes.seen]):
        entries = eval_frame._debug_get_cache_entry_list(code)
        if not entries:
            eval_frame.reset_code(code)  # Dynamo may have given up on it after a failure
        for manager in (entry.guard_manager for entry in entries):
            if getattr(manager, "diff_guard_root", None) is None:
                continue  # invalidated
            if _GUARD not in vars(manager):
                vars(manager)[_GUARD] = _FreshGuard(manager)
                _add_guard(manager.root, vars(manager)[_GUARD])
            yield vars(manager)[_GUARD]


def _add_guard(root: RootGuardManager, guard: _FreshGuard) -> None:
    try:
        root.add_epilogue_lambda_guard(guard, [REASON], None)
    except TypeError:  # older releases take no user stack
        root.add_epilogue_lambda_guard(guard, [REASON])
