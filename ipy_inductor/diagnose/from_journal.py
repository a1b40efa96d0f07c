"""The report for a kernel that died, from its journal."""

from __future__ import annotations

from datetime import datetime, timezone
from typing import Any, NamedTuple, TypedDict

from ipy_inductor import user_code
from ipy_inductor.report.record import Failure, Frame, Location, Record, Stage, new_failure, new_record

from . import stages, tracebacks
from .evidence import Place, Step
from .headlines import DURING
from .stacks import parse_fault_dump

_SIGNALS = {
    "Segmentation fault": "SIGSEGV",
    "Aborted": "SIGABRT",
    "Floating": "SIGFPE",
    "Bus error": "SIGBUS",
    "Illegal instruction": "SIGILL",
}


class Header(TypedDict):
    cells: dict[str, user_code.Source]  # by file name; their text dies with the kernel
    cell: str | None
    options: dict[str, Any]


class Sample(TypedDict):
    stack: list[Place]  # outermost first
    memory: int  # resident bytes


class Journalled(NamedTuple):
    entries: list[tuple[str, Any]]  # kind and data
    stack_dump: str  # faulthandler's; empty after SIGKILL
    sample: Sample | None
    began: float  # seconds since the epoch
    ended: float
    signal: str | None = None  # if a parent saw the death

    def header(self) -> Header:
        """A later one replaces the outline that a cell starts with."""
        headers: list[Header] = [data for kind, data in self.entries if kind == "header"]
        return headers[-1]


def record_from_journal(journalled: Journalled) -> Record:
    record, header = new_record(), journalled.header()
    graphs, stage, graph_id = {}, None, None
    for kind, data in journalled.entries:
        if kind == "stage":
            stage, _, graph_id = data
        elif kind == "graph":
            graphs[data["id"]] = data
        elif kind == "environment":
            record["environment"] = data
        elif kind == "log":
            record["logs"].append(data)
        elif kind == "warning":
            record["warnings"].append(data)
    failure = _failure(journalled, stage)
    if graph_id in graphs:
        failure["graph"], graphs[graph_id]["status"] = graph_id, "failed"
    record["status"], record["failures"], record["graphs"] = "failed", [failure], list(graphs.values())
    record["options"], record["cell"] = header["options"], header["cell"]
    named = {header["cell"], *(location["file"] for location in failure["locations"])}
    record["sources"] = {
        name: "\n".join(lines) for name, lines, _ in header["cells"].values() if name in named
    }
    began = datetime.fromtimestamp(journalled.began, timezone.utc)
    record["created"] = began.isoformat(timespec="seconds")
    record["seconds"] = max(round(journalled.ended - journalled.began, 1), 0.0)
    record["notices"] = [
        f"This is what an earlier kernel had journalled when it died, in a cell that began on "
        f"{began.astimezone():%Y-%m-%d at %H:%M %Z}."
    ]
    return record


def _failure(journalled: Journalled, entered: Stage | None) -> Failure:
    """`entered` is the last stage that the journal has."""
    dump, header = journalled.stack_dump, journalled.header()
    dumped = parse_fault_dump(dump, user_code.is_user, header["cells"])
    sampled = journalled.sample["stack"] if journalled.sample else []
    is_whole = any(user_code.is_user(file) for file, _, _ in dumped)
    # A second thread that aborts ends the process while the first is still writing its innermost frames.
    stack = dumped if is_whole else [*_up_to_the_users(sampled), *dumped] if dumped else sampled
    steps = [Step(*place, "kernel") for place in stack]
    found = next(filter(None, map(stages.entered_by, reversed(steps))), None)
    # A sample may be older than the journal's last entry, and only compiled code runs without one.
    stage = (found or entered) if dumped else entered or (found if found == "run" else None)
    signal = next((name for words, name in _SIGNALS.items() if words in dump[:80]), journalled.signal)
    when = f"during {DURING[stage]}" if stage else "while the cell ran, outside the compiler"
    failure = new_failure(
        stage or "run", "crash", f"The kernel died{f' of {signal}' if signal else ''} {when}"
    )
    failure["signal"] = signal
    failure["frames"] = [
        _frame(step, header) for step in tracebacks.from_the_cell(steps) if not user_code.is_ours(step.file)
    ]
    failure["traceback"] = tracebacks.as_text(failure["frames"]) if failure["frames"] else ""
    failure["locations"] = [
        Location(
            file=one["file"],
            line=one["line"],
            source=one["source"],
            function=one["function"],
            module=None,
            guess=not is_whole,
        )
        for one in reversed(failure["frames"])
        if not one["library"]
    ]
    # The code that Dynamo puts in a function's place has no lines: the line of the call says more.
    failure["locations"].sort(key=_is_rewritten)
    failure["hints"] = [_killed_hint(journalled.sample)] if not dump and signal in (None, "SIGKILL") else []
    # What cuts a dump short, or leaves none, is several threads that abort at once, as generated code's do.
    may_have_run = signal and not is_whole and any(kind == "graph" for kind, _ in journalled.entries)
    if signal != "SIGKILL":
        failure["hints"] += _hints(stage or ("run" if may_have_run else None), header["options"])
    return failure


def _is_rewritten(location: Location) -> bool:
    return location["source"].startswith(("def ", "async def ", "@"))


def _up_to_the_users(stack: list[Place]) -> list[Place]:
    ends = [end for end, (file, _, _) in enumerate(stack, 1) if user_code.is_user(file)]
    return stack[: max(ends, default=0)]


def _hints(stage: Stage | None, options: dict[str, Any]) -> list[str]:
    if stage in ("lowering", "codegen", "build", "run") and options.get("isolation") == "off":
        return ["Without `--isolation off` this happens in a worker, and the kernel lives."]
    if stage == "run" and options.get("trial") != "always":
        return [
            "With `--trial always` a worker makes every call first, so that a crash costs only the worker."
        ]
    return []


def _killed_hint(sample: Sample | None) -> str:
    held = f" It held {sample['memory'] / 2**30:.1f} GiB when last seen." if sample else ""
    return (
        "It was killed without warning, as by the out-of-memory killer (`dmesg` would say so), `kill -9` or a "
        f"restart.{held} If memory ran out, try smaller inputs, or `torch._inductor.config.compile_threads = 1`."
    )


def _frame(step: Step, header: Header) -> Frame:
    cells = header["cells"]
    file = user_code.Source(*cells[step.file]) if step.file in cells else user_code.source(step.file)
    return tracebacks.frame_in(file, step, None)
