"""One chain of frames across the kernel, the worker and Inductor's pool."""

from __future__ import annotations

import itertools

from ipy_inductor import user_code
from ipy_inductor.report.record import Frame

from .evidence import Evidence, Step
from .locations import Sources

_CONTEXT_LINES = 3
_MAX_FRAMES = 400
_MAX_RAISED_CHARS = 300


def steps_of(evidence: Evidence) -> list[tuple[Step, str | None]]:
    """Each with the exception that was raised there, if any. Frames that wrappers share are listed once."""
    found: list[tuple[Step, str | None]] = [(step, None) for step in from_the_cell(evidence.callers)]
    for position, raised in enumerate(evidence.chain):
        known = {step for step, _ in found} if position else set()
        steps = raised.steps if position or found else from_the_cell(raised.steps)
        found += [(step, None) for step in itertools.dropwhile(known.__contains__, steps)]
        found = [(step, note) for step, note in found if note or not user_code.is_ours(step.file)]
        if found:
            first_line = raised.message.strip().partition("\n")[0][:_MAX_RAISED_CHARS]
            found[-1] = (found[-1][0], f"{raised.type}: {first_line}" if first_line else raised.type)
    return found


def frames_of(evidence: Evidence, sources: Sources) -> list[Frame]:
    steps = steps_of(evidence)
    if len(steps) > _MAX_FRAMES:  # a runaway recursion
        skipped = Step(
            "...", 0, f"{len(steps) - _MAX_FRAMES} frames left out", steps[_MAX_FRAMES // 2][0].process
        )
        steps[_MAX_FRAMES // 2 : -_MAX_FRAMES // 2] = [(skipped, None)]
    return [frame_in(sources.read(step.file), step, raised) for step, raised in steps]


def as_text(frames: list[Frame]) -> str:
    lines = ["Traceback (most recent call last):"]
    process = "kernel"
    for frame in frames:
        if frame["process"] != process:
            process = frame["process"]
            lines.append(f"  --- in the {process} ---")
        lines.append(f'  File "{frame["file"]}", line {frame["line"]}, in {frame["function"]}')
        lines += [f"    {frame['source']}"] if frame["source"] else []
        lines += [frame["raised"]] if frame["raised"] else []
    return "\n".join(lines)


def from_the_cell(steps: list[Step]) -> list[Step]:
    """Without the event loop and the shell that ran the cell."""
    shell = [
        index for index, step in enumerate(steps) if step.function == "run_code" and "IPython" in step.file
    ]
    steps = steps[shell[-1] + 1 :] if shell else steps
    return list(itertools.dropwhile(lambda step: not user_code.is_user(step.file), steps)) or steps


def frame_in(file: user_code.Source, step: Step, raised: str | None) -> Frame:
    line = step.line + file.offset
    start = max(1, line - _CONTEXT_LINES)
    return Frame(
        file=file.name,
        line=line,
        function=step.function,
        source=file.statement(line),
        process=step.process,
        library=not user_code.is_user(step.file),
        context=[text[:400] for text in file.lines[start - 1 : line + _CONTEXT_LINES]],
        context_start=start,
        raised=raised,
    )
