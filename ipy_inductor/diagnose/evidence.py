"""What is known about a failure, as plain values."""

from __future__ import annotations

import dataclasses
import functools
import itertools
from typing import Literal, NamedTuple

from ipy_inductor import plain, user_code
from ipy_inductor.report.record import Diagnostic, Graph, Kind, Operator, Remark, Stage

from .messages import GraphBreak, parse_graph_break

Place = tuple[str, int, str]  # file, line, function

# The ids of the causes of wrong results, which an experiment finds and no rule can read from a message.
CheckedCause = Literal["backward_autocast", "frozen_weight", "hook_added_late", "stale_code", "unused_output"]

MAX_TEXT = 32_000
MAX_LINE = 2000


class Step(NamedTuple):
    file: str
    line: int
    function: str
    process: str

    def is_in(self, end_of_path: str) -> bool:
        return self.file.replace("\\", "/").endswith(end_of_path)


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


class TracedNode(NamedTuple):
    """An operation in Dynamo's graph. Tensors that share memory have the same storage number."""

    origin: Origin
    shape: str  # of its result: "[3, 4]"
    storages: frozenset[int]  # of its arguments and its result
    overwrites: int | None  # the storage that it writes in place


class ShapeGuard(NamedTuple):
    expression: str  # "Eq(s77, 4)"
    origin: Origin


class Feature(NamedTuple):
    """Something that the compiler supports only in part, and a line that uses it."""

    name: str  # "nested tensors"
    origin: Origin


class Wrapper(NamedTuple):
    """A variable in the statement that raised, whose value may have come from compiling."""

    name: str  # "self.model"
    kind: Literal[
        "model", "function", "holder", "none"
    ]  # a holder is a module with a compiled function in it
    original: str  # the name of the type that was compiled
    place: Place
    has_missing_key: bool = False  # the original has what a KeyError asked for


class Dimension(NamedTuple):
    """A dimension that the user asked to keep dynamic."""

    source: str  # "L['x'].size()[0]"
    name: str  # in torch's messages: that of its `Dim`, or else its source
    guards: list[ShapeGuard]  # the latest first


class EagerRun(NamedTuple):
    """What came of running, without the compiler, the graph or the one operation that failed."""

    error: str | None  # "Type: message"
    in_backward: bool = False
    origin: Origin | None = None  # of the node that raised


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
    stage: Stage | None  # the last one that was announced, until the diagnosis has settled it
    chain: list[Raised]  # outermost first
    exception: str = ""  # the type that reached the cell, if torch wrapped it further
    process: str = "kernel"
    handled: str | None = "caught"  # until it is seen to be suppressed, or to stop the cell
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
    timeout: float | None = None  # the limit for each stage
    seconds: float | None = None  # that had passed in the stage when it was stopped
    total_seconds: float | None = None  # since work on the graph began
    statement: tuple[str, int] | None = None  # the kernel and line of a native fault
    has_zero_tensor: bool = False
    writes_read_only: bool = False  # the graph writes to an input in read-only memory
    unconfirmed: bool = (
        False  # only a worker was seen to fail, so the cause may lie in how the graph got there
    )
    customised: bool = False  # the user has added passes or lowerings
    headline: str | None = None  # for a failure that is its own diagnosis, such as a mismatch
    hints: list[str] = dataclasses.field(default_factory=list)  # that go with that headline
    rule: CheckedCause | None = None
    graph: Graph | None = None
    lines: LineMap = dataclasses.field(default_factory=LineMap)
    recompiles: list[Remark] = dataclasses.field(default_factory=list)
    end_columns: dict[Place, int] = dataclasses.field(default_factory=dict)  # of the expressions in `traced`
    nodes: list[TracedNode] = dataclasses.field(default_factory=list)  # for timeouts and autograd's errors
    differentiating: tuple[Place, ...] = ()  # the forward stack of what AOTAutograd was differentiating
    dimensions: list[Dimension] = dataclasses.field(default_factory=list)
    fake_function: Place | None = None  # the `def` of the custom operator's
    # The backward involves several results of one compiled graph, which autograd sees as a single node.
    shares_backward: bool = False
    eager: EagerRun | None = None
    is_fullgraph: bool = False  # Dynamo was asked for one graph, by the user or by torch itself
    masked: str = ""  # the message of an error that torch was still writing when it failed
    unknown_from: Place | None = (
        None  # the line that took the number in a failed guard from a tensor's values
    )
    features: list[Feature] = dataclasses.field(default_factory=list)
    wrappers: list[Wrapper] = dataclasses.field(default_factory=list)
    module_labels: dict[str, str] = dataclasses.field(default_factory=dict)  # by path: "`LlamaModel.norm`"
    # Worked out from the rest, in the copy that the rules read:
    subject: str | None = None  # the operator or the kernel
    operator: Operator | None = None
    errors: list[Diagnostic] = dataclasses.field(default_factory=list)  # of the C++ compiler or of Triton
    stack: tuple[Place, ...] = ()  # the code that was being traced or compiled, outermost first
    inner_user_steps: list[Place] = dataclasses.field(
        default_factory=list
    )  # the user's, called by the compiler

    def bounded(self) -> Evidence:
        """What the rules read. Their regular expressions can take quadratic time, and messages have no limit."""
        chain = [dataclasses.replace(raised, message=bound(raised.message)) for raised in self.chain]
        eager = self.eager and self.eager._replace(error=self.eager.error and bound(self.eager.error))
        return dataclasses.replace(
            self, chain=chain, stderr=bound(self.stderr), eager=eager, masked=bound(self.masked)
        )

    def graph_break(self) -> GraphBreak | None:
        """What stopped Dynamo, with its id and type in torch's registry of graph breaks."""
        parsed = (parse_graph_break(bound(raised.message)) for raised in self.up_to_root())
        return next(filter(None, parsed), None)

    def differentiated(self) -> Origin | None:
        """The operation whose backward was being traced. The backward goes from the last to the first."""
        nodes = [node.origin for node in self.nodes[::-1] if node.origin.stack == self.differentiating]
        # Where one line has several operations, only the error can say which.
        text = self.root().message.lower()
        named = [origin for origin in nodes if f"of {origin.target.replace('_', '')}" in text]
        if named or len({origin.target for origin in nodes}) == 1:
            return (named or nodes)[0]
        module = nodes[0].module if nodes else None
        return Origin(self.differentiating, module, "", guess=False) if self.differentiating else None

    def up_to_first(self) -> list[Raised]:
        """As far as the exception that began it all, which Dynamo may have turned into a graph break."""
        found = self.up_to_root()
        if self.graph_break() or found[-1].type == "UserError":
            found += itertools.takewhile(lambda raised: raised.link == "cause", self.chain[len(found) :])
        return found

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

    def first(self) -> Raised:
        """The exception that began it all."""
        return self.up_to_first()[-1]

    @functools.cached_property
    def text(self) -> str:
        """What patterns are searched in: "Type: message" of the root and its causes, then what was printed."""
        causes = self.up_to_first()[len(self.up_to_root()) - 1 :]
        said = [f"{raised.type}: {raised.message}" for raised in causes]
        return bound(
            "\n".join(
                [*said, *filter(None, [self.masked]), self.stderr, *(one["message"] for one in self.errors)]
            )
        )

    @property
    def place(self) -> Place | None:
        """The innermost line that its author could change: the user's or a library's, not torch's."""
        return next((place for place in reversed(self.stack) if not user_code.is_runtime(place[0])), None)

    @property
    def users_call(self) -> Place | None:
        """The user's innermost line around the compiler."""
        steps = [step[:3] for step in (*self.callers, *self.chain[0].steps)]
        stack = self.call_site.stack if self.call_site else steps
        outside = itertools.takewhile(lambda place: place[2] != "compile_wrapper", stack)
        return next((place for place in reversed(list(outside)) if user_code.is_user(place[0])), None)

    def passes_through(self, file: str, function: str | None = None) -> bool:
        """Whether the stack has a frame in the file that ends so."""
        steps = [*self.callers, *(step for raised in self.chain for step in raised.steps)]
        return any(step.is_in(file) and function in (None, step.function) for step in steps)

    @property
    def eager_fails(self) -> bool:
        return bool(self.eager and self.eager.error)

    @property
    def is_export(self) -> bool:
        return self.passes_through("torch/export/__init__.py")

    @property
    def is_packaging(self) -> bool:
        return self.passes_through("_inductor/__init__.py", "aoti_compile_and_package")


# These add nothing to the exception that they were raised from.
_ONLY_RELAYS = {("FailOnRecompileLimitHit", "cause"), ("SubprocException", "cause")}


def bound(text: str) -> str:
    """Both ends of the text, and of each line."""
    half = MAX_LINE // 2 - 2
    lines = plain.cut_middle(text, MAX_TEXT).split("\n")
    return "\n".join(line if len(line) <= MAX_LINE else f"{line[:half]} … {line[-half:]}" for line in lines)
