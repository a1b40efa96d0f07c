"""Turn live exceptions into evidence, before torch trims their tracebacks."""

from __future__ import annotations

import dataclasses
import sys
import threading
import traceback
from collections.abc import Iterator
from types import FrameType
from typing import TYPE_CHECKING

from ipy_inductor import user_code
from ipy_inductor.diagnose.evidence import Evidence, Raised, Step
from ipy_inductor.diagnose.stacks import parse_fault_dump
from ipy_inductor.errors import CompileTimeout
from ipy_inductor.report.record import Kind, Stage
from ipy_inductor.worker.exceptions import PROCESS_MARK, text_of
from ipy_inductor.worker.outcomes import ExitEvidence

from . import provenance

if TYPE_CHECKING:
    from .captured_graph import CapturedGraph
    from .graph import RecordedGraph


@dataclasses.dataclass(eq=False)
class Incident:
    error: BaseException
    evidence: Evidence
    graph: RecordedGraph | None = None
    captured: CapturedGraph | None = None
    handled: str | None = "caught"  # until it is seen to be suppressed, or to stop the cell
    thread: int = dataclasses.field(default_factory=threading.get_ident)


def chain_of(error: BaseException) -> Iterator[tuple[BaseException, str]]:
    """The exception and those behind it, each with how the one before refers to it."""
    seen: set[int] = set()
    link = "raised"
    current: BaseException | None = error
    while current is not None and id(current) not in seen:
        seen.add(id(current))
        yield current, link
        inner = vars(current).get("inner_exception")
        if isinstance(inner, BaseException):
            current, link = inner, "wrapped"
        elif type(current).__name__ in ("LoweringException", "InternalTorchDynamoError"):
            current, link = current.__context__, "wrapped"
        elif current.__cause__ is not None:
            current, link = current.__cause__, "cause"
        else:
            current, link = (None if current.__suppress_context__ else current.__context__), "context"


def wrapped_in(error: BaseException) -> list[BaseException]:
    """The exception and what torch wrapped in it."""
    found = []
    for one, link in chain_of(error):
        if link not in ("raised", "wrapped"):
            break
        found.append(one)
    return found


def frames_of(error: BaseException) -> list[FrameType]:
    return [frame for one in wrapped_in(error) for frame, _ in traceback.walk_tb(one.__traceback__)]


def evidence_of(error: BaseException, stage: Stage | None, *, live: bool = True) -> Evidence:
    """With `live`, the exception is still on its way up, and the present stack is its callers'."""
    kind: Kind = "interrupt" if isinstance(error, KeyboardInterrupt) else "exception"
    chain = [
        Raised(
            type(one).__name__,
            text_of(one),
            [_step(*pair) for pair in traceback.walk_tb(one.__traceback__)],
            link,
        )
        for one, link in chain_of(error)
    ]
    evidence = Evidence("timeout" if isinstance(error, CompileTimeout) else kind, stage, chain)
    if live:
        first = error.__traceback__.tb_frame if error.__traceback__ else None
        top = first.f_back if first and PROCESS_MARK not in first.f_globals else sys._getframe(1)
        evidence.callers = [_step(*pair) for pair in traceback.walk_stack(top)][::-1] if top else []
    for one, _ in chain_of(error):
        if stack := vars(one).get("real_stack"):
            evidence.traced = [(frame.filename, frame.lineno or 0, frame.name) for frame in stack]
            break
    if "torch.fx" in sys.modules:
        evidence.traced_module = provenance.traced_module(frames_of(error))
        evidence.suspects = provenance.suspects_in(frames_of(error))
    return evidence


def add_exit_evidence(evidence: Evidence, words: ExitEvidence) -> None:
    """Extend the traceback into a worker that is gone."""
    stack = parse_fault_dump(words.stack_dump, user_code.is_ours) or (
        words.samples[-1][0] if words.samples else []
    )
    evidence.chain[0].steps += [Step(*frame, "worker") for frame in stack]
    evidence.process = "worker"
    evidence.stack_is_sampled = not words.stack_dump
    evidence.stderr = words.stderr
    evidence.samples = [found for _, found in words.samples if found is not None]


def _step(frame: FrameType, line: int | None) -> Step:
    code = frame.f_code
    return Step(code.co_filename, line or 0, code.co_name, frame.f_globals.get(PROCESS_MARK, "kernel"))
