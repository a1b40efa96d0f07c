"""How an attempt to compile and run a graph ended, as plain values."""

from __future__ import annotations

import dataclasses
import re
from typing import Literal, NamedTuple

from ipy_inductor.diagnose import headlines
from ipy_inductor.diagnose.evidence import Evidence, Origin, Raised
from ipy_inductor.plain import straight_quotes
from ipy_inductor.worker import link
from ipy_inductor.worker.messages import Event
from ipy_inductor.worker.outcomes import Died, Stopped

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


@dataclasses.dataclass
class Outcome(Event):
    """A job sends it again after each step, so that a crash loses nothing."""

    symptom: Symptom | None = None  # None if nothing went wrong with the compiled graph
    phase: Phase = "eager"  # the last that was begun
    eager_error: str | None = None  # with one, nothing was compared
    compared: list[str] = dataclasses.field(default_factory=list)  # "2 outputs", "1 gradient"
    caveats: list[str] = dataclasses.field(default_factory=list)
    is_random: bool = False  # so only shapes and dtypes were compared
    uses: list[Use] = dataclasses.field(default_factory=list)
    rewrites: list[Rewrite] = dataclasses.field(default_factory=list)
    kernels: int = 0  # how many Inductor generated
    stop: Stopped | None = None

    def begin(self, phase: Phase) -> None:
        self.phase = phase
        link.emit(self)

    def end_by(self, stop: Stopped) -> None:
        """In the kernel: the worker died, or ran out of time."""
        if self.phase == "eager":
            self.eager_error = str(stop)
        else:
            self.symptom, self.stop = Symptom.of_stop(stop), stop

    @property
    def passed(self) -> bool:
        return self.symptom is None and self.eager_error is None


@dataclasses.dataclass
class CallOutcome(Outcome):
    evidence: Evidence | None = None  # of an exception
    symbols: dict[str, str] = dataclasses.field(
        default_factory=dict
    )  # "u0" -> "kept.shape[0]", where it failed
    graphs: int = 0
    graphs_after: list[int] = dataclasses.field(default_factory=list)  # each call
    breaks: list[str] = dataclasses.field(default_factory=list)  # torch's text of each
    skipped_values: bool = False  # of the results that depend on random numbers
