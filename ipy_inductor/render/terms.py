"""A record gives its advice in a notebook's terms. This says it in those of another front end."""

from __future__ import annotations

import dataclasses
import re
from collections.abc import Callable
from typing import Any, TypeVar, cast

from ipy_inductor.options import OPTIONS, flag_of

Part = TypeVar("Part")

# The keys of a record that hold our own prose, and the keys on the way to them.
_PROSE = {"hints", "notices", "fix_note", "repro_note", "trial_note", "reason", "cost", "check", "note"}
_PROSE |= {"differs", "repro_retry", "not_profiled", "caveats", "notes"}
_PARTS = {"failures", "findings", "graphs", "workarounds", "profile", "tuning"}

_FLAGS = {flag_of(name): name for name in (*OPTIONS, "budget", "with_data", "force")}
_CHOICES = "|".join(sorted({choice for option in OPTIONS.values() for choice in option.choices}))
_VALUE = rf"(?:{_CHOICES}|True|\d+(?:\.\d+)?|N)\b"
_PHRASE = re.compile(
    rf"""
    (?P<quoted>`(?!%|--|InductorMagics)[\w(\["'][^`\n]{{0,200}}`)
    | %inductor_(?P<remedy>fix|minimize|profile|tune)\b
    | (?P<own>%%inductor_try)
    | (?P<report>%inductor_report(?:\ --save)?)
    | (?P<capture>%%?inductor_compile(?P<before_flags>\ (?=--))?)
    | (?:%config\ )?InductorMagics\.(?P<setting>\w+)(?:\ ?=\ ?(?P<assigned>(?-x:{_VALUE})))?
    | (?<![\w-])(?P<flag>{"|".join(_FLAGS)})(?![\w-])(?:\ (?P<value>(?-x:{_VALUE})))?
    | (?P<debugger>%debug)
    | (?P<restart>restart\ the\ kernel)
    | (?P<replayed>(?:running|With\ it|worker,|eager,)\ the|The\ whole)\ script\b
    | \b(?P<article>[Tt]h(?:e|is)\ )(?P<noun>cell|kernel)\b
    """,
    re.VERBOSE,
)


@dataclasses.dataclass(frozen=True)
class Terms:
    code: str  # what runs where a notebook has a cell
    capture: str  # how to run it under capture
    report: str  # how to get the whole report
    remedy: Callable[[str], str]  # from "fix"
    option: Callable[[str, str | None], str]  # from "trial" and "always"
    own_fix: str = "Report.prove(code)"

    def say(self, text: str) -> str:
        return _PHRASE.sub(self._replacement, text)

    def reworded(self, part: Part) -> Part:
        """A record, or a part of one, with its prose in these terms. The original stays as it is."""
        if isinstance(part, str):
            return cast(Part, self.say(part))
        if isinstance(part, list):
            return cast(Part, [self.reworded(item) for item in part])
        if isinstance(part, dict):
            fields: dict[str, Any] = {
                key: self.reworded(part[key]) for key in part.keys() & (_PROSE | _PARTS)
            }
            return cast(Part, {**part, **fields})
        return part

    def _replacement(self, match: re.Match[str]) -> str:
        if match["remedy"]:
            return self.remedy(match["remedy"])
        if match["own"]:
            return self.own_fix
        if match["report"]:
            return self.report
        if match["capture"]:
            return "" if match["before_flags"] else self.capture
        if match["setting"]:
            return self.option(match["setting"], match["assigned"])
        if match["flag"]:
            return self.option(_FLAGS[match["flag"]], match["value"])
        if match["debugger"]:
            return "a debugger"
        if match["restart"]:
            return f"run the {self.code} again"
        if match["replayed"]:
            return f"{match['replayed']} {self.code}"
        if match["noun"]:
            return match["article"] + (self.code if match["noun"] == "cell" else "main process")
        return match["quoted"]  # the user's own names, or torch's


def as_flag(prefix: str, name: str, value: str | None = None) -> str:
    """For a command line."""
    flag = flag_of(prefix + name)
    return flag if value in (None, "True") else f"{flag} {value}"
