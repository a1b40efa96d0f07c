"""What a rule reads, and what it may say."""

from __future__ import annotations

import dataclasses
import re
import string
from collections.abc import Callable, Mapping, Sequence

from ipy_inductor.diagnose import messages, sentences, syntax
from ipy_inductor.diagnose.evidence import Evidence, Origin, Place


@dataclasses.dataclass
class Cause:
    """What a rule makes of the evidence."""

    headlines: Sequence[str] = ()  # the first that fits is used; with none, the stage and the exception are
    hints: Sequence[str] = ()
    origins: Sequence[Origin] = ()  # lines that come before those that the failure itself points at
    also: Sequence[Origin] = ()  # lines that come after them
    detail: str = ""  # a clause for the end of the headline
    settles_blame: bool = True  # it explains the failure, which is then not called a bug in torch
    rule: str = ""  # the rule's id
    names: Mapping[str, str] = dataclasses.field(default_factory=dict)  # what it extracted, for the cures


@dataclasses.dataclass(frozen=True)
class Rule:
    """Applies if all that it asks for holds. `$name` is a group of the pattern, or one of `names_in`."""

    id: str  # stands in saved reports, so it never changes; rules for forms of one cause share it
    hint: str = ""
    pattern: str = ""  # searched in `Evidence.text`, where ^ is the start of any line
    when: Callable[[Evidence], bool] = lambda evidence: True
    breaks: Sequence[str] = ()  # ids in torch's registry of graph breaks
    headlines: Sequence[str] = ()  # one with a name that is not known is passed over
    asks_for_rewrite: bool = False  # its hint is of no use where the line is a library's
    extract: Callable[[Evidence], Mapping[str, str]] = lambda evidence: {}  # names that no one pattern gives
    explain: Callable[[Evidence], Cause | None] | None = None  # where fixed text cannot say enough

    def __call__(self, evidence: Evidence) -> Cause | None:
        if self.breaks and not breaks_with(evidence, *self.breaks):
            return None
        match = re.search(self.pattern, evidence.text, re.MULTILINE)
        if not (match and self.when(evidence)):
            return None
        if self.explain:
            cause = self.explain(evidence)
            return cause and dataclasses.replace(cause, rule=self.id)
        groups = {name: messages.readable(text) for name, text in match.groupdict().items() if text}
        names = {**names_in(evidence), **groups, **self.extract(evidence)}
        return Cause(
            fill(self.headlines, names),
            fill([self.hint], names),
            rule=self.id,
            names=names,
        )


def breaks_with(evidence: Evidence, *ids: str) -> bool:
    found = evidence.graph_break()
    return found is not None and found.id in ids


def names_in(evidence: Evidence) -> dict[str, str]:
    """What any rule's text may name. Only those that are known."""
    first, graph_break, place = evidence.first(), evidence.graph_break(), evidence.place
    found = {
        "subject": evidence.subject or "",
        "tracer": "Export" if evidence.is_export else "Dynamo",
        "error": first.type,
        "said": sentences.first_sentence(messages.prose(first.message)),
        "inside": graph_break.inside if graph_break else "",
    }
    if place:
        found["call"] = syntax.callee(place, evidence.end_columns.get(place))
        found["statement"] = syntax.statement(place)
        found["condition"] = syntax.condition(place)
    return {name: text for name, text in found.items() if text}


def fill(templates: Sequence[str], names: Mapping[str, str]) -> list[str]:
    """Those whose names are all known."""
    known = (text for text in templates if text and set(re.findall(r"\$(\w+)", text)) <= names.keys())
    return [string.Template(text).substitute(names) for text in known]


def at(*stack: Place, guess: bool = False) -> Origin:
    return Origin(stack, None, "", guess)
