"""What a proposal has to go on."""

from __future__ import annotations

import dataclasses
import linecache
import re
from collections.abc import Iterator

from ipy_inductor import user_code
from ipy_inductor.bridge.carry.state import State
from ipy_inductor.bridge.replay.call.edited_code import Edits
from ipy_inductor.bridge.replay.call.same_meaning import Versions
from ipy_inductor.diagnose.evidence import Place
from ipy_inductor.remedy.workarounds import Cure

from .source_file import SourceFile

_MAX_TEXT = 20_000


@dataclasses.dataclass
class Fault:
    text: str  # torch's own
    stack: tuple[Place, ...]  # of the traced code, outermost first
    state: State
    edits: Edits = dataclasses.field(default_factory=Edits)  # made so far; the stack counts their lines
    site: tuple[Place, ...] = ()  # the user's frames around the call
    fullgraph: bool = False
    symbols: dict[str, str] = dataclasses.field(default_factory=dict)  # "u0" -> "kept.shape[0]"

    def says(self, pattern: str) -> re.Match[str] | None:
        return re.search(pattern, self.text[:_MAX_TEXT])

    def text_of(self, path: str) -> str:
        return dict(self.edits.sources).get(path) or "".join(linecache.getlines(path))

    @property
    def frames(self) -> list[Place]:
        """Without those of torch and of Python."""
        return [place for place in self.stack if not user_code.is_runtime(place[0])]

    @property
    def own_text(self) -> str:
        """Of the user's innermost line."""
        places = [place for place in self.stack if user_code.is_user(place[0])]
        return "".join(
            one.strip()
            for path, line, _ in places[-1:]
            for one in self.text_of(path).split("\n")[line - 1 : line]
        )

    def own_line(self) -> tuple[SourceFile, int] | None:
        """Where it happened, if that is in code of the user's."""
        for path, line, _ in self.frames[-1:]:
            if user_code.is_user(path) and (file := SourceFile.parsed(path, self.text_of(path))):
                return file, line
        return None

    def files_mentioning(self, word: str) -> Iterator[SourceFile]:
        """The user's, likeliest first: around the call, under it, and then from the newest cell back."""
        paths = [*(place[0] for place in (*self.site[::-1], *self.stack)), *user_code.user_files()[::-1]]
        for path in filter(user_code.is_user, dict.fromkeys(paths)):
            if word in (text := self.text_of(path)) and (file := SourceFile.parsed(path, text)):
                yield file

    def edit(self, title: str, cost: str, file: SourceFile, text: str, *sides: tuple[str, str, str]) -> Cure:
        """Each of `sides` says when, and has the file's text before and after the edit, with a branch forced."""

        def version(text: str) -> Edits:
            return Edits(tuple({**dict(self.edits.sources), file.path: text}.items()))

        pairs = (("on your input", file.text, text), *sides)
        must_agree = tuple(Versions(when, version(before), version(after)) for when, before, after in pairs)
        return Cure(title, cost, edits=Edits(((file.path, file.naming_torch(text)),)), must_agree=must_agree)
