"""Does %inductor_profile give the ratio that timing by hand gives? And what do unchecked calls cost?"""

from __future__ import annotations

import collections
import re
import statistics
from collections.abc import Iterator, Sequence
from pathlib import Path

from ipy_inductor.bridge.profiling.page_faults import KEEPING_FREED_MEMORY

from .modes import Row, alternating, folder, session

_CASES = Path(__file__).parents[1] / "tests" / "data" / "cases" / "speed"
_CELL_BY_HAND = """
from torch.utils.benchmark import Timer
def seconds(side):
    timer = Timer("work(side)", globals={"work": work, "side": side}, num_threads=torch.get_num_threads())
    return timer.blocked_autorange(min_run_time=0.6).median
by_hand = [seconds(eager) / seconds(fast) for _ in range(3)]
"""
# Where page faults sway a case, timing by hand has no one result either, so glibc's choice is then fixed both ways.
_ALLOCATORS = {
    "": {},
    ", with freed memory kept": KEEPING_FREED_MEMORY,
    ", with new pages for each large tensor": {"MALLOC_MMAP_THRESHOLD_": str(128 << 10)},
}
# Each defines `model` and `x`.
_CALLS = {
    "Pointwise operators": "model = lambda x: (x.sin() * x + 1).relu().sum(-1)\nx = torch.randn(1024, 1024)",
    "A sort": "model = lambda x: x.relu().sort().values[:, -4:].mean(-1)\nx = torch.randn(256, 2048)",
    "A transformer layer": (
        "model = torch.nn.TransformerEncoderLayer(256, 4, dropout=0.0, batch_first=True)\n"
        "x = torch.randn(8, 128, 256)"
    ),
    "Eight numbers": "model = lambda x: x.sin() + 1\nx = torch.randn(8)",
}
_BY_HAND = """
from torch.utils.benchmark import Timer
def seconds(f):
    timer = Timer("f(x)", globals={"f": f, "x": x}, num_threads=torch.get_num_threads())
    return timer.blocked_autorange(min_run_time=1).median
by_hand = [seconds(model) / seconds(fast) for _ in range(3)]
"""
# The first calls from a line are checked too, so only the second turn counts.
_LOOP = """
for _ in range(2):
    start = time.perf_counter()
    for _ in range(2000): fast(x)
    took = time.perf_counter() - start
"""


def cells_of(name: str) -> list[str]:
    """The one that sets a case up, and the captured one."""
    return re.split(r"(?m)^# %%.*\n", (_CASES / f"{name}.ipy").read_text())[1:]


def cells(rounds: int) -> Iterator[Row]:
    """Each case defines `work`, `eager` and `fast`."""
    names = sorted(path.stem for path in _CASES.glob("*.ipy") if not path.stem.startswith("tune_"))
    with folder() as cache:
        for name in names:
            for label, variables in _ALLOCATORS.items():
                results = [_one_round(name, cache, variables) for _ in range(rounds)]
                profiled, by_hand, had_faults = zip(*results, strict=True)
                yield f"Speed-up: {name}{label}", _compared(profiled, by_hand)
                if not (variables or any(had_faults)):
                    break


def _one_round(name: str, cache: Path, variables: dict[str, str]) -> tuple[float, float, bool]:
    """In a new kernel, since a process keeps the luck that it has had with the pages of its memory."""
    with session("ours", cache, None, **variables) as ours:
        for cell in (*cells_of(name), "%inductor_profile --budget 600"):
            ours.run(cell)
        report = ours.kernel.report()
        if not (step := (report["profile"] or {}).get("cell")):
            raise RuntimeError(f"{name} was not profiled: {report['profile'] or report['notices']}")
        ours.run(_CELL_BY_HAND)
        by_hand = statistics.median(ours.kernel.evaluate("by_hand"))
        had_faults = any("fresh pages" in one for one in report["profile"]["caveats"])
        return step["eager_seconds"] / step["compiled_seconds"], by_hand, had_faults


def _compared(profiled: Sequence[float], by_hand: Sequence[float]) -> str:
    got, want = statistics.median(profiled), statistics.median(by_hand)
    ranges = [f"({min(one):.2f} to {max(one):.2f})" for one in (profiled, by_hand)]
    return f"profile {got:.2f}x {ranges[0]}, by hand {want:.2f}x {ranges[1]}, {got / want - 1:+.0%}"


def ratios(rounds: int) -> Iterator[Row]:
    with folder() as cache, session("ours", cache) as ours:
        for name, setup in _CALLS.items():
            ours.time(f"{setup}\nfast = torch.compile(model)\nfast(x);")
            profiled, by_hand = [], []
            for _ in range(rounds):
                ours.run("%inductor_profile")
                profile = ours.kernel.report()["profile"]
                profiled.append(profile["eager_seconds"] / profile["compiled_seconds"])
                ours.run(_BY_HAND)
                by_hand += ours.kernel.evaluate("by_hand")
            yield f"Speed-up: {name}", _compared(profiled, by_hand)


def between_checks(rounds: int) -> Iterator[Row]:
    samples = collections.defaultdict(list)
    with folder() as cache, session("ours", cache) as ours:
        ours.time(f"import time\n{_CALLS['Eight numbers']}\nfast = torch.compile(model)\nfast(x);", "--check")
        for options in alternating(5 * rounds, ("", "--check-every 1000000")):
            ours.time(_LOOP, options)
            samples[options].append(ours.kernel.evaluate("took") / 2000)
    plain, checked = (f"{statistics.median(values) * 1e6:.1f} us" for values in samples.values())
    yield "A call between those that --check-every checks", f"{checked} against {plain}"
