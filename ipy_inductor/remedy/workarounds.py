"""The changes that may get a graph past a fault."""

from __future__ import annotations

import dataclasses
from typing import NamedTuple

from ipy_inductor.bridge.recording.captured_graph import CapturedGraph
from ipy_inductor.bridge.replay import settings
from ipy_inductor.bridge.replay.outcome import Outcome, Use
from ipy_inductor.diagnose.evidence import Suspect
from ipy_inductor.report.record import Failure

from .search import suspicion


@dataclasses.dataclass(frozen=True)
class Candidate:
    title: str
    code: str
    cost: str


class _Switch(NamedTuple):
    key: str
    value: int
    title: str
    cost: str
    device: str | None = None


# Narrowest first. None of them stops Inductor from generating code.
_SWITCHES = (
    _Switch("cpp.simdlen", 1, "Generate C++ without vector types", "Kernels can be far slower", "cpu"),
    _Switch("max_fusion_size", 1, "Do not fuse loops", "More kernels run, with more memory traffic"),
    _Switch("inplace_buffers", False, "Do not compute in place", "Graphs take more memory"),
    _Switch("allow_buffer_reuse", False, "Do not reuse buffers", "Graphs allocate more often"),
    _Switch("pattern_matcher", False, "Turn off pattern matching", "Patterns like attention stay unfused"),
    _Switch("layout_optimization", False, "Keep eager's memory layouts", "Convolutions can be slower"),
    _Switch("split_reductions", False, "Do not split reductions", "Long reductions are less parallel", "gpu"),
    _Switch("triton.persistent_reductions", False, "Loop in every reduction", "Short ones are slower", "gpu"),
    _Switch("joint_graph_constant_folding", False, "Do not fold constants", "Each call computes them"),
    _Switch("emulate_precision_casts", True, "Round as eager does", "Half-precision kernels do extra casts"),
    _Switch("realize_opcount_threshold", 1, "Store intermediate results", "There is more memory traffic"),
)  # fmt: skip
# Seldom at fault, and costly to leave unfused.
_EVERYWHERE = (
    "add", "sub", "mul", "div", "clone", "full", "convert_element_type", "_to_copy",
    "view", "reshape", "expand", "permute", "t", "transpose", "slice", "select", "squeeze", "unsqueeze",
)  # fmt: skip


def fallback(operators: list[str]) -> Candidate:
    names = " and ".join(name.removesuffix(".default") for name in operators)
    if len(operators) > 3:
        names = f"{len(operators)} operators"
    return Candidate(
        f"Let ATen run {names}",
        settings.fallback_code(operators),
        f"Each use of {names} runs unfused, in ATen's own kernel",
    )


def switches(captured: CapturedGraph) -> list[Candidate]:
    device = "gpu" if captured.uses_gpu else "cpu"
    return [
        Candidate(
            f"{switch.title} ({switch.key} = {switch.value})",
            settings.switch_code(switch.key, switch.value),
            switch.cost,
        )
        for switch in _SWITCHES
        if switch.device in (None, device) and settings.can_switch(captured.state, switch.key, switch.value)
    ]


def ranked_operators(failure: Failure, baseline: Outcome, bisected: list[Suspect]) -> list[str]:
    """The graph's operators, those that the failure points at first."""
    rank, named = suspicion(failure), (failure["operator"] or {"target": ""})["target"]

    def order(use: Use) -> tuple[int, ...]:
        name = use.operator.split(".")[1]
        return (
            use.operator != named,
            not any(use.origin.stack == suspect.origin.stack for suspect in bisected),
            rank(use.origin),
            use.backward != (baseline.phase == "backward"),
            name not in failure["headline"],
            name in _EVERYWHERE,
        )

    return list(dict.fromkeys(use.operator for use in sorted(dict.fromkeys(baseline.uses), key=order)))
