"""Shrink a graph, written as Python, to the fewest operators and settings that still fail in the same way."""

from __future__ import annotations

from collections.abc import Callable, Iterator

from ipy_inductor.bridge.replay import settings
from ipy_inductor.bridge.replay.compare import Tolerance
from ipy_inductor.bridge.replay.outcome import Outcome
from ipy_inductor.bridge.replay.repro.listing import ListGraph
from ipy_inductor.remedy import search
from ipy_inductor.remedy.parts import FailingPart

from .write_repro import BACKWARD, DYNAMIC, GRADIENTS, Draft, Writer

_RADII = (0, 1, 2, 4, 8)


class Shrinker:
    """`on_found` gets each draft that fails as the part does, and each is smaller than the one before."""

    def __init__(self, part: FailingPart, with_data: bool, on_found: Callable[[Writer, Draft], None]) -> None:
        self._part, self._on_found, state = part, on_found, part.replayer.state
        self._tried: dict[str, bool] = {}
        self._smallest: Draft | None = None
        self.writer = Writer(
            part.replayer.run(ListGraph(part.replayer.subject, with_data)),
            settings.as_statements(state),
            settings.as_contexts(state),
            _tolerance(part.bench.variant.tolerance) if part.baseline.differs else None,
            eager_works=not part.baseline.eager_error,
        )

    def run(self) -> None:
        features = _features(self.writer, self._part.baseline)
        if not any(self._fails(names, features) for names in self._starts()):
            return
        search.shrink(self._names, lambda names: self._fails(names, features))
        if not self._fails(names := self._names, ()):
            search.shrink(features, lambda fewer: self._fails(names, tuple(fewer)))

    @property
    def _names(self) -> tuple[str, ...]:
        return self._smallest.names if self._smallest else ()

    def _starts(self) -> Iterator[list[str]]:
        """The blamed line, then more and more around it, then everything: small graphs compile faster."""
        lines = [line for line in self.writer.listing if line.is_operator]
        blamed = [origin.stack for origin in self._part.blamed[:1]]
        near = {line.name for line in lines if line.origin.stack in blamed}
        for radius in range(_RADII[-1] + 1):
            if radius in _RADII and len(near) <= len(lines) / 2:
                yield list(near)
            near |= {
                name for line in lines if near & {line.name, *line.reads} for name in self._links(line.name)
            }
        yield [line.name for line in lines]

    def _links(self, name: str) -> list[str]:
        lines = self.writer.lines
        return [name, *(one for one in lines[name].reads if lines[one].is_operator)]

    def _fails(self, names: list[str] | tuple[str, ...], features: tuple[str, ...]) -> bool:
        draft, bench = Draft(self.writer.runnable(names), features), self._part.bench
        text = self.writer.write(draft)
        if draft.names and text not in self._tried:
            best = f"; the smallest so far has {len(self._names)}" if self._names else ""
            bench.clock.doing = f"trying {len(draft.names)} operators{best}"
            outcome = self._part.replayer.run_script(text)
            self._tried[text] = outcome.symptom == self._part.baseline.symptom
        if self._tried.get(text):
            self._smallest = draft
            self._on_found(self.writer, draft)
        return self._tried.get(text, False)


def _tolerance(given: Tolerance) -> str:
    if (given.rtol, given.atol) == (None, None):
        return "rtol=1e-4, atol=1e-5"
    return f"rtol={given.rtol or 0.0!r}, atol={given.atol or 0.0!r}"


def _features(writer: Writer, baseline: Outcome) -> tuple[str, ...]:
    backward = [BACKWARD] if baseline.phase == "backward" else []
    return (*writer.statements, *writer.contexts, DYNAMIC, GRADIENTS, *backward)
