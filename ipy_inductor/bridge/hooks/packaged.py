"""Hooks on AOTInductor's packaged models, which run with no check of their inputs."""

from __future__ import annotations

import weakref
from collections.abc import Callable
from typing import TYPE_CHECKING, Concatenate

from ipy_inductor.bridge import patch_points
from ipy_inductor.bridge.patching import P, Patch, R
from ipy_inductor.bridge.recording import incidents
from ipy_inductor.bridge.recording.recorder import Recorder

from .common import hook

if TYPE_CHECKING:
    from torch.export.pt2_archive._package import AOTICompiledModel

    from ipy_inductor.bridge.isolation.package_trial import PackageTrial

# A loaded model does not know its file, and may be called many cells later.
_trials: weakref.WeakKeyDictionary[AOTICompiledModel, PackageTrial] = weakref.WeakKeyDictionary()


@hook
def _load(
    recorder: Recorder,
    original: Callable[Concatenate[str, str, P], AOTICompiledModel],
    file: str,
    name: str,
    /,
    *args: P.args,
    **kwargs: P.kwargs,
) -> AOTICompiledModel:
    model = original(file, name, *args, **kwargs)
    with recorder.shield("The trial of a packaged model"):
        from ipy_inductor.bridge.carry import package_files
        from ipy_inductor.bridge.isolation.package_trial import PackageTrial

        _trials[model] = PackageTrial(file, name)
        package_files.remember(model, file, name)
    return model


@hook
def _load_constants(
    recorder: Recorder,
    original: Callable[Concatenate[AOTICompiledModel, P], R],
    model: AOTICompiledModel,
    /,
    *args: P.args,
    **kwargs: P.kwargs,
) -> R:
    if trial := _trials.get(model):
        trial.has_other_weights = True
    return original(model, *args, **kwargs)


@hook
def _call(
    recorder: Recorder,
    original: Callable[Concatenate[AOTICompiledModel, P], R],
    model: AOTICompiledModel,
    /,
    *args: P.args,
    **kwargs: P.kwargs,
) -> R:
    recorder.ran_package = True
    said = None
    if recorder.options.trial != "off" and recorder.options.isolation != "off":
        if trial := _trials.get(model):
            said = trial.attempt(recorder, args, kwargs)
        else:
            recorder.notices.add(
                "A packaged model ran without a trial: it was not loaded in a captured cell."
            )
    try:
        result = original(model, *args, **kwargs)
    except Exception as error:
        with recorder.shield("Diagnosing a failure"):
            evidence = incidents.evidence_of(error, "run")
            evidence.stderr = said or ""  # in the kernel, the reason is printed past Python
            recorder.incidents.add(error, evidence)
        raise
    if said:
        reason = said.rpartition("\n")[2]
        recorder.notices.add(f"A packaged model ran without a trial: in the worker it raised {reason}")
    return result


PATCHES = (
    Patch(patch_points.LOAD_PACKAGED_MODEL, _load),
    Patch(patch_points.LOAD_CONSTANTS, _load_constants),
    Patch(patch_points.CALL_PACKAGED_MODEL, _call),
)
