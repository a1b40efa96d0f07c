"""Generate a cached graph's code again, only to learn which node is behind each statement."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable

import torch
from torch._functorch import config as functorch_config
from torch._guards import TracingContext
from torch._inductor import compile_fx, config

from ipy_inductor.bridge import patch_points
from ipy_inductor.bridge.carry.pickling import Serializer
from ipy_inductor.bridge.jobs.base import TorchJob
from ipy_inductor.bridge.patching import P, Patch, R
from ipy_inductor.bridge.recording import line_map
from ipy_inductor.bridge.recording.events import LineMapEvent
from ipy_inductor.worker import link
from ipy_inductor.worker.messages import Event

from .inputs import settle_floats


@dataclasses.dataclass
class Regenerate(TorchJob[list[LineMapEvent]]):
    module: torch.fx.GraphModule
    backward: bool  # which of its two graphs to map

    def perform(self, serializer: Serializer) -> list[LineMapEvent]:
        link.retire()
        events: list[Event] = []

        def mapped(original: Callable[P, R], /, *args: P.args, **kwargs: P.kwargs) -> R:
            is_wanted = bool(kwargs.get("is_backward")) == self.backward
            with line_map.mapping(events.append if is_wanted else lambda event: None):
                return original(*args, **kwargs)

        Patch(patch_points.CODEGEN_AND_COMPILE, mapped).apply()
        inputs = [node.meta["example_value"] for node in self.module.graph.find_nodes(op="placeholder")]
        settle_floats(self.module, inputs)
        with (
            torch._guards.tracing(TracingContext(torch._guards.detect_fake_mode(inputs))),
            config.patch(fx_graph_cache=False, fx_graph_remote_cache=False),
            functorch_config.patch(
                enable_autograd_cache=False, force_non_lazy_backward_lowering=self.backward
            ),
        ):
            compile_fx.compile_fx(self.module, inputs)
        return [event for event in events if isinstance(event, LineMapEvent)]
