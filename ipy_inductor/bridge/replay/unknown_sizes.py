"""The user's own expressions for the sizes and numbers that Dynamo knows only as `u0`, `u1` and so on."""

from __future__ import annotations

import traceback
from collections.abc import Iterator

import torch
from torch._dynamo.symbolic_convert import InstructionTranslatorBase
from torch._dynamo.variables import SymNodeVariable, TensorVariable

from ipy_inductor import user_code


def as_source(error: BaseException) -> dict[str, str]:
    """By symbol, in the innermost function of the user's that Dynamo was tracing."""
    frames: Iterator[InstructionTranslatorBase] = (
        frame.f_locals.get("self") for frame, _ in traceback.walk_tb(error.__traceback__)
    )
    translators = [
        one
        for one in frames
        if issubclass(type(one), InstructionTranslatorBase) and user_code.is_user(one.f_code.co_filename)
    ]
    found: dict[str, str] = {}
    for translator in translators[-1:]:
        for source, number in _numbers(translator):
            if isinstance(number, torch.SymInt):
                found.setdefault(str(number), source)
    return found


def _numbers(translator: InstructionTranslatorBase) -> Iterator[tuple[str, int | torch.SymInt]]:
    for name, variable in translator.symbolic_locals.items():
        if type(variable) is SymNodeVariable:
            yield name, variable.sym_num
        elif type(variable) is TensorVariable:
            shape = getattr(variable.as_proxy().node.meta.get("example_value"), "shape", ())
            yield from ((f"{name}.shape[{dimension}]", size) for dimension, size in enumerate(shape))
