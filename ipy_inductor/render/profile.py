"""What every view says of a profile."""

from __future__ import annotations

import collections
from typing import TypedDict

from ipy_inductor.plain import call_time, count, one_line, shorten
from ipy_inductor.report.record import Profile, TimedKernel, Verdict

from .excerpts import place
from .summary import duration

COLUMNS = ("Time", "Share", "Kernel", "Line")

_PARTS = {"forward": "", "backward": "backward", "eager": "in eager"}
_SMALLEST_REST = 0.01  # of the call; less is within the noise of two separate measurements


class Row(TypedDict):
    name: str
    remark: str  # "backward, 12 calls"; may be empty
    time: str
    share: float  # of the compiled call, from 0 to 1
    where: str
    source: str
    lines: list[tuple[str, int]]  # file, line
    graph: str | None
    artifact: str | None
    artifact_line: int | None


class LineTime(TypedDict):
    file: str
    line: int
    time: str  # starts with "≈" if the line shares a kernel with others
    share: float
    graph: str | None  # of its slowest kernel


class ProfileBrief(TypedDict):
    headline: str
    verdict: Verdict
    facts: list[str]  # sentences
    sides: list[
        tuple[str, str, float]
    ]  # "Eager" and "Compiled", each with its time and its share of the longer
    rows: list[Row]  # slowest first
    rest: list[Row]  # the kernels that did not fit, and the time outside kernels
    line_times: list[LineTime]


def brief(profile: Profile, most: int) -> ProfileBrief:
    """With rows for the `most` slowest kernels."""
    eager, compiled, kernels = profile["eager_seconds"], profile["compiled_seconds"], profile["kernels"]
    in_kernels = sum(kernel["seconds"] for kernel in kernels)
    whole = max(compiled, in_kernels)
    rest = []
    if others := kernels[most:]:
        rest.append(
            _plain_row(count(len(others), "more kernel"), sum(one["seconds"] for one in others), whole)
        )
    if kernels and _share(compiled - in_kernels, whole) >= _SMALLEST_REST:
        rest.append(_plain_row("outside kernels", compiled - in_kernels, whole))
        rest[-1]["source"] = "guards, wrappers, allocation and Python"
    return ProfileBrief(
        headline=_headline(profile),
        verdict=profile["verdict"],
        facts=_facts(profile),
        sides=[
            (name, call_time(seconds), _share(seconds, max(eager, compiled)))
            for name, seconds in (("Eager", eager), ("Compiled", compiled))
        ],
        rows=[_row(kernel, whole) for kernel in kernels[:most]],
        rest=rest,
        line_times=_line_times(kernels, whole)[: 4 * most],
    )


def table(shown: ProfileBrief) -> list[tuple[str, str, str, str]]:
    """Under `COLUMNS`."""
    return [
        (
            row["time"],
            f"{row['share']:.0%}",
            shorten(row["name"], 40) + (f" ({row['remark']})" if row["remark"] else ""),
            ": ".join(filter(None, [row["where"], shorten(row["source"], 50)])),
        )
        for row in (*shown["rows"], *shown["rest"])
    ]


def _headline(profile: Profile) -> str:
    eager, compiled, spread = profile["eager_seconds"], profile["compiled_seconds"], profile["speedup_range"]
    if min(eager, compiled, *spread) <= 0 or len(spread) != 2:  # from a file that another program wrote
        return "Eager against compiled"
    low, high = spread
    if profile["verdict"] == "faster":
        return f"{eager / compiled:.2f}× faster than eager ({low:.2f}× to {high:.2f}×)"
    if profile["verdict"] == "slower":
        return f"{compiled / eager:.2f}× slower than eager ({1 / high:.2f}× to {1 / low:.2f}×)"
    return f"No clear difference from eager: the speed-up lies between {low:.2f}× and {high:.2f}×"


def _facts(profile: Profile) -> list[str]:
    site, calls = profile["call_site"], profile["break_even_calls"]
    what = "Forward and backward of the call" if profile["backward"] else "The call"
    paid = f", and pays for itself after {count(calls, 'call')}" if calls else ""
    facts = [
        f"{what}{f' at {place(site)}' if site else ''}, in {count(profile['rounds'], 'interleaved round')}.",
        f"Compiling took {duration(profile['compile_seconds'])}{paid}.",
    ]
    return facts + ([one_line(profile["note"], 400)] if profile["note"] else [])


def _share(seconds: float, whole: float) -> float:
    return round(min(max(seconds / whole, 0.0), 1.0), 4) if whole > 0 else 0.0


def _plain_row(name: str, seconds: float, whole: float) -> Row:
    return Row(
        name=one_line(name, 120),
        remark="",
        time=call_time(seconds),
        share=_share(seconds, whole),
        where="",
        source="",
        lines=[],
        graph=None,
        artifact=None,
        artifact_line=None,
    )


def _row(kernel: TimedKernel, whole: float) -> Row:
    row, locations = _plain_row(kernel["name"], kernel["seconds"], whole), kernel["locations"][:8]
    calls = f"{kernel['calls']:g} calls" if kernel["calls"] != 1 else ""
    row["remark"] = ", ".join(filter(None, [_PARTS[kernel["part"]], calls]))
    row["graph"], row["artifact"] = (
        name and one_line(name, 400) for name in (kernel["graph"], kernel["artifact"])
    )
    row["artifact_line"] = kernel["artifact_line"]
    row["lines"] = [(one_line(one["file"], 400), one["line"]) for one in locations]
    if locations:
        file = locations[0]["file"].replace("\\", "/").rpartition("/")[2]
        module = f" ({locations[0]['module']})" if locations[0]["module"] else ""
        others = f" and {len(locations) - 1} more" if locations[1:] else ""
        row["where"] = one_line(f"{file}, line {locations[0]['line']}{others}{module}", 160)
        row["source"] = one_line(locations[0]["source"], 120)
    return row


def _line_times(kernels: list[TimedKernel], whole: float) -> list[LineTime]:
    """A kernel that fuses several lines cannot be timed by line, so they share its time equally."""
    by_line: dict[tuple[str, int], list[TimedKernel]] = collections.defaultdict(list)
    for kernel in kernels:
        for location in kernel["locations"]:
            by_line[location["file"], location["line"]].append(kernel)
    found = []
    for (file, line), own in by_line.items():
        seconds = sum(kernel["seconds"] / len(kernel["locations"]) for kernel in own)
        is_shared = any(len(kernel["locations"]) > 1 for kernel in own)
        time, graph = f"{'≈' if is_shared else ''}{call_time(seconds)}", own[0]["graph"]
        found.append(
            LineTime(
                file=one_line(file, 400),
                line=line,
                time=time,
                share=_share(seconds, whole),
                graph=graph and one_line(graph, 400),
            )
        )
    return sorted(found, key=lambda one: -one["share"])
