"""What the extension costs apart from compiling."""

from __future__ import annotations

import collections
import statistics
import time
from collections.abc import Iterator

import psutil

from tests.support.cells import NESTED_BACKWARD
from tests.support.kernel import Kernel

from .compiling import SMALL
from .modes import Row, Session, alternating, compared, folder, session

_PAIR = ("plain", "ours")
_CALLS = 2000
_CELLS = {"The cell `y = 1`": "y = 1", "A cell of eager calls": "for _ in range(10_000): x.sin() + 1"}
_IN_A_PASS = """
import os, time
def do(graph):
    print(time.time())
    {}
with torch._inductor.config.patch(post_grad_custom_post_pass=do):
    torch.compile(lambda x: x.sin())(torch.ones(8))
"""


def loading(rounds: int) -> Iterator[Row]:
    samples = []
    for _ in range(rounds):
        with Kernel() as kernel:
            samples.append(Session(kernel, "plain").time("%load_ext ipy_inductor"))
            if kernel.evaluate("'torch' in __import__('sys').modules"):
                raise RuntimeError("%load_ext imported torch")
    yield "%load_ext", f"{statistics.median(samples):.3f} s"


def running(rounds: int) -> Iterator[Row]:
    calls: dict[str, list[float]] = collections.defaultdict(list)
    firsts: dict[str, list[float]] = collections.defaultdict(list)
    cells: dict[str, dict[str, list[float]]] = {name: collections.defaultdict(list) for name in _CELLS}
    with folder() as cache, session("plain", cache) as plain, session("ours", cache) as ours:
        kernels = {"plain": plain, "ours": ours}
        for kernel in kernels.values():
            kernel.time(
                "import time\nfast, x = torch.compile(lambda x: x.sin() + 1), torch.ones(8)\nfast(x);"
            )
        loop = (
            "before = time.perf_counter()\nfast(x)\nstart = time.perf_counter()\n"
            f"for _ in range({_CALLS}): fast(x)\ntook = time.perf_counter() - start"
        )
        for mode in alternating(50 * rounds, _PAIR):
            kernels[mode].time(loop)
            calls[mode].append(kernels[mode].kernel.evaluate("took") / _CALLS)
            firsts[mode].append(kernels[mode].kernel.evaluate("start - before"))
        ours.run("%inductor_compile on")
        for name, code in _CELLS.items():
            for mode in alternating(50 * rounds, _PAIR):
                cells[name][mode].append(Session(kernels[mode].kernel, "plain").time(code))
    yield "A captured cell's first call of compiled code", compared(firsts, _milliseconds)
    yield (
        "A later call",
        compared(calls, lambda value: f"{value * 1e6:.1f} us"),
    )
    for name, samples in cells.items():
        yield (
            f"{name}, under `%inductor_compile on`",
            compared(samples, _milliseconds),
        )


def _milliseconds(seconds: float) -> str:
    return f"{seconds * 1e3:.1f} ms"


def failing(rounds: int) -> Iterator[Row]:
    extra: list[float] = []
    to_screen: dict[str, list[float]] = collections.defaultdict(list)
    with folder() as cache, session("ours", cache) as ours:
        ours.time(SMALL)
        for _ in range(2 * rounds):
            usual = ours.time(SMALL, "--fresh")
            to_screen["a crash"].append(_time_to_report(ours, "os.abort()"))
            extra.append(ours.time(SMALL, "--fresh") - usual)
            to_screen["an exception"].append(_time_to_report(ours, "raise ValueError"))
            ours.time(SMALL, "--fresh")
        supervisor = psutil.Process(ours.kernel.pid).children()[0]
        idle = sum(
            process.memory_full_info().pss for process in (supervisor, *supervisor.children(recursive=True))
        )
    yield "Extra wait for the compile after a crash", f"{statistics.median(extra):.2f} s"
    for cause, seconds in to_screen.items():
        spread = f"{statistics.median(seconds):.2f} s, at most {max(seconds):.2f} s"
        yield f"From {cause} to the end of the cell, report included", spread
    yield "Idle supervisor and worker, proportional set size", f"{idle / 1e6:.0f} MB"


def _time_to_report(ours: Session, statement: str) -> float:
    result = ours.kernel.run("%%inductor_compile" + _IN_A_PASS.format(statement))
    return time.time() - float(result.stream("stdout"))


def interrupting(rounds: int) -> Iterator[Row]:
    """A backward that compiles on autograd's own thread, as every one on a GPU does."""
    with folder() as cache, session("ours", cache) as ours:
        for where, options in (("a worker", ""), ("the kernel", "--isolation off")):
            seconds = [_time_to_stop(ours, NESTED_BACKWARD.format(options=options)) for _ in range(rounds)]
            spread = f"{statistics.median(seconds):.2f} s, at most {max(seconds):.2f} s"
            yield f"From an interrupt to the end of the cell, while a backward compiles in {where}", spread


def _time_to_stop(ours: Session, cell: str) -> float:
    sent: list[float] = []

    def interrupt(kind: str, content: dict[str, str]) -> None:
        if "stalled" in content.get("text", ""):
            sent.append(time.perf_counter())
            ours.kernel.manager.interrupt_kernel()

    ours.kernel.run(cell, on_message=interrupt)
    return time.perf_counter() - sent[0]


def memory(cells: int) -> Iterator[Row]:
    """Each cell wraps a new function, whose graph then comes from the disk cache."""
    used = {}
    with folder() as cache:
        with session("plain", cache) as kernel:
            kernel.time(SMALL)
        for mode in _PAIR:
            with session(mode, cache) as kernel:
                for number in range(cells):
                    kernel.time(f"# {number}\n{SMALL}")
                kernel.run("import gc; gc.collect()")
                used[mode] = psutil.Process(kernel.kernel.pid).memory_info().rss / 1e6
    yield (
        f"Kernel memory after {cells} cells",
        f"plain {used['plain']:.0f} MB, ours {used['ours'] - used['plain']:+.0f} MB",
    )
