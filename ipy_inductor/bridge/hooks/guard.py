"""What stands between a compiled graph and its first call."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from ipy_inductor.bridge.recording.observer import OpenRecorder

if TYPE_CHECKING:
    from torch._inductor.utils import InputType

    from ipy_inductor.bridge.isolation.trial import Trial


class TrialGuard:
    """Takes the place of a graph's callable until a trial has passed, and after a crash until trials are off."""

    def __init__(self, trial: Trial, open_recorder: OpenRecorder) -> None:
        self._trial: Trial | None = trial
        self._open_recorder = open_recorder
        self._callable = trial.compiled.current_callable

    @classmethod
    def install(cls, trial: Trial, open_recorder: OpenRecorder) -> None:
        trial.compiled.current_callable = cls(trial, open_recorder)

    def __call__(self, inputs: list[InputType]) -> Any:
        if trial := self._trial:
            with self._open_recorder(trial.options) as recorder:
                stays = False
                if recorder and recorder.options.has_trials:
                    trial.attempt(recorder, inputs)
                    stays = trial.has_crashed
            if not stays:
                # Torch's wrappers keep the guard alive, and must not keep the graph's data with it.
                self._trial = None
                if trial.compiled.current_callable is self:
                    trial.compiled.current_callable = self._callable
        return self._callable(inputs)
