"""The job that makes a call eagerly and unedited, then compiled with a workaround, and compares the two."""

from __future__ import annotations

import contextlib
import dataclasses
from collections.abc import Callable

import torch
from torch._dynamo.output_graph import OutputGraph
from torch._inductor import config, metrics
from torch._inductor.utils import InputType

from ipy_inductor.bridge import patch_points
from ipy_inductor.bridge.carry import Uncarried
from ipy_inductor.bridge.carry.pickling import Serializer
from ipy_inductor.bridge.carry.process import TorchModes
from ipy_inductor.bridge.carry.storages import storage_bytes
from ipy_inductor.bridge.jobs.base import TorchJob
from ipy_inductor.bridge.patching import P, Patch, R
from ipy_inductor.bridge.recording import captured_graph, incidents
from ipy_inductor.bridge.replay import arithmetic, graph_call, inputs
from ipy_inductor.bridge.replay.attempt import keep_out_of_caches, symptom_of
from ipy_inductor.bridge.replay.compare import Results, Tolerance
from ipy_inductor.bridge.replay.outcome import CallOutcome, Symptom
from ipy_inductor.bridge.replay.packing import PackedCalls
from ipy_inductor.plain import count
from ipy_inductor.worker import link

from . import unknown_sizes
from .edited_code import Edits
from .results import Run

_OTHER_SEEDS = 6  # a random branch goes the same way in many runs
_MAX_SENT_BYTES = 64 << 20  # of a graph's inputs; larger ones are made up instead


@dataclasses.dataclass(frozen=True)
class CallVariant:
    """How an attempt departs from what the kernel did."""

    tolerance: Tolerance = dataclasses.field(default_factory=Tolerance)
    setup: str = ""  # a workaround's code
    edits: Edits = dataclasses.field(default_factory=Edits)
    calls: int = 1  # at least this many
    compile_graphs: bool = True  # without it only Dynamo runs, and nothing is compared
    run_eager: bool = True
    same_random: bool = False  # compiled code draws its random numbers from ATen, as eager does
    retain_graph: bool = False  # a second backward does
    list_graphs: bool = False


@dataclasses.dataclass
class TracedGraph:
    module: torch.fx.GraphModule
    inputs: list[InputType]  # None where they are too large to send
    modes: TorchModes


@dataclasses.dataclass
class CallAttempt(TorchJob[list[TracedGraph]]):
    packed: PackedCalls
    variant: CallVariant

    def perform(self, serializer: Serializer) -> list[TracedGraph]:
        link.retire()
        keep_out_of_caches()
        self._outcome, self._graphs = CallOutcome(), list[TracedGraph]()
        eager = self._reference() if self.variant.run_eager else None
        compiled = self._compiled(eager)
        if eager and compiled and self.variant.compile_graphs:
            self._compare(eager, compiled)
        link.emit(self._outcome)
        return self._graphs

    def _reference(self) -> Run | None:
        loaded = self.packed.load(eager=True)
        run = Run(loaded)
        try:
            run.forward(loaded.target, self.variant.calls)
        except Exception as error:
            self._outcome.eager_error = symptom_of(error).text
            return None
        self._outcome.is_random = run.is_random
        try:
            if self.variant.compile_graphs and run.has_backward:
                run.backward()
        except Exception as error:
            self._outcome.caveats.append(
                f"Gradients were not compared, since eager has none ({symptom_of(error).text})."
            )
        return run

    def _compiled(self, eager: Run | None) -> Run | None:
        variant, outcome = self.variant, self._outcome
        torch._dynamo.reset()  # in eager, higher-order operators use it too
        exec(variant.setup, {})
        loaded = variant.edits.load(self.packed)
        variant.edits.show_to_torch()
        config.fallback_random = config.fallback_random or (variant.same_random and outcome.is_random)
        arguments = self.packed.compile_arguments
        function = dataclasses.replace(
            arguments,
            fullgraph=arguments.fullgraph and not variant.edits.allows_breaks,
            # With CUDA graphs, a later call would overwrite the results of an earlier one.
            options={key: value for key, value in arguments.options.items() if key != "triton.cudagraphs"},
        ).wrap(loaded.target)
        run = Run(loaded)
        metrics.reset()
        try:
            with (
                Patch(patch_points.CALL_BACKEND, self._call_backend).applied(),
                Patch(patch_points.TRACE_FRAME, self._trace_frame).applied(),
            ):
                outcome.begin("forward")
                run.forward(
                    function, variant.calls, after_each=lambda: outcome.graphs_after.append(outcome.graphs)
                )
                if eager and eager.gradients and run.has_backward:
                    outcome.begin("backward")
                    run.backward()
                    if variant.retain_graph:
                        again = Run(loaded)
                        again.forward(function, 1)
                        again.backward(retain_graph=True)
        except Uncarried:
            raise
        except Exception as error:
            outcome.evidence = incidents.evidence_of(error, live=False)
            outcome.symptom = Symptom.of_exception(outcome.evidence.root())
            return None
        outcome.kernels = metrics.generated_kernel_count
        return run

    def _call_backend(
        self,
        original: Callable[[OutputGraph, torch.fx.GraphModule, list[InputType]], R],
        output: OutputGraph,
        module: torch.fx.GraphModule,
        example_inputs: list[InputType],
    ) -> R:
        self._outcome.graphs += 1
        link.emit(self._outcome)
        if self.variant.list_graphs:
            values = [
                inputs.hint(value) if isinstance(value, inputs.SYMBOLS) else value for value in example_inputs
            ]
            is_small = storage_bytes(values) <= _MAX_SENT_BYTES
            values = inputs.copied([one if is_small or not torch.is_tensor(one) else None for one in values])
            self._graphs.append(TracedGraph(captured_graph.copy_of(module), values, TorchModes.take()))
        compiled: R = (
            original(output, module, example_inputs) if self.variant.compile_graphs else module.forward
        )
        return compiled

    def _trace_frame(self, original: Callable[P, R], /, *args: P.args, **kwargs: P.kwargs) -> R:
        try:
            return original(*args, **kwargs)
        except Exception as error:
            self._outcome.symbols = unknown_sizes.as_source(error)
            raise

    def _compare(self, eager: Run, compiled: Run) -> None:
        outcome, expected = self._outcome, eager.results
        results = {**dict.fromkeys(expected), **compiled.results}

        def again(wide: bool, seed: int = 0) -> Results:
            loaded = self.packed.load(eager=True)
            for tensor in loaded.tensors if wide else ():
                tensor.data = arithmetic.widened(tensor.data)
            run = Run(loaded)
            run.forward(loaded.target, self.variant.calls, seed)
            if eager.gradients:
                run.backward()
            return run.results

        comparison = graph_call.comparison_with(expected, self.variant.tolerance, again)
        is_comparable = self.variant.same_random or not eager.is_random
        outcome.symptom = comparison.first_difference(results, values=is_comparable)
        if eager.is_random and not (is_comparable and outcome.symptom is None):
            # Compiled code may draw the same numbers in another order, so a difference there proves nothing.
            steady = results
            with contextlib.suppress(Exception):
                for seed in range(1, _OTHER_SEEDS + 1):
                    other = again(False, seed)
                    steady = {
                        name: got
                        for name, got in steady.items()
                        if _same(expected.get(name), other.get(name))
                    }
            outcome.symptom = comparison.first_difference(
                results, values=False
            ) or comparison.first_difference(steady)
            outcome.skipped_values = len(steady) < len(results)
        counts = {
            "output": len(eager.outputs),
            "changed tensor": eager.changed,
            "gradient": len(eager.gradients),
        }
        outcome.compared = [count(number, noun) for noun, number in counts.items() if number]


def _same(one: InputType, other: InputType) -> bool:
    if isinstance(one, torch.Tensor) and isinstance(other, torch.Tensor):
        return bool(torch.equal(one, other))
    return type(one) is type(other) and bool(one == other)
