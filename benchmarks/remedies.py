"""How soon a workaround is offered and proven for calls of real size."""

from __future__ import annotations

import re
import time
from collections.abc import Iterator
from typing import Any

from tests.support import cases, large_calls

from .modes import Row, Session, folder, session

# Notes when each kind of proof first shows, and stops the search at a part if that is all that is measured.
_TIMED_FIX = """
import time, ipy_inductor
report, shown, start = ipy_inductor.last_report(), {{}}, time.perf_counter()

def note(record):
    for workaround in record["failures"][0]["workarounds"][:1]:
        is_new = workaround["proof"] not in shown
        shown.setdefault(workaround["proof"], time.perf_counter() - start)
        if is_new and {stop_early}:
            raise KeyboardInterrupt

report._on_change = note
try:
    report.fix()
except KeyboardInterrupt:
    pass
"""
_CANDIDATE = re.compile(r"not yet proven: (.*?)(?: · |$)")
_WARMING_SECONDS = 30


def fixing() -> Iterator[Row]:
    model = large_calls.FAULTY_GPT2
    with folder() as cache, session("ours", cache) as ours:
        shown = _fixed(ours, model.format(layers=6), large_calls.TRAINING_STEP)
        workaround = ours.kernel.report()["failures"][0]["workarounds"][0]
        start = time.perf_counter()
        for cell in workaround["cells"]:
            ours.run(cell)
        rerun = time.perf_counter() - start
    with folder() as cache, session("plain", cache) as plain:
        plain.run(workaround["code"] + model.format(layers=6))
        cold = plain.time(large_calls.TRAINING_STEP)
    yield "GPT-2, 6 layers: a workaround proven on the part", f"{shown['part']:.1f} s"
    yield (
        "GPT-2, 6 layers: proven on the whole call",
        f"{shown['call']:.1f} s, {shown['call'] / cold:.2f}x one plain cold compile of {cold:.1f} s",
    )
    together = shown["call"] + rerun
    yield "GPT-2, 6 layers: the proof and the user's rerun", f"{together:.1f} s, {together / cold:.2f}x"
    with folder() as cache, session("ours", cache) as ours:
        shown = _fixed(ours, model.format(layers=24), large_calls.TRAINING_STEP, stop_early=True)
    yield "GPT-2, 24 layers: a workaround proven on the part", f"{shown['part']:.1f} s"
    with folder() as cache, session("ours", cache) as ours:
        shown = _fixed(ours, large_calls.LARGE_INPUT.format(rows=150_000), large_calls.LARGE_CALL)
        yield "2.4 GB of inputs: proven on the whole call", f"{shown['call']:.1f} s"
        start = time.perf_counter()
        ours.run("report.minimize()\nassert 'Verified' in report.failures[0]['repro_note']")
        yield "2.4 GB of inputs: a verified script", f"{time.perf_counter() - start:.1f} s"


def first_candidates() -> Iterator[Row]:
    for path in sorted((cases.DATA / "cases" / "zoo").glob("*.py")):
        with folder() as cache, session("ours", cache) as ours:
            ours.kernel.run(f"%%inductor_compile\n{path.read_text()}", timeout=3600)
            yield path.stem, _first_candidate(ours)


def _first_candidate(ours: Session) -> str:
    """Reads the progress line as a front end gets it, and interrupts the search there."""
    found, start = list[str](), time.perf_counter()

    def read(kind: str, content: dict[str, Any]) -> None:
        if not found and (match := _CANDIDATE.search(content.get("data", {}).get("text/plain", ""))):
            found.append(f"{time.perf_counter() - start:.1f} s: {match[1]}")
            ours.kernel.manager.interrupt_kernel()

    ours.kernel.run("%inductor_fix", timeout=3600, on_message=read)
    return found[0] if found else "no candidate"


def _fixed(ours: Session, setup: str, call: str, *, stop_early: bool = False) -> dict[str, float]:
    ours.run(setup)
    time.sleep(_WARMING_SECONDS)
    if ours.kernel.run(f"%%inductor_compile\n{call}", timeout=3600).ok:
        raise RuntimeError("this torch does not have the fault that the benchmark needs")
    ours.run(_TIMED_FIX.format(stop_early=stop_early))
    shown: dict[str, float] = ours.kernel.evaluate("shown")
    return shown
