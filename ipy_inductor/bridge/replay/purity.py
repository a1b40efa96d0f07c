"""Whether a running function computes its result from its arguments alone, and does nothing else."""

from __future__ import annotations

import builtins
import dis
import re
from collections.abc import Mapping
from types import CodeType, FrameType, FunctionType, ModuleType
from typing import Any

import torch

_LIBRARIES = re.compile(r"(math|cmath|operator|itertools|functools|numpy|scipy|torch)(\.|$)")
# Names by which those libraries draw random numbers, use files, or read and change the process's state.
_WITH_STATE = re.compile(
    r"rand|seed|shuffle|load|save|file|text|txt|memmap|print|empty|cuda|config|backends|distributed|hub|"
    r"^(is|get|set|use)_|^[gs]eterr|^(grad|backward)$"
)
_BUILTINS = {
    *(abs, all, any, bool, complex, dict, divmod, enumerate, float, int, isinstance, len, list, map, max, min),
    *(pow, range, reversed, round, slice, sorted, str, sum, tuple, zip),
}  # fmt: skip
_REACHING_OUT = ("STORE_GLOBAL", "DELETE_GLOBAL", "IMPORT_NAME", "YIELD_VALUE")
_IMMUTABLE = (bool, int, float, str, type(None), torch.dtype, torch.device)


def is_pure_call(frame: FrameType) -> bool:
    """The frame is at its first line, so its variables are its arguments."""
    code = frame.f_code
    takes_values = all(map(_is_value, frame.f_locals.values()))
    return takes_values and not code.co_freevars and _is_pure(code, frame.f_globals, set())


def _is_value(argument: object) -> bool:
    if isinstance(argument, tuple):
        return all(map(_is_value, argument))
    return type(argument) in _IMMUTABLE or isinstance(argument, torch.Tensor)


def _is_pure(code: CodeType, names: Mapping[str, Any], seen: set[CodeType]) -> bool:
    if code in seen:
        return True
    seen.add(code)
    if any(map(_WITH_STATE.search, code.co_names)):
        return False
    for instruction in dis.get_instructions(code):
        if instruction.opname in _REACHING_OUT and not code.co_name.startswith("<"):
            return False
        if instruction.opname == "LOAD_GLOBAL":
            value = names.get(instruction.argval, getattr(builtins, instruction.argval, None))
            if not _is_stateless(value, seen):
                return False
    return all(_is_pure(one, names, seen) for one in code.co_consts if isinstance(one, CodeType))


def _is_stateless(value: Any, seen: set[CodeType]) -> bool:
    """A global number is not: no guard would notice that it has changed."""
    if isinstance(value, ModuleType):
        return bool(_LIBRARIES.match(value.__name__)) and not _WITH_STATE.search(value.__name__)
    if isinstance(value, type) and issubclass(value, Exception):
        return True
    if not callable(value) or isinstance(value, torch.nn.Module):
        return False
    home = f"{getattr(value, '__module__', None)}.{getattr(value, '__name__', '')}"
    if _LIBRARIES.match(home):
        return not any(map(_WITH_STATE.search, home.split(".")))
    if isinstance(value, FunctionType):
        has_plain_defaults = all(map(_is_value, value.__defaults__ or ()))
        return (
            has_plain_defaults and not value.__closure__ and _is_pure(value.__code__, value.__globals__, seen)
        )
    return any(value is one for one in _BUILTINS)
