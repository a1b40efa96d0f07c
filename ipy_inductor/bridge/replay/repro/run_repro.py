"""The job that runs a candidate for a standalone script."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable
from typing import Any

import torch
from torch.utils._pytree import tree_leaves

from ipy_inductor.bridge import patch_points
from ipy_inductor.bridge.patching import P, Patch, R
from ipy_inductor.bridge.replay.compare import Tolerance
from ipy_inductor.bridge.replay.job import ReplayJob, keep_out_of_caches
from ipy_inductor.bridge.replay.outcome import Outcome, Symptom
from ipy_inductor.bridge.replay.reference import comparison_with
from ipy_inductor.bridge.replay.results import Key, Results
from ipy_inductor.worker import link


@dataclasses.dataclass
class RunRepro(ReplayJob[None]):
    """The script defines `f` and `run(function)`, and calls `torch.compile` once eager has run."""

    text: str

    def replay(self) -> None:
        outcome = Outcome("part")
        _run(self.text, outcome)
        link.emit(outcome)


def _run(text: str, outcome: Outcome) -> None:
    keep_out_of_caches()
    namespace: dict[str, Any] = {"__name__": "__main__"}

    def announced(original: Callable[P, R], /, *args: P.args, **options: P.kwargs) -> R:
        outcome.begin("forward")
        return original(*args, **options)

    def judged(assert_close: Callable[..., None], got: R, want: R, **options: float) -> None:
        try:
            assert_close(got, want, **options)
        except AssertionError:
            # Shrinking must not drift from a wrong result to a rounding error.
            comparison = comparison_with(
                _named(want),
                Tolerance(),
                lambda wide: {} if wide else _named(namespace["run"](namespace["f"])),
            )
            outcome.symptom = comparison.first_difference(_named(got))

    with (
        torch.inference_mode(False),
        torch.enable_grad(),
        torch._C._DisableAutocast(),
        Patch(patch_points.TORCH_COMPILE, announced).applied(),
        Patch(patch_points.ASSERT_CLOSE, judged).applied(),
    ):
        torch.set_default_dtype(torch.float32)
        try:
            exec(compile(text, "repro.py", "exec"), namespace)
        except Exception as error:
            outcome.symptom = Symptom.of(error)


def _named(results: Any) -> Results:
    return {Key("output", f"result {position}"): value for position, value in enumerate(tree_leaves(results))}
