"""What a call, a cell and a script have in common: the user's own Python, with every graph that comes of it."""

from __future__ import annotations

import contextlib
import sys
import time
import traceback
from collections.abc import Callable, Iterator
from typing import Any

import torch
from torch._dynamo.output_graph import OutputGraph
from torch._inductor.utils import InputType

from ipy_inductor import user_code
from ipy_inductor.bridge import patch_points
from ipy_inductor.bridge.carry.process import TorchModes
from ipy_inductor.bridge.carry.storages import storage_bytes
from ipy_inductor.bridge.patching import P, Patch, R
from ipy_inductor.bridge.recording import captured_graph, features, incidents, trace
from ipy_inductor.bridge.replay import chance, graph_size, inputs, unknown_sizes
from ipy_inductor.bridge.replay.change import Change, EditedFiles
from ipy_inductor.bridge.replay.matched_dropout import MatchedDropout
from ipy_inductor.bridge.replay.outcome import Outcome, Products, TracedGraph
from ipy_inductor.bridge.replay.variant import Variant
from ipy_inductor.bridge.replay.work import Work
from ipy_inductor.diagnose.evidence import Place
from ipy_inductor.diagnose.failure import recognise
from ipy_inductor.worker import link

from .export_sizes import OtherSizes
from .exports import Exports
from .subject import Subject
from .wrappers import Wrappers

_MAX_SENT_BYTES = 64 << 20  # of a graph's inputs; larger ones are made up instead


class Whole(Subject):
    def prepare(self, variant: Variant, outcome: Outcome, products: Products) -> None:
        self.variant, self.outcome, self._products = variant, outcome, products
        self.change = Change()  # until it is applied
        self.wrappers, self.files = Wrappers(), EditedFiles(())
        self.exports = Exports(self.wrappers, variant, outcome)
        self.other_sizes = OtherSizes(self.wrappers, outcome, is_steady=variant.randomness == "steady")
        self.last_compile = 0  # the number of the call, among those of its function
        self.call_number, self.compiled_at = 0, 0.0
        self.work = Work()
        self.dropout: MatchedDropout | None = None  # for the runs in eager
        trace.make_only_remarks()

    def apply_change(self) -> None:
        self.change = self.variant.change
        self.files = EditedFiles(self.change.sources)
        self.wrappers.made.clear()
        torch._dynamo.reset()  # in eager, higher-order operators use it too

    def site(self) -> tuple[Place, ...]:
        """The user's frames around the call that is being made, outermost first."""
        frames = list(traceback.walk_stack(sys._getframe()))[::-1]
        places = ((frame.f_code.co_filename, line, frame.f_code.co_name) for frame, line in frames)
        return tuple(place for place in places if user_code.is_user(place[0]))

    @contextlib.contextmanager
    def compiling(self) -> Iterator[None]:
        with (
            Patch(patch_points.CALL_BACKEND, self._call_backend).applied(),
            Patch(patch_points.TRACE_FRAME, self._trace_frame).applied(),
            Patch(patch_points.COMPILE_FRAME, self._compile_frame).applied(),
        ):
            yield

    def _call_backend(
        self,
        original: Callable[[OutputGraph, torch.fx.GraphModule, list[InputType]], R],
        output: OutputGraph,
        module: torch.fx.GraphModule,
        example_inputs: list[InputType],
    ) -> R:
        self.outcome.graphs += 1
        self.outcome.operators += graph_size.operators_in(module.graph)
        self.outcome.time_steps += graph_size.time_steps_in(module.graph)
        self.outcome.features = features.used_in(module.graph)
        link.emit(self.outcome)
        if self.variant.randomness == "steady":
            chance.switch_off_dropout(module)
        if self.variant.list_graphs:
            self._products.graphs.append(_traced(module, example_inputs, output))
        if self.variant.backend != "inductor" and not (output.export or self.exports.is_busy):
            output.compiler_fn = torch._dynamo.lookup_backend(self.variant.backend)
        is_wanted = self.variant.compiler == "inductor" or output.export or self.exports.is_busy
        compiled: R = original(output, module, example_inputs) if is_wanted else self._counted(module.forward)
        return compiled

    def _counted(self, graph: Callable[..., Any]) -> Any:
        def counting(*inputs: Any) -> Any:
            before = self.work.done
            try:
                return graph(*inputs)
            finally:
                self.outcome.work_in_graphs += self.work.done - before

        return counting

    def _compile_frame(self, original: Callable[P, R], /, *args: P.args, **kwargs: P.kwargs) -> R:
        outcome = self.outcome
        self.last_compile = max(self.last_compile, self.call_number)
        outcome.calls_needed = max(outcome.calls_needed, self.call_number)
        outcome.recompiles += bool(getattr(kwargs["compile_id"], "frame_compile_id", 0))
        try:
            return original(*args, **kwargs)
        except Exception as error:
            cause = recognise(incidents.evidence_of(error, live=False))
            if cause and cause.rule == "recompile_limit":
                outcome.hit_limit = True
                link.emit(outcome)
            raise
        finally:
            self.compiled_at = time.monotonic()

    def _trace_frame(self, original: Callable[P, R], /, *args: P.args, **kwargs: P.kwargs) -> R:
        try:
            return original(*args, **kwargs)
        except Exception as error:
            self.outcome.symbols = unknown_sizes.as_source(error)
            self.outcome.while_tracing = incidents.evidence_of(error, live=False)
            raise


def _traced(module: torch.fx.GraphModule, examples: list[InputType], output: OutputGraph) -> TracedGraph:
    values = [inputs.hint(value) if isinstance(value, inputs.SYMBOLS) else value for value in examples]
    if storage_bytes(values) > _MAX_SENT_BYTES:
        values = [None if torch.is_tensor(one) else one for one in values]
    backend = getattr(output.compiler_fn, "_torchdynamo_orig_backend", output.compiler_fn)
    options = dict(backend.config) if isinstance(backend, torch._TorchCompileInductorWrapper) else {}
    return TracedGraph(captured_graph.copy_of(module), inputs.copied(values), TorchModes.take(), options)
