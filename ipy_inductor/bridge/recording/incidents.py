"""Turn live exceptions into evidence, before torch trims their tracebacks."""

from __future__ import annotations

import dataclasses
import sys
import threading
import traceback
from collections.abc import Iterator, Mapping
from types import FrameType
from typing import TYPE_CHECKING

from ipy_inductor import user_code
from ipy_inductor.diagnose.evidence import Evidence, Raised, Step
from ipy_inductor.diagnose.stacks import parse_fault_dump
from ipy_inductor.errors import CompileTimeout
from ipy_inductor.report.notices import Notices
from ipy_inductor.report.record import Kind, Stage
from ipy_inductor.worker.exceptions import PROCESS_MARK, text_of
from ipy_inductor.worker.outcomes import ExitEvidence

from . import provenance
from .events import SuspectsSeen
from .timeline import Activity, Timeline

if TYPE_CHECKING:
    import torch

    from .captured_graph import CapturedGraph
    from .graph import RecordedGraph


@dataclasses.dataclass(eq=False)
class Incident:
    """A failure that has been seen and not yet diagnosed."""

    error: BaseException
    evidence: Evidence
    graph: RecordedGraph | None = None
    captured: CapturedGraph | None = None
    handled: str | None = "caught"  # until it is seen to be suppressed, or to stop the cell
    thread: int = dataclasses.field(default_factory=threading.get_ident)


class IncidentList(list[Incident]):
    def __init__(self, timeline: Timeline, notices: Notices) -> None:
        self._timeline, self._notices = timeline, notices

    def observe(self, error: BaseException, names: Mapping[torch.fx.Node, str] | None = None) -> None:
        """Note a failure on its way up. The innermost hook sees it first and best, and outer ones add nothing."""
        with self._notices.shield("Diagnosing a failure"):
            if not self.behind(error):
                self.add(error, evidence_of(error, names=names))

    def add(self, error: BaseException, evidence: Evidence) -> None:
        """As a failure of what the thread is working on."""
        activity = self._timeline.activity or Activity()
        evidence.stage, evidence.call_site = evidence.stage or activity.stage, activity.call_site
        if graph := activity.graph:
            graph.entry["status"] = "failed"
        self.append(Incident(error, evidence, graph, graph.captured if graph else activity.captured))

    def behind(self, error: BaseException) -> Incident | None:
        """The incident of this exception, or of one that torch has wrapped in it."""
        for one, link in _chain_of(error):
            if link not in ("raised", "wrapped"):
                break
            if incident := next((incident for incident in self if incident.error is one), None):
                return incident
        return None


def evidence_of(
    error: BaseException,
    stage: Stage | None = None,
    *,
    live: bool = True,
    names: Mapping[torch.fx.Node, str] | None = None,
) -> Evidence:
    """With `live`, the present stack is that of the exception's callers. `names` are the report's for FX nodes."""
    kind: Kind = "interrupt" if isinstance(error, KeyboardInterrupt) else "exception"
    evidence = Evidence("timeout" if isinstance(error, CompileTimeout) else kind, stage, [])
    frames: list[FrameType] = []  # of the exception and of what torch wrapped in it
    is_wrapped = True
    for one, link in _chain_of(error):
        walked = list(traceback.walk_tb(one.__traceback__))
        bases = tuple(base.__name__ for base in type(one).__mro__)
        evidence.chain.append(Raised(bases[0], text_of(one), [_step(*pair) for pair in walked], link, bases))
        is_wrapped = is_wrapped and link in ("raised", "wrapped")
        frames += [frame for frame, _ in walked if is_wrapped]
        if not evidence.traced and (stack := vars(one).get("real_stack")):
            evidence.traced = [(frame.filename, frame.lineno or 0, frame.name) for frame in stack]
    if live:
        first = error.__traceback__.tb_frame if error.__traceback__ else None
        top = first.f_back if first and PROCESS_MARK not in first.f_globals else sys._getframe(1)
        evidence.callers = [_step(*pair) for pair in traceback.walk_stack(top)][::-1] if top else []
    if "torch.fx" in sys.modules:
        evidence.traced_module = provenance.traced_module(frames)
        evidence.suspects = provenance.suspects_in(frames, names)
    return evidence


def add_exit_evidence(evidence: Evidence, left: ExitEvidence) -> None:
    """Extend the traceback into a worker that is gone."""
    sampled = left.samples[-1].frames if left.samples else []
    stack = parse_fault_dump(left.stack_dump, user_code.is_ours) or sampled
    evidence.chain[0].steps += [Step(*frame, "worker") for frame in stack]
    evidence.process = "worker"
    evidence.stack_is_sampled = not left.stack_dump
    evidence.stderr = left.stderr
    seen = (sample.inspection for sample in left.samples)
    evidence.samples = [one.suspects for one in seen if isinstance(one, SuspectsSeen)]


def _chain_of(error: BaseException) -> Iterator[tuple[BaseException, str]]:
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
            current, link = current.__context__, "wrapped"  # torch raises these `from None`
        elif current.__cause__ is not None:
            current, link = current.__cause__, "cause"
        else:
            current, link = (None if current.__suppress_context__ else current.__context__), "context"


def _step(frame: FrameType, line: int | None) -> Step:
    code = frame.f_code
    return Step(code.co_filename, line or 0, code.co_name, frame.f_globals.get(PROCESS_MARK, "kernel"))
