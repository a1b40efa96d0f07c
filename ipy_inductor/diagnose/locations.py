"""Name and rank the user's lines."""

from __future__ import annotations

import collections
import itertools
from collections.abc import Iterable, Sequence

from ipy_inductor import user_code
from ipy_inductor.report.record import Location

from .evidence import Origin, Place, Suspect

_MAX_LOCATIONS = 8
_MAX_SOURCE_CHARS = 300_000


class Sources:
    """Makes locations, and remembers the files that they name."""

    def __init__(self) -> None:
        self._files: dict[str, user_code.Source] = {}
        self._named: set[str] = set()

    def read(self, path: str) -> user_code.Source:
        if path not in self._files:
            self._files[path] = user_code.source(path)
        return self._files[path]

    def add(self, path: str) -> str:
        self._named.add(path)
        return self.read(path).name

    def is_users(self, location: Location) -> bool:
        return any(
            self.read(path).name == location["file"] for path in self._named if user_code.is_user(path)
        )

    def texts(self) -> dict[str, str]:
        files = (self._files[path] for path in sorted(self._named) if user_code.is_user(path))
        texts = {file.name: "\n".join(file.lines) for file in files}
        return {name: text for name, text in texts.items() if len(text) <= _MAX_SOURCE_CHARS}

    def locate(self, place: Place, module: str | None = None, guess: bool = False) -> Location:
        path, line, function = place
        file = self.read(path)
        self.add(path)
        line += file.offset
        # Dynamo continues after a graph break in a function of its own making.
        function = (
            function.removeprefix("torch_dynamo_resume_in_").partition("_at_")[0]
            if "dynamo_resume" in function
            else function
        )
        return Location(
            file=file.name,
            line=line,
            source=file.statement(line),
            function=function,
            module=module,
            guess=guess,
        )

    def best(self, origin: Origin) -> Location | None:
        ranked = rank_stack(origin.stack)
        return self.locate(ranked[0], origin.module, origin.guess) if ranked else None


def rank_stack(stack: Sequence[Place]) -> list[Place]:
    """The user's innermost frame, the library line that it led to, then the user's outer calls."""
    users = [place for place in reversed(stack) if user_code.is_user(place[0])]
    beyond = list(itertools.takewhile(lambda place: not user_code.is_user(place[0]), reversed(stack)))
    # A model's library says more than the layer of torch's that it calls, and that more than torch's plumbing.
    libraries = [place for place in beyond if not user_code.is_runtime(place[0])]
    libraries += [place for place in beyond if place[2] == "forward" and "_dynamo" not in place[0]]
    libraries += [
        place for place in beyond if not (users or user_code.is_ours(place[0]) or "_dynamo" in place[0])
    ]
    users[1:1] = libraries[:1]
    return users


def by_frequency(samples: Sequence[Sequence[Suspect]]) -> list[Suspect]:
    """Where a worker spent its time: by the line of each sample's first suspect, as guesses."""
    firsts = [sample[0] for sample in reversed(samples) if sample]  # the latest wins a tie
    counts = collections.Counter(suspect.origin.stack for suspect in firsts)
    ranked = sorted(firsts, key=lambda suspect: -counts[suspect.origin.stack])
    return [suspect._replace(guess=True) for suspect in (*ranked, *(samples[-1] if samples else ()))]


def from_suspects(suspects: Sequence[Suspect], sources: Sources) -> list[Location]:
    """Each suspect's best line, and after those the rest of the first one's stack."""
    stacks = [(suspect, rank_stack(suspect.origin.stack)) for suspect in suspects]
    ordered = [(suspect, stack[0]) for suspect, stack in stacks if stack]
    rest = next(([(suspect, place) for place in stack[1:]] for suspect, stack in stacks if stack), [])
    if ordered and not ordered[0][0].guess:
        ordered[1:1] = rest
    else:
        ordered += rest
    return [sources.locate(place, one.origin.module, one.guess or one.origin.guess) for one, place in ordered]


def distinct(locations: Iterable[Location]) -> list[Location]:
    found: dict[tuple[str, int], Location] = {}
    for location in locations:
        found.setdefault((location["file"], location["line"]), location)
    return list(found.values())[:_MAX_LOCATIONS]
