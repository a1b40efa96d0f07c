"""The user's own expressions for the sizes and numbers that Dynamo and export know only as `u0`, `u1` and so on."""

from __future__ import annotations

import traceback
from collections.abc import Iterator

import torch
from torch._dynamo.symbolic_convert import InstructionTranslatorBase
from torch._dynamo.variables import SymNodeVariable, TensorVariable
from torch._subclasses.fake_tensor import FakeTensor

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
    found = {} if translators else _in_running_code(error)
    for translator in translators[-1:]:
        for source, number in _numbers(translator):
            if isinstance(number, torch.SymInt):
                found.setdefault(str(number), source)
    return found


def _in_running_code(error: BaseException) -> dict[str, str]:
    """Export runs the user's function itself, on fake tensors."""
    frames = (frame for frame, _ in traceback.walk_tb(error.__traceback__))
    users = [frame for frame in frames if user_code.is_user(frame.f_code.co_filename)]
    found: dict[str, str] = {}
    for name, value in users[-1].f_locals.items() if users else ():
        sizes = enumerate(value.shape) if isinstance(value, FakeTensor) else ()
        for source, number in [(name, value), *((f"{name}.shape[{dim}]", size) for dim, size in sizes)]:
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
