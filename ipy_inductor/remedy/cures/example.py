"""What a proposal must make of some source. The tests hold each to it, without compiling anything."""

from __future__ import annotations

import dataclasses
from collections.abc import Mapping

from . import Proposal


@dataclasses.dataclass
class Example:
    proposal: Proposal
    source: str  # it is run first, as a cell; the line that failed ends in `# <-`
    gives: str | None  # a part of the first cure's edited source or code; None if there must be no cure
    keeps: str = ""  # a part of the source that it must leave
    names: Mapping[str, str] = dataclasses.field(default_factory=dict)  # the rule's
    text: str = ""  # torch's
    symbols: Mapping[str, str] = dataclasses.field(default_factory=dict)
