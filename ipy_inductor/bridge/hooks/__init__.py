"""Where a capture attaches to torch. None of it imports torch before torch calls it."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator

from ipy_inductor.bridge import probes
from ipy_inductor.bridge.patching import Patches
from ipy_inductor.bridge.recording import logs
from ipy_inductor.bridge.recording import recorder as recorders
from ipy_inductor.bridge.recording.recorder import Recorder
from ipy_inductor.bridge.shared_pool import pool

from . import calls, dynamo, fresh, idle_pool, inductor, interrupt, packaged, tracing, wrapper

PATCHES = Patches(
    *dynamo.PATCHES,
    *inductor.PATCHES,
    idle_pool.PATCH,
    *tracing.PATCHES,
    *packaged.PATCHES,
    *wrapper.PATCHES,
    *probes.shared_in(lambda: pool.scratch),
)


@contextlib.contextmanager
def attached(recorder: Recorder) -> Iterator[None]:
    """Send all that torch compiles to `recorder`, and afterwards leave torch as it was."""
    options = recorder.options
    groups = [PATCHES]
    if options.fresh:
        groups.append(fresh.PATCHES)
    if options.trial == "always" and options.isolation != "off":
        groups.append(calls.EVERY_CALL)
    with contextlib.ExitStack() as stack:
        stack.enter_context(logs.enabled(options.logs))
        stack.enter_context(recorders.recording(recorder))
        stack.enter_context(logs.captured())
        with recorder.shield("Interrupting a backward"):
            stack.enter_context(interrupt.heard_in_backward())
        stack.enter_context(dynamo.noting_first_call(recorder))
        if calls.EVERY_CALL in groups:
            stack.enter_context(calls.trying_every_call(recorder))
        for group in groups:
            stack.enter_context(group.applied())
        if options.fresh:
            with recorder.shield("--fresh"):
                stack.enter_context(fresh.bypassing_dynamos_cache())
        try:
            yield
        finally:
            wrapper.stop_watching()
            for group in groups:
                for feature, name in group.missing.items():
                    recorder.notices.add_missing(feature, name)
