"""What a rule reads, and what it may say."""

from __future__ import annotations

import dataclasses
import functools
import re
import string
from collections.abc import Callable, Sequence

from ipy_inductor import user_code
from ipy_inductor.diagnose import messages, sentences, syntax
from ipy_inductor.diagnose.evidence import Evidence, Origin, Place, Raised, bound
from ipy_inductor.diagnose.messages import GraphBreak
from ipy_inductor.report.record import Diagnostic, Operator, Stage


@dataclasses.dataclass
class Facts:
    evidence: Evidence  # bounded
    stage: Stage
    subject: str | None = None  # the operator or the kernel
    operator: Operator | None = None
    errors: list[Diagnostic] = dataclasses.field(default_factory=list)
    stack: Sequence[Place] = ()  # the code that was being traced or compiled, outermost first
    inner_user_steps: Sequence[Place] = ()  # the user's code that the compiler called

    @functools.cached_property
    def graph_break(self) -> GraphBreak | None:
        return self.evidence.graph_break()

    @functools.cached_property
    def first(self) -> Raised:
        """The exception that began it all."""
        return self.evidence.up_to_first()[-1]

    @functools.cached_property
    def text(self) -> str:
        """What patterns are searched in: "Type: message" of the root and its causes, then what was printed."""
        causes = self.evidence.up_to_first()[len(self.evidence.up_to_root()) - 1 :]
        said = [f"{raised.type}: {raised.message}" for raised in causes]
        return bound("\n".join([*said, self.evidence.stderr, *(one["message"] for one in self.errors)]))

    @functools.cached_property
    def place(self) -> Place | None:
        """The innermost line that its author could change: the user's or a library's, not torch's."""
        own = (place for place in reversed(self.stack) if not user_code.is_runtime(place[0]))
        return next(own, None)

    @functools.cached_property
    def names(self) -> dict[str, str]:
        """What `$name` stands for in a rule's text. Only those that are known."""
        found = {
            "subject": self.subject or "",
            "error": self.first.type,
            "said": sentences.first_sentence(messages.prose(self.first.message)),
            "inside": self.graph_break.inside if self.graph_break else "",
        }
        if self.place:
            found["call"] = syntax.callee(self.place, self.evidence.end_columns.get(self.place))
            found["statement"] = syntax.statement(self.place)
            found["condition"] = syntax.condition(self.place)
        return {name: text for name, text in found.items() if text}

    def passes_through(self, file: str, function: str | None = None) -> bool:
        """Whether the stack has a frame in the file that ends so."""
        steps = [*self.evidence.callers, *(step for raised in self.evidence.chain for step in raised.steps)]
        return any(
            step.file.replace("\\", "/").endswith(file) and function in (None, step.function)
            for step in steps
        )

    @property
    def is_export(self) -> bool:
        return self.passes_through("torch/export/__init__.py")

    @property
    def is_packaging(self) -> bool:
        return self.passes_through("_inductor/__init__.py", "aoti_compile_and_package")


@dataclasses.dataclass
class Cause:
    headlines: Sequence[str] = ()  # the first that fits is used; with none, the stage and the exception are
    hints: Sequence[str] = ()
    origins: Sequence[Origin] = ()  # lines that come before those that the failure itself points at
    also: Sequence[Origin] = ()  # lines that come after them
    detail: str = ""  # a clause for the headline of a timeout
    fixable: bool = False  # `%inductor_fix` is worth a try
    settles_blame: bool = True  # it explains the failure, which is then not called a bug in torch


Explain = Callable[[Facts], Cause | None]  # a `Rule`, or a function where that cannot say enough


@dataclasses.dataclass(frozen=True)
class Rule:
    """Applies if all that it asks for holds. `$name` is a group of the pattern, or one of `Facts.names`."""

    hint: str = ""
    pattern: str = ""  # searched in `Facts.text`, where ^ is the start of any line
    when: Callable[[Facts], bool] = lambda facts: True
    breaks: Sequence[str] = ()  # ids in torch's registry of graph breaks
    headlines: Sequence[str] = ()  # one with a name that is not known is passed over
    fixable: bool = False

    def __call__(self, facts: Facts) -> Cause | None:
        if self.breaks and not (facts.graph_break and facts.graph_break.id in self.breaks):
            return None
        match = re.search(self.pattern, facts.text, re.MULTILINE)
        if not (match and self.when(facts)):
            return None
        groups = {name: messages.readable(text) for name, text in match.groupdict().items() if text}
        names = {**facts.names, **groups}
        return Cause(fill(self.headlines, names), fill([self.hint], names), fixable=self.fixable)


def fill(templates: Sequence[str], names: dict[str, str]) -> list[str]:
    """Those whose names are all known."""
    known = (text for text in templates if text and set(re.findall(r"\$(\w+)", text)) <= names.keys())
    return [string.Template(text).substitute(names) for text in known]


def at(*stack: Place, guess: bool = False) -> Origin:
    return Origin(stack, None, "", guess)
