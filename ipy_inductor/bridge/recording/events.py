"""What is learnt while Inductor compiles a graph, in whichever process it does."""

from __future__ import annotations

import dataclasses

from ipy_inductor.diagnose.evidence import NodeRow, Origin, Suspect
from ipy_inductor.report.record import Stage
from ipy_inductor.worker.messages import Event


@dataclasses.dataclass
class StageEntered(Event):
    stage: Stage


@dataclasses.dataclass
class FeatureMissing(Event):
    feature: str
    name: str  # what this torch lacks


@dataclasses.dataclass
class FeatureFailed(Event):
    """By a fault of ours."""

    feature: str
    summary: str
    traceback: str


@dataclasses.dataclass
class SuspectsSeen(Event):
    """The nodes that the compiler was at when its stack was sampled."""

    suspects: list[Suspect]


@dataclasses.dataclass
class GuardAdded(Event):
    """Lowering a node has narrowed a symbolic size."""

    expression: str
    origin: Origin


class LineMapEvent(Event):
    pass


@dataclasses.dataclass
class NodesListed(LineMapEvent):
    rows: list[NodeRow]


@dataclasses.dataclass
class KernelMapped(LineMapEvent):
    kernel: str
    statements: list[tuple[str, str]]  # text, node


@dataclasses.dataclass
class FusionListed(LineMapEvent):
    lines: list[tuple[str, str | None]]  # text, node
