"""Causes of a wrong gradient that come from compiling the backward ahead of time."""

from __future__ import annotations

import dataclasses
from typing import TYPE_CHECKING

import torch

from ipy_inductor.bridge.checking.own_backward import Backward
from ipy_inductor.bridge.checking.watched_call import WatchedCall
from ipy_inductor.bridge.recording import provenance
from ipy_inductor.bridge.replay import graph_variants
from ipy_inductor.bridge.replay.results import Results
from ipy_inductor.diagnose.evidence import Suspect
from ipy_inductor.remedy.search import Clock

if TYPE_CHECKING:
    from .mismatch import Mismatch

_PRODUCTS = ("linear", "mm", "matmul", "conv", "einsum", "attention")
_UNUSED = (
    "Eager skips the backward of an output that the loss does not use. Compiled code runs it with a gradient of zeros, "
    "and zero times infinity is NaN; given those zeros, eager has the same. Return that output with `.detach()`."
)


def unused_output(
    mismatch: Mismatch, watched: WatchedCall, gradients: Results, backward: Backward, clock: Clock
) -> bool:
    """Whether eager gives the kernel's gradients once each unused output has a gradient of zeros."""
    if all(one.isfinite().all() for one in gradients.values() if one.layout == torch.strided):
        return False
    outcome, found = watched.judge(gradients, dataclasses.replace(backward, fills_unused=True), clock.tick)
    if not outcome.passed or outcome.no_gradients or outcome.skipped:
        return False
    mismatch.rule, mismatch.hints = "unused_output", [_UNUSED]
    mismatch.cause = "an unused output's zero gradient turns into NaN"
    origin = found and found.source and found.source.origin
    mismatch.suspects = [Suspect(None, origin, guess=False)] if origin else []
    return True


def kept_wide(module: torch.fx.GraphModule) -> list[Suspect]:
    """The products that the forward computes in float32, though autocast is on around the call."""
    origins = [
        provenance.origin_of(node)
        for node in graph_variants.steps(module)
        if getattr(node.meta.get("example_value"), "dtype", None) == torch.float32
    ]
    products = [origin for origin in origins if any(word in origin.target for word in _PRODUCTS)]
    return [Suspect(None, origin, guess=len(products) > 1) for origin in products]
