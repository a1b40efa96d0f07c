"""Keep Inductor from starting its pool in the kernel while a worker compiles the Triton."""

from __future__ import annotations

import sys
from collections.abc import Callable
from typing import TYPE_CHECKING

from ipy_inductor.bridge import patch_points
from ipy_inductor.bridge.patching import Patch
from ipy_inductor.bridge.recording.recorder import Recorder

from .common import hook

if TYPE_CHECKING:
    from torch._inductor.async_compile import AsyncCompile


@hook
def _use_process_pool(
    recorder: Recorder, original: Callable[[type[AsyncCompile]], bool], compiler: type[AsyncCompile]
) -> bool:
    """Asking starts the pool, with a CUDA context of its own."""
    activity = recorder.timeline.activity
    is_isolated = activity and (activity.graph is None or activity.graph.entry["isolated"])
    has_started = getattr(compiler, "_ready_future", None) is not None
    on_gpu = sys.modules["torch"].cuda.is_initialized()
    if on_gpu and is_isolated and recorder.options.isolation != "off" and not has_started:
        return False
    return original(compiler)


PATCH = Patch(patch_points.USE_TRITON_POOL, _use_process_pool)
