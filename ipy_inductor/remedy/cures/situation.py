"""What a proposal has to go on: how the user's work fails under a plan, and the source as that plan leaves it."""

from __future__ import annotations

import dataclasses
import functools
import linecache
import sys
from collections.abc import Callable, Hashable, Iterator, Mapping
from types import FrameType
from typing import TYPE_CHECKING, Any

import libcst as cst

from ipy_inductor import user_code
from ipy_inductor.bridge.carry.state import State
from ipy_inductor.bridge.replay.change import Text
from ipy_inductor.bridge.replay.outcome import Outcome
from ipy_inductor.bridge.replay.visit import CallVisitor, VisitCall, VisitLine
from ipy_inductor.diagnose.evidence import Place
from ipy_inductor.remedy.plans import Cure, Plan, Rank
from ipy_inductor.worker.messages import Result

from .source_file import SourceFile

if TYPE_CHECKING:
    from ipy_inductor.remedy.parts import FailingPart
    from ipy_inductor.remedy.wholes import Wholes

    from .live import Live

# Of torch's own files, those of its layers and optimizers are a model's code like any other.
_TORCHS_MODELS = ("nn/modules/", "nn/functional.py", "nn/utils/", "optim/")
_PLUMBING = ("nn/modules/module.py", "nn/modules/container.py")


@dataclasses.dataclass(eq=False)
class Situation:
    rule: str | None  # that recognised it
    stack: tuple[Place, ...]  # of the traced code, outermost first, by the plan's lines
    state: State
    text: str = ""  # torch's own
    names: Mapping[str, str] = dataclasses.field(default_factory=dict)  # what the rule found in it
    plan: Plan = dataclasses.field(default_factory=Plan)
    outcome: Outcome = dataclasses.field(default_factory=lambda: Outcome("call"))
    is_tracing: bool = False  # Dynamo alone shows it
    is_fatal: bool = True  # and not a graph break or a recompile
    wholes: Wholes | None = None  # none, or empty, if only a graph can be replayed
    live: Live | None = None  # in a notebook
    find_part: Callable[[], FailingPart | None] = lambda: None

    @functools.cached_property
    def part(self) -> FailingPart | None:
        """If one graph fails by itself. Finding that out takes compiles."""
        return self.find_part()

    @property
    def key(self) -> Hashable:
        """Equal for the same failure at the same line, wherever edits have moved that."""
        lines = [(place[0], self.source_at(place)) for place in self.frames[-1:]]
        return self.rule, self.outcome.symptom, *lines

    @property
    def frames(self) -> list[Place]:
        """Those whose source a cure may edit."""
        return [place for place in self.stack if _is_models_code(place[0])]

    @property
    def replays_cell(self) -> bool:
        """Or a script: statements outside the compiled function then run too."""
        return bool(self.wholes) and self.wholes is not None and self.wholes.replayed != "call"

    @property
    def paths_that_ran(self) -> list[str]:
        """Around the call, innermost first, and under it."""
        site = self.outcome.called.site if self.outcome.called else ()
        return [place[0] for place in (*site[::-1], *self.stack)]

    def text_of(self, path: str) -> str:
        return dict(self.plan.sources).get(path) or "".join(linecache.getlines(path))

    def source_at(self, place: Place) -> str:
        """Empty if the file has changed since its import."""
        path, line, _ = place
        return "".join(self.text_of(path).split("\n")[line - 1 : line])

    def file(self, path: str) -> SourceFile | None:
        return SourceFile.parsed(path, self.text_of(path))

    def line(self, *, own: bool = False) -> tuple[SourceFile, int] | None:
        """Where it happened: in the user's code or, unless `own`, a library's."""
        frames = [place for place in self.frames if not own or user_code.is_user(place[0])]
        for path, line, _ in frames[-1:]:
            if file := self.file(path):
                return file, line
        return None

    def users_files(self, word: str) -> Iterator[SourceFile]:
        """Those that have the word, likeliest first: around the call, under it, and then from the newest cell back."""
        paths = [*self.paths_that_ran, *user_code.user_files()[::-1]]
        for path in filter(user_code.is_user, dict.fromkeys(paths)):
            if word in self.text_of(path) and (file := self.file(path)):
                yield file

    def means(self, file: SourceFile, name: cst.BaseExpression, thing: object) -> bool:
        """Whether a dotted name in the file stands for this very object."""
        return file.value_of(name, self._globals_of(file.path)) is thing

    def visit(
        self, place: tuple[str, int], visitor: Callable[[FrameType], Result], times: int = 1
    ) -> list[Result]:
        """Run the user's work in eager, and give `visitor` the frame just before that line, the first `times` times."""
        if not self.wholes:
            return []
        replayer, variant = self.wholes.replayer(self.plan.draft), self.wholes.variant(self.plan.draft)
        return replayer.visit(VisitLine(replayer.subject, variant, place, visitor, times))

    def visit_call(self, name: str, visitor: CallVisitor[Result]) -> Result | None:
        """Likewise, at the first call of the compiled function of that name."""
        if not self.wholes:
            return None
        replayer, variant = self.wholes.replayer(self.plan.draft), self.wholes.variant(self.plan.draft)
        return next(iter(replayer.visit(VisitCall(replayer.subject, variant, name, visitor))), None)

    def edit(self, title: str, cost: str, file: SourceFile, text: str, differs: tuple[str, ...] = ()) -> Cure:
        source = Text(file.path, file.naming_torch(text) if user_code.is_user(file.path) else text)
        return Cure(
            title, cost, sources=(source,), differs=differs, rank=Rank.DIFFERS if differs else Rank.KNOWN
        )

    def _globals_of(self, path: str) -> Mapping[str, Any]:
        modules = (getattr(one, "__dict__", {}) for one in sys.modules.copy().values())
        found = next((names for names in modules if names.get("__file__") == path), None)
        return found or (self.live.cell.namespace if self.live else vars(sys.modules["__main__"]))


def _is_models_code(path: str) -> bool:
    if not user_code.is_torch(path):
        return not user_code.is_runtime(path)
    within = path.replace("\\", "/").rpartition("/torch/")[2]
    return within.startswith(_TORCHS_MODELS) and within not in _PLUMBING
