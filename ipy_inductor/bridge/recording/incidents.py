"""Turn live exceptions into evidence, before torch trims their tracebacks."""

from __future__ import annotations

import dataclasses
import itertools
import sys
import threading
import traceback
from collections.abc import Iterator, Mapping, Sequence
from types import FrameType
from typing import TYPE_CHECKING

from ipy_inductor import user_code
from ipy_inductor.diagnose.evidence import Evidence, Raised, ShapeGuard, Step
from ipy_inductor.diagnose.stacks import parse_fault_dump, parse_traceback
from ipy_inductor.errors import CompileTimeout
from ipy_inductor.report.notices import Notices
from ipy_inductor.report.record import Kind, Stage
from ipy_inductor.worker.exceptions import PROCESS_MARK, text_of
from ipy_inductor.worker.outcomes import ExitEvidence

from . import features, frame_locals, models, provenance, symbols
from .events import SuspectsSeen
from .timeline import Activity, Timeline

if TYPE_CHECKING:
    import torch
    from torch._inductor.utils import InputType

    from .captured_graph import CapturedGraph
    from .graph import RecordedGraph

# Torch raises these `from None`.
_HIDE_THEIR_CAUSE = ("LoweringException", "InternalTorchDynamoError", "TorchRuntimeError")


@dataclasses.dataclass(eq=False)
class Incident:
    """The live objects that belong to an `Evidence`, which holds only plain values. They go when the capture ends."""

    error: BaseException
    evidence: Evidence
    graph: RecordedGraph | None = None
    captured: CapturedGraph | None = None
    thread: int = dataclasses.field(default_factory=threading.get_ident)
    # What eager can be asked about: the one call that tracing rejected, or the inputs that compiled code failed on.
    operation: frame_locals.Operation | None = None
    inputs: list[InputType] | None = None

    def __post_init__(self) -> None:
        frames = _frames_of(self.error, live=bool(self.evidence.callers))
        self.inputs = frame_locals.graph_inputs(frames)
        with frame_locals.if_still_there():
            self.operation = frame_locals.rejected_operation(frames)


class IncidentList(list[Incident]):
    def __init__(self, timeline: Timeline, notices: Notices) -> None:
        self._timeline, self._notices = timeline, notices

    def observe(self, error: BaseException, names: Mapping[torch.fx.Node, str] | None = None) -> None:
        """Note a failure on its way up. The innermost hook sees it first and best, and outer ones add nothing."""
        with self._notices.shield("Diagnosing a failure"):
            if not self.behind(error):
                activity = self._timeline.activity or Activity()
                evidence = evidence_of(error, names=names, guards=activity.shape_guards)
                if any(step.function == "_engine_run_backward" for step in evidence.root().steps):
                    evidence.differentiating = tuple(parse_traceback(activity.differentiating))
                self.add(error, evidence)

    def add(self, error: BaseException, evidence: Evidence) -> None:
        """As a failure of what the thread is working on."""
        activity = self._timeline.activity or Activity()
        evidence.stage, evidence.call_site = evidence.stage or activity.stage, activity.call_site
        if graph := activity.graph:
            graph.entry["status"] = "failed"
        captured = graph.captured if graph else activity.captured
        if captured and evidence.kind == "exception" and not evidence.features:
            evidence.features = features.used_in(captured.original.graph)
        self.append(Incident(error, evidence, graph, captured))

    def behind(self, error: BaseException) -> Incident | None:
        """The incident of this exception, or of one that torch has wrapped in it."""
        for one, link in _chain_of(error):
            # An interrupt that has stopped autograd's thread is then raised in the main thread as well.
            is_echo = isinstance(error, KeyboardInterrupt) and isinstance(one, KeyboardInterrupt)
            if link not in ("raised", "wrapped") and not is_echo:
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
    guards: Sequence[ShapeGuard] = (),
) -> Evidence:
    """With `live`, the present stack is that of the exception's callers. `names` are the report's for FX nodes."""
    kind: Kind = "interrupt" if isinstance(error, KeyboardInterrupt) else "exception"
    evidence = Evidence("timeout" if isinstance(error, CompileTimeout) else kind, stage, [])
    if isinstance(error, CompileTimeout):
        evidence.seconds, evidence.total_seconds = error.seconds, error.total_seconds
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
            columns = zip(
                evidence.traced, (getattr(frame, "end_colno", None) for frame in stack), strict=True
            )
            evidence.end_columns = {place: column for place, column in columns if column is not None}
    if live:
        evidence.callers = [_step(frame, frame.f_lineno) for frame in _callers_of(error)]
    if "torch.fx" in sys.modules:
        evidence.traced_module = provenance.traced_module(frames)
        evidence.suspects = provenance.suspects_in(frames, names)
        every_frame = _frames_of(error, live=live)
        frame_locals.add_to(evidence, every_frame)
        symbols.add_to(evidence, every_frame, guards)
        evidence.module_labels = models.labels(_module_paths(evidence), every_frame)
        evidence.wrappers = [] if live else models.wrappers_at(error)
    return evidence


def _module_paths(evidence: Evidence) -> set[str]:
    guards = (guard for dimension in evidence.dimensions for guard in dimension.guards)
    origins = (one.origin for group in (evidence.suspects, evidence.nodes, guards) for one in group)
    return set(filter(None, [evidence.traced_module, *(origin.module for origin in origins)]))


def _callers_of(error: BaseException) -> list[FrameType]:
    first = error.__traceback__.tb_frame if error.__traceback__ else None
    top = first.f_back if first and PROCESS_MARK not in first.f_globals else sys._getframe(2)
    return [frame for frame, _ in traceback.walk_stack(top)][::-1] if top else []


def _frames_of(error: BaseException, *, live: bool) -> list[FrameType]:
    """Of the whole chain, outermost first. Without ours: a frame that listed itself would keep the others alive."""
    raised = (frame for one, _ in _chain_of(error) for frame, _ in traceback.walk_tb(one.__traceback__))
    frames = dict.fromkeys(itertools.chain(_callers_of(error) if live else (), raised))
    return [frame for frame in frames if not user_code.is_ours(frame.f_code.co_filename)]


def add_exit_evidence(evidence: Evidence, left: ExitEvidence) -> None:
    """Extend the traceback into a worker that is gone."""
    sampled = left.samples[-1].frames if left.samples else []
    dumped = parse_fault_dump(left.stack_dump, user_code.is_ours, user_code.user_files())
    evidence.chain[0].steps += [Step(*frame, "worker") for frame in dumped or sampled]
    evidence.process = "worker"
    evidence.stack_is_sampled = not dumped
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
        elif type(current).__name__ in _HIDE_THEIR_CAUSE:
            current, link = current.__context__, "wrapped"
        elif current.__cause__ is not None:
            current, link = current.__cause__, "cause"
        else:
            current, link = (None if current.__suppress_context__ else current.__context__), "context"


def _step(frame: FrameType, line: int | None) -> Step:
    code = frame.f_code
    return Step(code.co_filename, line or 0, code.co_name, frame.f_globals.get(PROCESS_MARK, "kernel"))
