"""The job that runs a candidate for a standalone script."""

from __future__ import annotations

from typing import Any
from unittest import mock

import torch
from torch.utils._pytree import tree_leaves

from ipy_inductor.bridge.carry.pickling import Serializer
from ipy_inductor.bridge.jobs.base import job
from ipy_inductor.worker import link

from . import graph_call
from .attempt import keep_out_of_caches, symptom_of, tell
from .compare import Results, Tolerance


@job
def run_script(text: str, serializer: Serializer) -> None:
    """The script defines `f` and `run(function)`, and calls `torch.compile` once eager has run."""
    link.retire()
    keep_out_of_caches()
    namespace: dict[str, Any] = {"__name__": "__main__"}
    compile_, assert_close = torch.compile, torch.testing.assert_close

    def announced(*args: Any, **options: Any) -> Any:
        tell(phase="forward")
        return compile_(*args, **options)

    def judged(got: Any, want: Any, **options: Any) -> None:
        try:
            assert_close(got, want, **options)
        except AssertionError:
            # Shrinking must not drift from a wrong result to a rounding error.
            comparison = graph_call.comparison_with(
                _named(want),
                Tolerance(),
                lambda wide: {} if wide else _named(namespace["run"](namespace["f"])),
            )
            tell(symptom=comparison.first_difference(_named(got)))

    with (
        torch.inference_mode(False),
        torch.enable_grad(),
        torch._C._DisableAutocast(),
        mock.patch.object(torch, "compile", announced),
        mock.patch.object(torch.testing, "assert_close", judged),
    ):
        torch.set_default_dtype(torch.float32)
        try:
            exec(compile(text, "repro.py", "exec"), namespace)
        except Exception as error:
            tell(symptom=symptom_of(error))


def _named(results: Any) -> Results:
    return {f"result {position}": value for position, value in enumerate(tree_leaves(results))}
