"""The report for a kernel that died, from its journal."""

from __future__ import annotations

from typing import Any

from ipy_inductor import user_code
from ipy_inductor.report.record import Frame, Location, Record, new_failure, new_record

from . import stages, tracebacks
from .evidence import Step
from .headlines import DURING
from .stacks import parse_fault_dump

_SIGNALS = {
    "Segmentation fault": "SIGSEGV",
    "Aborted": "SIGABRT",
    "Floating": "SIGFPE",
    "Bus error": "SIGBUS",
    "Illegal instruction": "SIGILL",
}


def record_from_journal(header: dict[str, Any], entries: list[Any], stack_dump: str) -> Record:
    """`header["cells"]` maps file names to the name and text of each cell, which died with the kernel."""
    record = new_record()
    graphs, stage, graph_id = {}, None, None
    for kind, data in entries:
        if kind == "stage":
            stage, _, graph_id = data
        elif kind == "graph":
            graphs[data["id"]] = data
        else:
            record["logs" if kind == "log" else "warnings"].append(data)
    steps = [Step(*place, "kernel") for place in parse_fault_dump(stack_dump, user_code.is_user)]
    found = next(filter(None, map(stages.entered_by, reversed(steps))), None)
    stage = found or stage
    signal = next((name for words, name in _SIGNALS.items() if words in stack_dump[:80]), None)
    when = f"during {DURING[stage]}" if stage else "while the cell ran, outside the compiler"
    failure = new_failure(
        stage or "run", "crash", f"The kernel died{f' of {signal}' if signal else ''} {when}"
    )
    failure["signal"], failure["graph"] = signal, graph_id if graph_id in graphs else None
    failure["frames"] = [
        _frame(step, header["cells"])
        for step in tracebacks.from_the_cell(steps)
        if not user_code.is_ours(step.file)
    ]
    failure["traceback"] = tracebacks.as_text(failure["frames"])
    failure["locations"] = [
        Location(
            file=one["file"],
            line=one["line"],
            source=one["source"],
            function=one["function"],
            module=None,
            guess=False,
        )
        for one in reversed(failure["frames"])
        if not one["library"]
    ]
    if failure["graph"]:
        graphs[graph_id]["status"] = "failed"
    record["status"], record["failures"], record["graphs"] = "failed", [failure], list(graphs.values())
    record["options"], record["cell"] = header["options"], header["cell"]
    named = {header["cell"], *(location["file"] for location in failure["locations"])}
    record["sources"] = {
        name: "\n".join(lines) for name, lines, _ in header["cells"].values() if name in named
    }
    record["notices"] = ["This is what the previous kernel had journalled when it died."]
    return record


def _frame(step: Step, cells: dict[str, Any]) -> Frame:
    file = user_code.Source(*cells[step.file]) if step.file in cells else user_code.source(step.file)
    return tracebacks.frame_in(file, step, None)
