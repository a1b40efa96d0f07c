"""How an experiment departs from what the kernel did."""

from __future__ import annotations

import dataclasses
from typing import Literal

from .chance import Randomness
from .change import Change
from .compare import Tolerance

FEW_CALLS = 4

# Torch's own, each with one more layer of the compiler than the one before.
Backend = Literal["eager", "aot_eager", "aot_eager_decomp_partition", "inductor"]


@dataclasses.dataclass(frozen=True)
class Variant:
    change: Change = dataclasses.field(default_factory=Change)
    tolerance: Tolerance = dataclasses.field(default_factory=Tolerance)
    compiler: Literal["dynamo", "inductor"] = "inductor"  # with Dynamo alone, nothing is compared
    backend: Backend = "inductor"  # any other takes the place of the subject's own
    reference: bool = True  # the unchanged subject first runs in eager
    backward: bool = True  # is run if the subject leaves one undone
    randomness: Randomness = "own"
    # Cache keys leave out lowerings and fallbacks, so only a change that renews the keys may "share".
    caches: Literal["ignore", "read", "share"] = "ignore"
    # A statement of a cell is cut short once it has called one compiled function this often. With no reference to keep
    # in step with, it goes on for as long as it compiles.
    calls: int = FEW_CALLS
    quiet_seconds: float = 0.0  # and then for this long after its last compile
    steps: int | None = None  # only this many of a graph's steps
    list_operators: bool = False
    list_graphs: bool = False
    list_flags: bool = False
    compares_containers: bool = False  # a list is no tuple; only the user's own fix may confuse them
    measures_error: bool = False
    max_error: float | None = None  # for a change that gives up precision: the measured error alone decides
    measures_work: bool = False  # with Dynamo alone: how much of it is in graphs
    weighs_rounding: bool = False  # says whether rounding explains a difference, whatever the tolerance
