"""What the hooks share."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Concatenate

from ipy_inductor.bridge.isolation import deadline
from ipy_inductor.bridge.patching import P, R
from ipy_inductor.bridge.recording import recorder as recorders
from ipy_inductor.bridge.recording.recorder import Recorder
from ipy_inductor.worker import interrupts


def hook(
    function: Callable[Concatenate[Recorder, Callable[..., R], P], R],
) -> Callable[Concatenate[Callable[..., R], P], R]:
    """Passes the current recorder first. With none, the call goes straight through."""

    @functools.wraps(function)
    def call(original: Callable[..., R], /, *args: P.args, **kwargs: P.kwargs) -> R:
        recorder = recorders.current()
        return function(recorder, original, *args, **kwargs) if recorder else original(*args, **kwargs)

    return call


def observed(recorder: Recorder, work: Callable[[], R]) -> R:
    """Do `work` under the timeout, and note how it fails."""
    try:
        with deadline.limit(recorder.options.timeout, recorder.timeline):
            return work()
    except (Exception, KeyboardInterrupt) as error:
        if isinstance(error, KeyboardInterrupt):
            interrupts.ignore_while_unwinding()
        # A backend raises this to have Dynamo trace the frame again, as when a float must be specialised.
        if "RestartAnalysis" not in {kind.__name__ for kind in type(error).__mro__}:
            recorder.incidents.observe(error)
        raise
