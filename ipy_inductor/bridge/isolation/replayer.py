"""Send a subject to workers, from any thread. Each attempt is a job, so a crash or a hang costs only that one."""

from __future__ import annotations

import contextlib
import dataclasses
import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, Generic, TypeVar, get_args

import torch

from ipy_inductor.bridge.carry import NoRoom, Uncarried, fx_graphs, triton_kernels
from ipy_inductor.bridge.carry.state import State
from ipy_inductor.bridge.carry.storages import SharedCopies
from ipy_inductor.bridge.recording.calls.kept_call import Calls, KeptCall
from ipy_inductor.bridge.recording.captured_graph import CapturedGraph
from ipy_inductor.bridge.recording.kept_cell import KeptCell, words_in
from ipy_inductor.bridge.recording.kept_script import KeptScript
from ipy_inductor.bridge.recording.trace import BREAK, RECOMPILE, TraceRecord
from ipy_inductor.bridge.replay.chance import Randomness
from ipy_inductor.bridge.replay.change import Text
from ipy_inductor.bridge.replay.experiment import Experiment
from ipy_inductor.bridge.replay.job import ReplayJob
from ipy_inductor.bridge.replay.outcome import Outcome, Products, Rewrite
from ipy_inductor.bridge.replay.packing import ListOperators, Packed
from ipy_inductor.bridge.replay.repro.run_repro import RunRepro
from ipy_inductor.bridge.replay.settings import INDUCTOR
from ipy_inductor.bridge.replay.subjects.afresh import NewProcess
from ipy_inductor.bridge.replay.subjects.call import Call
from ipy_inductor.bridge.replay.subjects.cell import Cell
from ipy_inductor.bridge.replay.subjects.graph import Graph
from ipy_inductor.bridge.replay.subjects.part import WithoutData
from ipy_inductor.bridge.replay.subjects.script import Script
from ipy_inductor.bridge.replay.subjects.subject import Subject
from ipy_inductor.bridge.replay.variant import Variant
from ipy_inductor.bridge.replay.visit import VisitCall, VisitLine
from ipy_inductor.worker.messages import Event, Listener, Result
from ipy_inductor.worker.outcomes import Stopped

from . import remote, repeatable

S = TypeVar("S", bound=Subject, covariant=True)
Other = TypeVar("Other", bound=Subject)


@dataclasses.dataclass
class Conditions:
    """What all the replays of one search have in common."""

    waiting: Callable[[], None] = lambda: None  # is called many times a second, and may raise to stop a job
    timeout: float | None = None  # after which one attempt counts as a hang
    allow_effects: bool = False
    copies: SharedCopies = dataclasses.field(default_factory=SharedCopies)  # of large tensors, made once
    may_tie_weights: bool = False  # what is asked does not depend on their values


@dataclasses.dataclass
class Replayer(Generic[S]):
    """Its makers and methods raise Uncarried if the subject cannot run in a worker."""

    subject: S
    state: State
    uses_gpu: bool
    conditions: Conditions
    start: State | None = None  # a job's, for a subject that brings `state` about itself

    def of(self, subject: Other) -> Replayer[Other]:
        """Another subject, under the same state."""
        return Replayer(subject, self.state, self.uses_gpu, self.conditions)

    def attempt(self, variant: Variant, on_event: Listener = lambda event: None) -> Outcome:
        return self.experiment(variant, on_event)[0]

    def experiment(
        self, variant: Variant, on_event: Listener = lambda event: None
    ) -> tuple[Outcome, Products]:
        is_tied = self.conditions.copies.ties_weights
        # The gradients of tied weights would take all the memory that tying has saved.
        variant = dataclasses.replace(variant, backward=False) if is_tied and variant.reference else variant
        outcome, products = self._outcome(Experiment(self.subject, variant), on_event)
        outcome.has_tied_weights = is_tied
        return outcome, products or Products()

    def compare(self, variant: Variant, *, first: Randomness = "own", last: Randomness = "steady") -> Outcome:
        """Against eager. With random numbers, it is compiled again until their values can be compared."""
        kinds = get_args(Randomness)
        outcome = self.attempt(dataclasses.replace(variant, randomness=first))
        outcome.lacks_own_random = outcome.is_random and outcome.randomness in ("aten", "steady")
        again = dataclasses.replace(variant, list_operators=False, caches="ignore")
        for randomness in kinds[kinds.index(outcome.randomness) + 1 : kinds.index(last) + 1]:
            if randomness != "matched" and outcome.passed and outcome.is_random and outcome.skipped:
                later = self.attempt(dataclasses.replace(again, randomness=randomness))
                later.draws_otherwise = outcome.draws_otherwise = (
                    later.draws_otherwise or outcome.draws_otherwise
                )
                if later.differs or (later.passed and later.skipped < outcome.skipped):
                    kept = ("graphs", "kernels", "uses", "rewrites", "lacks_own_random")
                    outcome = dataclasses.replace(later, **{name: getattr(outcome, name) for name in kept})
        return outcome

    def visit(self, job: VisitLine[Result] | VisitCall[Result]) -> list[Result]:
        """Empty if the run does not get there."""
        try:
            return self.run(job)
        except Stopped:
            return []

    def graphs(self, variant: Variant) -> list[CapturedGraph]:
        """Those that Dynamo captures in the subject, each ready to be compiled by itself."""
        listing = dataclasses.replace(variant, compiler="dynamo", reference=False, list_graphs=True)
        found = []
        for graph in self.experiment(listing)[1].graphs:
            options = {(INDUCTOR, key): value for key, value in graph.options.items()}
            process = dataclasses.replace(self.state.process, modes=graph.modes)
            state = dataclasses.replace(self.state, process=process, config={**self.state.config, **options})
            found.append(CapturedGraph.standing_alone(graph.module, state, self.uses_gpu, graph.inputs))
        return found

    def run_script(self, text: str) -> Outcome:
        """A candidate for a repro, with none of the kernel's settings, passes or lowerings."""
        bare = dataclasses.replace(self.state, config={}, tables=None, choices=None)
        return dataclasses.replace(self, state=bare, start=None)._outcome(RunRepro(text), lambda event: None)[
            0
        ]

    def run(self, job: ReplayJob[Result], on_event: Listener = lambda event: None) -> Result:
        """Raises the worker's outcomes too."""
        conditions = self.conditions

        def listen(event: Event) -> None:
            on_event(event)
            conditions.waiting()

        conditions.waiting()
        job.allow_effects = conditions.allow_effects
        request = remote.Request(
            job, self.start or self.state, self.uses_gpu, conditions.timeout, conditions.copies
        )
        with repeatable.outside_modes():
            return remote.run(request, listen)[0]

    def _outcome(self, job: ReplayJob[Result], on_event: Listener) -> tuple[Outcome, Result | None]:
        outcome = Outcome(self.subject.replayed)

        def listen(event: Event) -> None:
            if isinstance(event, Outcome):
                heard = {name: getattr(outcome, name) for name in ("rewrites", "breaks", "failed_guards")}
                vars(outcome).update(vars(event), **heard)
            elif isinstance(event, Rewrite):
                outcome.rewrites.append(event)
            elif isinstance(event, TraceRecord) and outcome.phase != "eager":
                _note_remark(outcome, event)
            on_event(event)

        try:
            return outcome, self.run(job, listen)
        except Stopped as stop:
            outcome.end_by(stop)
            return outcome, None


def of_graph(
    captured: CapturedGraph, conditions: Conditions, max_bytes: int = sys.maxsize
) -> Replayer[Graph]:
    module, values = captured.original, captured.inputs()
    with repeatable.outside_modes():
        repeatable.refuse_unless_repeatable(_overloads_in(module), values, max_bytes)
        computed = [n for n, value in enumerate(values) if isinstance(value, torch.Tensor) and value.grad_fn]
    graph = Graph(module, values, computed, triton_kernels.used_by(module))
    return Replayer(graph, captured.state, captured.uses_gpu, conditions)


def compile_only(replayer: Replayer[Graph], variant: Variant) -> tuple[Outcome, Products]:
    """Forward and backward. It sends no data."""
    graph = WithoutData(replayer.subject.module, replayer.subject.triton)
    return replayer.of(graph).experiment(dataclasses.replace(variant, reference=False))


def of_calls(
    calls: Sequence[KeptCall],
    conditions: Conditions,
    *,
    count: int = 1,
    retains_graph: bool = False,
    code: str = "",
    beside: Any = None,
) -> Replayer[Call]:
    """Calls of one compiled function, in order, as their objects are now. All run in the modes of the last.

    The names that `code` reads go with them.

    `beside` is packed with them, so that its copy refers to their copies.
    """
    now, last = State.take(), calls[-1]
    process = dataclasses.replace(now.process, modes=last.modes)
    targets, arguments = zip(*(call.parts() for call in calls), strict=True)
    words = words_in(code)
    names = {"namespace": last.namespace, "names": sorted(words & last.namespace.keys()), "mentioned": words}
    packed = _packed(Calls(targets[-1], list(arguments), beside), now, conditions, **(names if code else {}))
    state = dataclasses.replace(now, process=process, config=last.settings)
    subject = Call(packed, last.compile_arguments, last.site, count, retains_graph)
    return Replayer(subject, state, torch.cuda.is_initialized(), conditions)


def of_cell(
    cell: KeptCell,
    names: Iterable[str],
    text: str,
    state: State,
    conditions: Conditions,
    *,
    catches: bool = False,
) -> Replayer[Cell]:
    """With copies of these names. `text` is all the source that is to run."""
    packed = _packed(
        None, state, conditions, namespace=cell.namespace, names=sorted(names), mentioned=words_in(text)
    )
    return Replayer(
        Cell(packed, Text(cell.path, cell.text), "\n".join(cell.undoing_wrappers()), catches),
        state,
        torch.cuda.is_initialized(),
        conditions,
    )


def of_script(script: KeptScript, conditions: Conditions, *, catches: bool = False) -> Replayer[Script]:
    if script.obstacle:
        raise Uncarried(script.obstacle)
    subject, now = Script(script.program, catches), State.take()
    start = State(NewProcess.of(script, now.process), {}, None)
    return Replayer(subject, now, torch.cuda.is_initialized(), conditions, start)


def _packed(value: Any, state: State, conditions: Conditions, **names: Any) -> Packed:
    request = remote.Request(ListOperators(), state.for_running(), torch.cuda.is_initialized())
    builtin = remote.run(request, lambda event: conditions.waiting())[0]
    copies = conditions.copies
    with repeatable.outside_modes():
        if conditions.may_tie_weights and not copies.ties_weights:
            with contextlib.suppress(NoRoom):
                packed = Packed.of(value, builtin, copies, **names)
                if not copies.is_tight:
                    return packed
            copies.tie_weights()
        return Packed.of(value, builtin, copies, **names)


def _note_remark(outcome: Outcome, record: TraceRecord) -> None:
    name = record.fields["metadata"].get("artifact", {}).get("name")
    if name == BREAK:
        outcome.breaks.append(record.fields["payload"])
    elif name == RECOMPILE and not outcome.hit_limit:
        outcome.failed_guards = record.fields["payload"]


def _overloads_in(module: torch.fx.GraphModule) -> Iterator[torch._ops.OpOverload]:
    for node in fx_graphs.all_nodes(module):
        op = getattr(node.target, "_opoverload", node.target)  # a `custom_op` has one
        if isinstance(op, torch._ops.OpOverloadPacket):
            op = getattr(op, op.overloads()[0])
        if isinstance(op, torch._ops.OpOverload):
            yield op
