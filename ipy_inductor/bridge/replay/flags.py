"""Which of torch's switches a compile reads. One that it never reads cannot cure it."""

from __future__ import annotations

import sys
from collections.abc import Callable
from types import ModuleType
from typing import Any

from torch.utils import _config_module

from ipy_inductor import user_code
from ipy_inductor.bridge import patch_points
from ipy_inductor.bridge.patching import Patch
from ipy_inductor.worker import link

from .outcome import Flag, Outcome


def note_reads(outcome: Outcome) -> None:
    """For as long as the worker lasts."""
    flags: dict[Flag, None] = {}

    def read(original: Callable[[ModuleType, str], Any], module: ModuleType, key: str) -> Any:
        value = original(module, key)
        # What is read while an exception unwinds is torch's tidying up.
        if type(value) is bool and sys.exc_info()[1] is None and _is_by_the_compiler():
            flag = Flag(module.__name__, key, value)
            is_new = flag not in flags
            flags.pop(flag, None)
            flags[flag] = None
            outcome.flags = list(flags)
            if is_new:  # a crash may follow
                link.emit(outcome)
        return value

    Patch(patch_points.READ_SETTING, read).apply()


def _is_by_the_compiler() -> bool:
    """And not to copy, hash or patch the settings."""
    frame = sys._getframe(3)
    if frame.f_code.co_name == "__getattr__" and frame.f_back:  # of a group, such as `config.cpp`
        frame = frame.f_back
    path = frame.f_code.co_filename
    return path != _config_module.__file__ and not user_code.is_ours(path)
