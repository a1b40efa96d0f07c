"""What every view says of a profile."""

from __future__ import annotations

import collections
from typing import TypedDict

from ipy_inductor.plain import call_time, count, one_line, shorten
from ipy_inductor.report.record import Profile, TimedCell, TimedFunction, TimedKernel, Verdict

from .excerpts import place
from .summary import duration

COLUMNS = ("Time", "Share", "Kernel", "Line (submodule)")
FUNCTION_COLUMNS = ("Eager", "Compiled", "Calls", "In one step")

_PARTS = {"forward": "", "backward": "backward", "eager": "in eager"}
_UNITS = ((30, "GiB"), (20, "MiB"), (10, "KiB"))
_MAX_STAGES = _MAX_CAVEATS = 4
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


class FunctionRow(TypedDict):
    name: str  # with its shapes; empty for a row that sums up others
    remark: str
    calls: str
    eager: str
    compiled: str


class LineTime(TypedDict):
    file: str
    line: int
    time: str  # starts with "≈" if the line shares a kernel with others
    share: float
    graph: str | None  # of its slowest kernel


class ProfileBrief(TypedDict):
    headline: str
    verdict: Verdict
    unit: str  # what `sides` are of: "One step" or "One call"
    facts: list[str]  # sentences
    caveats: list[str]
    functions: list[FunctionRow]
    caption: str  # of the kernels, if they are not of the unit
    sides: list[
        tuple[str, str, float]
    ]  # "Eager" and "Compiled", each with its time and its share of the longer
    rows: list[Row]  # slowest first
    rest: list[Row]  # the kernels that did not fit
    outside: list[Row]  # the time outside kernels, if there is any
    line_times: list[LineTime]


def brief(profile: Profile, most: int) -> ProfileBrief:
    """With rows for the `most` slowest kernels."""
    compiled, kernels, cell = profile["compiled_seconds"], profile["kernels"], profile["cell"]
    lead = cell or profile
    sides = {"Eager": lead["eager_seconds"], "Compiled": lead["compiled_seconds"]}
    in_kernels = sum(kernel["seconds"] for kernel in kernels)
    whole = max(compiled, in_kernels)
    rest, outside = [], []
    if others := kernels[most:]:
        rest.append(
            _plain_row(count(len(others), "more kernel"), sum(one["seconds"] for one in others), whole)
        )
    if kernels and _share(compiled - in_kernels, whole) >= _SMALLEST_REST:
        outside.append(_plain_row("outside kernels", compiled - in_kernels, whole))
        waiting = "waiting for a core, " if profile["busy"] else ""
        outside[0]["source"] = f"{waiting}guards, wrappers, allocation and Python"
    return ProfileBrief(
        headline=_headline(lead),
        verdict=lead["verdict"],
        unit="One step" if cell else "One call",
        facts=_facts(profile),
        caveats=[one_line(one, 400) for one in profile["caveats"][:_MAX_CAVEATS]],
        functions=_function_rows(cell, min(most, 6)) if cell else [],
        caption=_caption(profile),
        sides=[
            (name, call_time(seconds), _share(seconds, max(sides.values())))
            for name, seconds in sides.items()
        ],
        rows=[_row(kernel, whole) for kernel in kernels[:most]],
        rest=rest,
        outside=outside,
        line_times=_line_times(kernels, whole)[: 4 * most],
    )


def table(shown: ProfileBrief) -> list[tuple[str, str, str, str]]:
    """Under `COLUMNS`."""
    return [
        (
            row["time"],
            f"{row['share']:.0%}",
            shorten(row["name"], 40) + (f" ({row['remark']})" if row["remark"] else ""),
            ": ".join(filter(None, [row["where"], shorten(row["source"], 60)])),
        )
        for row in (*shown["rows"], *shown["rest"], *shown["outside"])
    ]


def function_table(shown: ProfileBrief) -> list[tuple[str, str, str, str]]:
    """Under `FUNCTION_COLUMNS`."""
    return [
        (row["eager"], row["compiled"], row["calls"], f"{row['name']} {row['remark']}".strip())
        for row in shown["functions"]
    ]


def _headline(timed: Profile | TimedCell) -> str:
    eager, compiled, spread = timed["eager_seconds"], timed["compiled_seconds"], timed["speedup_range"]
    if min(eager, compiled, *spread) <= 0 or len(spread) != 2:  # from a file that another program wrote
        return "Eager against compiled"
    low, high = spread
    if timed["verdict"] == "faster":
        return f"{eager / compiled:.2f}× faster than eager ({low:.2f}× to {high:.2f}×)"
    if timed["verdict"] == "slower":
        return f"{compiled / eager:.2f}× slower than eager ({1 / high:.2f}× to {1 / low:.2f}×)"
    return f"No clear difference from eager: the speed-up lies between {low:.2f}× and {high:.2f}×"


def _facts(profile: Profile) -> list[str]:
    cell, rounds = profile["cell"], count(profile["rounds"], "interleaved round")
    if cell is None:
        facts = [f"{_the_call(profile)}, in {rounds}."]
        number, noun = profile["break_even_calls"], "call"
    else:
        what = (
            "one turn of the loop around the compiled calls, in the statement at"
            if cell["loop"]
            else "one run of the work from"
        )
        where = place(cell["location"]) if cell["location"] else "your code"
        rate = f" Compiled, that is {_rate(cell['compiled_seconds'])} steps a second."
        facts = [f"A step is {what} {where}, timed in {rounds}.{rate if cell['loop'] else ''}"]
        number, noun = cell["break_even_steps"], "step"
    stages = sorted(profile["compile_stages"].items(), key=lambda pair: -pair[1])[:_MAX_STAGES]
    parts = ", ".join(f"{one_line(stage, 20)} {duration(seconds)}" for stage, seconds in stages)
    paid = f", and pays for itself after {count(number, noun)}" if number else ""
    facts.append(
        f"Compiling took {duration(profile['compile_seconds'])}{f' ({parts})' if parts else ''}{paid}."
    )
    eager, compiled = profile["eager_peak_bytes"], profile["compiled_peak_bytes"]
    if eager is not None and compiled is not None:
        facts.append(
            f"At its peak a {noun} adds {size(eager)} of tensors in eager, and {size(compiled)} compiled."
        )
    return facts + ([one_line(profile["note"], 400)] if profile["note"] else [])


def _rate(seconds: float) -> str:
    rate = 1 / seconds if seconds > 0 else 0.0
    return f"{rate:,.0f}" if rate >= 100 else f"{rate:.3g}"


def size(number: int) -> str:
    unit, name = next(((1 << bits, name) for bits, name in _UNITS if number >= 1 << bits), (1, "bytes"))
    return f"{number / unit:,.{0 if unit == 1 or number >= 100 * unit else 1}f} {name}"


def _the_call(profile: Profile) -> str:
    name, site = one_line(profile["function"], 80), profile["call_site"]
    what = "Forward and backward of the call" if profile["backward"] else "The call"
    return f"{what}{f' of {name}' if name else ''}{f' at {place(site)}' if site else ''}"


def _caption(profile: Profile) -> str:
    times = f"eager {call_time(profile['eager_seconds'])}, compiled {call_time(profile['compiled_seconds'])}"
    return f"{_the_call(profile)}: {times}." if profile["cell"] else ""


def _function_rows(cell: TimedCell, most: int) -> list[FunctionRow]:
    def row(name: str, remark: str, calls: str, eager: float, compiled: float) -> FunctionRow:
        eager_time, compiled_time = (call_time(max(seconds, 0.0)) for seconds in (eager, compiled))
        return FunctionRow(name=name, remark=remark, calls=calls, eager=eager_time, compiled=compiled_time)

    functions = cell["functions"]
    rows = [
        row(
            one_line(f"{one['name']}({one['shapes']})", 160),
            "with its backward" if one["backward"] else "",
            f"{one['calls']:.3g}",
            one["eager_seconds"],
            one["compiled_seconds"],
        )
        for one in functions[:most]
    ]
    if others := functions[most:]:
        rows.append(row("", count(len(others), "more function"), "", *_sums(others)))
    eager, compiled = _sums(functions)
    outside = cell["eager_seconds"] - eager, cell["compiled_seconds"] - compiled
    return [*rows, row("", "outside compiled functions", "", *outside)]


def _sums(functions: list[TimedFunction]) -> tuple[float, float]:
    return sum(one["eager_seconds"] for one in functions), sum(one["compiled_seconds"] for one in functions)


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
    calls = f"{kernel['calls']:.3g} calls" if kernel["calls"] != 1 else ""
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
