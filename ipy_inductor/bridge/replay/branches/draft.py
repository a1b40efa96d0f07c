"""One way to write a branch, and the words for how it differs from the original."""

from __future__ import annotations

import enum
from typing import Literal, NamedTuple

from .conditions import Limit

Form = Literal["where", "cond", "check", "never"]


class Difference(enum.Enum):
    RANDOM = "Random numbers are drawn for the side not taken too, so a seed gives other ones afterwards."
    DRAW = "The condition no longer draws its random number, so a seed gives other ones afterwards."
    DTYPE = "The sides give different dtypes, and the result now always has the wider one."
    SHAPE = "The sides give different shapes, and the result is now always broadcast to the larger one."
    NUMBER = "A result that was a Python number is now a tensor."
    NAN = "NaN or infinity on the side not taken can make the gradients NaN."
    INPUTS = "An input that only the side not taken uses gets a gradient of zeros in place of None."
    PARAMETERS = (
        "A parameter that only the side not taken uses gets a gradient of zeros in place of None, "
        "so weight decay and momentum move it."
    )
    SKIPPED = "The statements before the `raise` no longer run."
    WRITES = "Tensors that are written after the check may be written even when it fails."
    HANDLER = "A handler inside the compiled code no longer sees the exception."


class Draft(NamedTuple):
    form: Form
    code: str
    differences: frozenset[Difference] = frozenset()
    limits: tuple[Limit, ...] = ()  # not yet in the code; they speak only of the frame's own variables
