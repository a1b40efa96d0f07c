"""Graph breaks, and the functions that Dynamo skips because of them."""

from __future__ import annotations

import ast
import collections
import dataclasses
import itertools
import os
from collections.abc import Sequence

from ipy_inductor import user_code
from ipy_inductor.report.record import Finding, Location, new_finding

from .. import headlines, hints, locations, remarks, syntax
from ..evidence import Place
from ..failure import examine_break
from ..locations import Sources
from .frames import TracedFrame
from .recompiles import hit_limit

_MAX_PLACES_APART = 5  # a cause at more places than this is one finding
_MAX_PLACES_LISTED = 50
# The blocks in which Dynamo cannot resume, the most certain first.
_BLOCKS = (
    ((ast.For, ast.While), "a loop"),
    ((ast.Try,), "a `try` block"),
    ((ast.With,), "a `with` block"),
)


@dataclasses.dataclass
class _Break:
    """One cause at one line."""

    title: str
    text: str
    paths: list[tuple[Place, ...]] = dataclasses.field(default_factory=list)  # as traced, outermost first
    stack: tuple[Place, ...] = ()  # the first path, with its callers
    skipped: list[tuple[TracedFrame, tuple[Place, ...]]] = dataclasses.field(default_factory=list)

    def count(self) -> int:
        """After a break Dynamo enters each function on the way to it, and meets it again by a shorter path."""
        paths = {tuple(place[:2] for place in path) for path in self.paths}
        return len(paths - {path[start:] for path in paths for start in range(1, len(path))})


def findings(frames: Sequence[TracedFrame], sources: Sources) -> list[Finding]:
    by_cause: dict[tuple[str, bool], list[_Break]] = collections.defaultdict(list)
    for one in itertools.filterfalse(_is_ddps_own, _breaks(frames)):
        by_cause[one.title, bool(one.skipped)].append(one)
    found = []
    for same in by_cause.values():
        groups = [same] if len(same) > _MAX_PLACES_APART else [[one] for one in same]
        found += [_finding(group, sources) for group in groups]
    # Every compiled optimizer has these breaks, and is fast all the same.
    return [one for one in found if (one["kind"], one["rule"]) != ("graph_break", "optimizer_step")]


def _breaks(frames: Sequence[TracedFrame]) -> list[_Break]:
    found: dict[tuple[str, str, int], _Break] = {}
    for frame in frames:
        if hit_limit(frame):
            continue
        reported = [(text, remarks.break_stack(text)) for text in frame.breaks]
        if frame.gave_up and not reported:  # some reasons to skip a frame are not traced as breaks
            reported = [(frame.gave_up, list(frame.gave_up_at))]
        for text, stack in reported:
            path = frame.traced_part(stack) or (frame.function,)
            if (
                frame.gave_up_at[-1:] == path[-1:]
            ):  # torch's text merges neighbours of one name, such as `forward`
                path = frame.gave_up_at
            title = remarks.break_title(text)
            one = found.setdefault((title, *path[-1][:2]), _Break(title, remarks.break_detail(text)))
            one.paths.append(path)
            one.stack = one.stack or (*frame.callers, *path)
        if frame.gave_up:
            one.skipped.append((frame, path))
    return list(found.values())


def _is_ddps_own(one: _Break) -> bool:
    """Its bookkeeping around the model holds no tensor operations, and the user can do nothing about it."""
    files = [place[0] for path in one.paths for place in path]
    mentioned = " ".join([one.text, *files]).replace(os.sep, ".")
    return "torch.nn.parallel.distributed" in mentioned and all(map(user_code.is_runtime, files))


def _finding(group: Sequence[_Break], sources: Sources) -> Finding:
    first = group[0]
    path = first.paths[0]
    evidence, cause = examine_break(remarks.break_message(first.text), path, first.stack[: -len(path)])
    places = f" at {len(group)} places, such as" if len(group) > 1 else ""
    start = _skip(group) if first.skipped else f"Graph break{'s' if places else ''}"
    reason = headlines.reason_of_break(evidence, cause, headlines.MAX_LENGTH - len(f"{start}{places}: "))
    finding = new_finding(
        "skipped_function" if first.skipped else "graph_break", f"{start}{places}: {reason or first.title}"
    )
    finding["rule"] = cause.rule
    finding["count"] = sum(one.count() for one in group)
    finding["detail"], finding["hints"] = first.text, hints.for_break(evidence, cause)
    if len(group) == 1:
        switched = [*filter(None, map(sources.best, cause.origins[:1]))]
        finding["locations"] = locations.distinct([*switched, *_locations(first, sources)])
    else:
        ranked = (locations.rank_stack(one.stack) for one in group[:_MAX_PLACES_LISTED])
        finding["locations"] = [
            sources.locate(place) for place in dict.fromkeys(one[0] for one in ranked if one)
        ]
    return finding


def _skip(group: Sequence[_Break]) -> str:
    skipped = {
        frame.function[:2]: (frame, _block_around(path[0])) for one in group for frame, path in one.skipped
    }
    # A library's decorators are skipped along with the function that the user cares about.
    frame, block = max(
        skipped.values(), key=lambda one: (user_code.is_user(one[0].function[0]), one[1] == "a loop")
    )
    who = f"`{frame.name}` and {len(skipped) - 1} more run" if len(skipped) > 1 else f"`{frame.name}` runs"
    return f"{who} in eager, because of a graph break{f' inside {block}' if block else ''}"


def _block_around(place: Place) -> str | None:
    around: list[ast.stmt] = []
    for statement in syntax.statements(place):
        around = [] if isinstance(statement, ast.FunctionDef) else [*around, statement]
    return next((words for kinds, words in _BLOCKS if any(isinstance(one, kinds) for one in around)), None)


def _locations(one: _Break, sources: Sources) -> list[Location]:
    ranked = locations.rank_stack(one.stack)
    skipped_at = [path[0] for _, path in one.skipped]
    return locations.distinct(sources.locate(place) for place in (*ranked[:1], *skipped_at, *ranked[1:4]))
