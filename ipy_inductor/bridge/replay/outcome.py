"""How an experiment ended, as plain values. They are put into words only when they are shown."""

from __future__ import annotations

import collections
import dataclasses
import re
from typing import TYPE_CHECKING, Any, Literal, NamedTuple

from ipy_inductor.bridge.recording import incidents
from ipy_inductor.diagnose import headlines
from ipy_inductor.diagnose.evidence import Evidence, Feature, Origin, Place, Raised
from ipy_inductor.diagnose.stacks import parse_traceback
from ipy_inductor.plain import straight_quotes
from ipy_inductor.report.record import Replayed
from ipy_inductor.worker import link
from ipy_inductor.worker.messages import Event
from ipy_inductor.worker.outcomes import Died, Stopped

if TYPE_CHECKING:
    import torch
    from torch._inductor.utils import InputType

    from ipy_inductor.bridge.carry.process import TorchModes
    from ipy_inductor.bridge.recording.events import LineMapEvent
    from ipy_inductor.bridge.recording.graph import RecordedGraph

    from .chance import Randomness

Counted = Literal["output", "changed input", "changed tensor", "variable", "gradient"]
# "eager" is the reference run; "forward" and "backward" each compile and run.
Phase = Literal["eager", "forward", "backward"]

_GIST_CHARS = 60
_COMPILER_ERROR = re.compile(r"\berror: (.+)")
_EXPLANATION = re.compile(r"Explanation: (.{0,90})")
_PARTICULARS = re.compile(r"\S*[/\\]\S+|0x[0-9a-f]+|\b[a-z]?\d+\b|\d+")


@dataclasses.dataclass(frozen=True)
class Symptom:
    """Equal for two failures of the same sort, whatever sizes, names and paths they mention."""

    kind: Literal["exception", "crash", "timeout", "mismatch"]
    name: str  # the exception's type, the signal, or what differs: "shape", "dtype", "values"
    gist: str = ""
    function: str = ""  # where it was raised
    text: str = dataclasses.field(default="", compare=False)
    explanation: str = ""  # Dynamo's, since many of its errors share their first line

    @classmethod
    def of(cls, error: BaseException) -> Symptom:
        return cls.of_exception(incidents.evidence_of(error, live=False).root())

    @classmethod
    def of_exception(cls, root: Raised) -> Symptom:
        error = _COMPILER_ERROR.search(root.message) if root.type.endswith("CompileError") else None
        said = error[1] if error else root.message.strip().partition("\n")[0]
        return cls(
            "exception",
            root.type,
            blur(said)[:_GIST_CHARS],
            root.steps[-1].function if root.steps else "",
            headlines.shorten(f"{root.type}: {said if error else headlines.cause_of(root)}"),
            blur(explained[1]) if (explained := _EXPLANATION.search(root.message[:2000])) else "",
        )

    @classmethod
    def of_stop(cls, stop: Stopped) -> Symptom:
        if not isinstance(stop, Died):
            return cls("timeout", "", text=str(stop))
        said = headlines.abort_message(stop.exit_evidence.stderr) or ""
        return cls("crash", stop.signal or "", blur(said)[:_GIST_CHARS], text=f"{stop}: {said}".rstrip(": "))


def blur(text: str) -> str:
    """Without the numbers and paths that change when a graph shrinks."""
    return _PARTICULARS.sub("#", straight_quotes(text))


class Use(NamedTuple):
    """An ATen operator that a graph needs, and the line that it comes from."""

    operator: str  # "aten.add.Tensor"
    origin: Origin
    backward: bool


@dataclasses.dataclass(frozen=True)
class Rewrite(Event):
    """A pass that changed a graph, or a pattern that was replaced in it."""

    kind: Literal["pass", "pattern"]
    name: str


class Flag(NamedTuple):
    """One of torch's settings that is true or false."""

    module: str
    key: str
    value: bool


class Refusal(NamedTuple):
    """An effect that could be neither diverted nor allowed."""

    what: str  # "connects to example.org:443"
    place: Place | None


@dataclasses.dataclass
class Called:
    """A compiled function, such as the one that was called last."""

    name: str
    fullgraph: bool
    made_at: Place | None  # the call of `torch.compile`; None if that ran before the replay
    keywords: dict[str, str]  # the arguments of that call, as source
    site: tuple[Place, ...]  # the user's frames around the call, outermost first
    expression: str | None = None  # that leads to the wrapper from the cell's names
    made_by: Literal["function", "module", "method"] = (
        "function"  # what was wrapped; "method" is `model.compile()`
    )


@dataclasses.dataclass
class Outcome(Event):
    """A job sends it again after each step, so that a crash loses nothing."""

    replayed: Replayed
    symptom: Symptom | None = None  # None if nothing went wrong with compiled code
    phase: Phase = "eager"  # the last that was begun
    evidence: Evidence | None = None  # of an exception
    # With any of these, the experiment shows nothing about the compiler.
    eager_error: str | None = None
    refusal: Refusal | None = None
    problem: str | None = None  # of ours, such as an object that cannot be copied

    compared: collections.Counter[Counted] = dataclasses.field(default_factory=collections.Counter)
    has_values: bool = False  # of some output or gradient were compared
    skipped: int = 0  # results that hang on chance, and were compared in shape and dtype only
    is_random: bool = False
    randomness: Randomness = "own"  # under which the values were compared
    draws_otherwise: bool = False  # with the change, one seed gives other results even in eager
    lacks_own_random: bool = False  # it was never compiled with Inductor's generator
    lacks_cuda_graphs: bool = False  # which the user had asked for
    has_tied_weights: bool = False  # since a GPU had no room for copies of them all
    no_gradients: str | None = None  # eager's error in the backward
    lacks_original: bool = False  # it was held only against itself in eager
    error: float | None = None  # relative to eager's values, if the variant measures it
    is_rounding: bool = False  # the difference is, by the float64 run

    graphs: int = 0
    operators: int = 0  # in all of them, as Dynamo has them
    time_steps: int = 0  # of their recurrent layers
    kernels: int = 0  # how many Inductor generated
    graphs_after: list[int] = dataclasses.field(default_factory=list)  # each call
    breaks: list[str] = dataclasses.field(default_factory=list)  # torch's text of each
    recompiles: int = 0
    hit_limit: bool = False  # of recompiles
    failed_guards: str = ""  # torch's text for the latest recompile, up to the first that hit the limit
    called: Called | None = None
    never_called: list[Called] = dataclasses.field(default_factory=list)  # the wrappers of models
    work: int = 0  # elements that were computed, in the statements that made compiled calls
    work_in_graphs: int = 0
    calls_needed: int = 0  # of one function, up to the last that compiled
    last_call: int = 0  # the number of the last, among those of its function
    was_cut: bool = False
    loop_seconds: float = 0.0  # from the first call to the end, in eager
    symbols: dict[str, str] = dataclasses.field(
        default_factory=dict
    )  # "u0" -> "kept.shape[0]", where it failed
    # Dynamo drops its frames, and with them a part of the evidence, before the exception gets out.
    while_tracing: Evidence | None = None
    features: list[Feature] = dataclasses.field(default_factory=list)  # that the latest graph uses
    exporting_at: Place | None = None  # the call of `torch.export.export` that did not return
    # Of the inputs that we gave to exported programs, and that eager takes. An empty one is the example.
    shapes_compared: list[str] = dataclasses.field(default_factory=list)
    shapes_refused: list[str] = dataclasses.field(default_factory=list)
    flags: list[Flag] = dataclasses.field(default_factory=list)  # that were read, the latest last
    uses: list[Use] = dataclasses.field(default_factory=list)
    rewrites: list[Rewrite] = dataclasses.field(default_factory=list)

    def begin(self, phase: Phase) -> None:
        self.phase = phase
        link.emit(self)

    def end_by(self, stop: Stopped) -> None:
        """In the kernel: the worker died, or ran out of time."""
        if self.phase == "eager":
            self.eager_error = str(stop)
        else:
            self.symptom = Symptom.of_stop(stop)

    @property
    def text(self) -> str:
        """Torch's own, of the failure."""
        if self.evidence:
            return "\n".join(f"{one.type}: {one.message}" for one in self.evidence.chain)
        return self.symptom.text if self.symptom else ""

    @property
    def stack(self) -> tuple[Place, ...]:
        """Of the traced code that failed, outermost first."""
        if (evidence := self.evidence) is None:
            return ()
        stacks = (
            evidence.traced,
            *(one.origin.stack for one in evidence.suspects),
            parse_traceback(self.text),
        )
        return tuple(next(filter(None, stacks), ()))

    @property
    def share_compiled(self) -> float | None:
        """Of the work, if that was measured."""
        return min(self.work_in_graphs / self.work, 1.0) if self.work else None

    @property
    def is_conclusive(self) -> bool:
        return not (self.eager_error or self.refusal or self.problem)

    @property
    def passed(self) -> bool:
        return self.symptom is None and self.is_conclusive

    @property
    def differs(self) -> bool:
        return self.symptom is not None and self.symptom.kind == "mismatch"


@dataclasses.dataclass
class TracedGraph:
    module: torch.fx.GraphModule
    inputs: list[InputType]  # None where they are too large to send
    modes: TorchModes
    options: dict[str, Any]  # Inductor's, that `torch.compile` was given


@dataclasses.dataclass
class Lowered:
    """The last graph that Inductor was given, and what came of it."""

    module: torch.fx.GraphModule
    events: list[LineMapEvent] = dataclasses.field(default_factory=list)
    code: list[str] = dataclasses.field(default_factory=list)

    def fill(self, graph: RecordedGraph) -> None:
        for event in self.events:
            graph.take_event(event)
        for code in self.code[-1:]:
            graph.add_code(code)


@dataclasses.dataclass
class Products:
    """What an experiment gives besides its outcome, if it ends by itself. Only our own pickler can carry these."""

    graphs: list[TracedGraph] = dataclasses.field(default_factory=list)
    lowered: Lowered | None = None
