"""Generate a cached graph's code again, only to learn which node is behind each statement."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import torch
from torch._functorch import config as functorch_config
from torch._guards import TracingContext
from torch._inductor import compile_fx, config

from ipy_inductor.bridge.carry.pickling import Serializer
from ipy_inductor.bridge.jobs.base import job
from ipy_inductor.bridge.patching import Patch
from ipy_inductor.bridge.recording import line_map
from ipy_inductor.worker import link

from .inputs import settle_floats


@job
def regenerate(payload: tuple[torch.fx.GraphModule, str], serializer: Serializer) -> None:
    module, role = payload
    link.retire()

    def watched(original: Callable[..., Any], *args: Any, **options: Any) -> Any:
        link.emit("graph", bool(options.get("is_backward")))
        with line_map.watching(link.emit):
            return original(*args, **options)

    Patch(compile_fx.__name__, "fx_codegen_and_compile", watched, "").apply()
    inputs = [node.meta["example_value"] for node in module.graph.find_nodes(op="placeholder")]
    settle_floats(module, inputs)
    with (
        torch._guards.tracing(TracingContext(torch._guards.detect_fake_mode(inputs))),
        config.patch(fx_graph_cache=False, fx_graph_remote_cache=False),
        functorch_config.patch(
            enable_autograd_cache=False, force_non_lazy_backward_lowering=role == "backward"
        ),
    ):
        compile_fx.compile_fx(module, inputs)
