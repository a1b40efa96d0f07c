"""What is known about a failure, as plain values."""

from __future__ import annotations

import dataclasses
from typing import NamedTuple

from ipy_inductor.report.record import Graph, Kind, Remark, Stage

Place = tuple[str, int, str]  # file, line, function


class Step(NamedTuple):
    file: str
    line: int
    function: str
    process: str


class Origin(NamedTuple):
    """Where an FX node was traced."""

    stack: tuple[Place, ...]  # outermost first
    module: str | None
    target: str
    guess: bool


class Suspect(NamedTuple):
    node: str | None
    origin: Origin
    guess: bool


class NodeRow(NamedTuple):
    name: str
    inputs: list[str]
    value: str
    captured_as: str  # the name of its ancestor in Dynamo's graph
    origin: Origin


@dataclasses.dataclass
class LineMap:
    nodes: dict[str, NodeRow] = dataclasses.field(default_factory=dict)
    # kernel -> text, node
    statements: dict[str, list[tuple[str, str]]] = dataclasses.field(default_factory=dict)
    captured: dict[str, Origin] = dataclasses.field(default_factory=dict)  # Dynamo's nodes, for cached code

    def clear(self) -> None:
        self.nodes.clear()
        self.statements.clear()


@dataclasses.dataclass
class Raised:
    type: str
    message: str
    steps: list[Step]  # outermost first
    link: str  # how the exception before it refers to it: "raised" (the first), "wrapped", "cause", "context"
    bases: tuple[str, ...] = ()  # the names of the exception's classes


@dataclasses.dataclass
class Evidence:
    kind: Kind
    stage: Stage | None  # the last one that was announced
    chain: list[Raised]  # outermost first
    exception: str = ""  # the type that reached the cell, if torch wrapped it further
    process: str = "kernel"
    callers: list[Step] = dataclasses.field(default_factory=list)
    call_site: Origin | None = None
    traced: list[Place] = dataclasses.field(default_factory=list)  # the user's stack that Dynamo was tracing
    traced_module: str | None = None
    suspects: list[Suspect] = dataclasses.field(default_factory=list)
    samples: list[list[Suspect]] = dataclasses.field(default_factory=list)  # of a worker that is gone
    stack_is_sampled: bool = False
    signal: str | None = None
    death: str = ""  # "the worker was killed by SIGSEGV"
    stderr: str = ""
    timeout: float | None = None
    statement: tuple[str, int] | None = None  # the kernel and line of a native fault
    has_zero_tensor: bool = False
    customised: bool = False  # the user has added passes or lowerings
    headline: str | None = None  # for a failure that is its own diagnosis, such as a mismatch
    graph: Graph | None = None
    lines: LineMap = dataclasses.field(default_factory=LineMap)
    recompiles: list[Remark] = dataclasses.field(default_factory=list)

    def up_to_root(self) -> list[Raised]:
        """Torch's wrappers, and last the exception under them."""
        found = self.chain[:1]
        for raised in self.chain[1:]:
            if raised.link != "wrapped" and (found[-1].type, raised.link) not in _ONLY_RELAYS:
                break
            found.append(raised)
        return found

    def root(self) -> Raised:
        return self.up_to_root()[-1]


# These add nothing to the exception that they were raised from.
_ONLY_RELAYS = {("FailOnRecompileLimitHit", "cause"), ("SubprocException", "cause")}
