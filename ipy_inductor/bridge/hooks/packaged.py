"""Hooks on AOTInductor's packaged models, which run with no check of their inputs."""

from __future__ import annotations

import weakref
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, Concatenate

from ipy_inductor.bridge import patch_points
from ipy_inductor.bridge.checking import package_origins
from ipy_inductor.bridge.patching import P, Patch, R
from ipy_inductor.bridge.recording import incidents
from ipy_inductor.bridge.recording.recorder import Recorder

from .common import hook

if TYPE_CHECKING:
    from torch.export import ExportedProgram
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
    package_origins.note_other_weights(model)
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
    package_origins.note_call(model)
    if said:
        reason = said.rpartition("\n")[2]
        recorder.notices.add(f"A packaged model ran without a trial: in the worker it raised {reason}")
    return result


@hook
def _export(
    recorder: Recorder, original: Callable[..., ExportedProgram], /, *args: Any, **kwargs: Any
) -> Any:
    program = original(*args, **kwargs)
    with recorder.shield(patch_points.BUILD_PACKAGE.feature):
        package_origins.note_export(program, args[0] if args else kwargs["mod"])
    return program


@hook
def _decompose(
    recorder: Recorder,
    original: Callable[..., ExportedProgram],
    program: ExportedProgram,
    /,
    *args: Any,
    **kwargs: Any,
) -> Any:
    decomposed = original(program, *args, **kwargs)
    package_origins.note_decomposed(decomposed, program)
    return decomposed


@hook
def _build(
    recorder: Recorder, original: Callable[..., R], build: Any, program: ExportedProgram, /, **options: Any
) -> R:
    before = len(recorder.graphs)
    file = original(build, program, **options)
    with recorder.shield(patch_points.BUILD_PACKAGE.feature):
        graph = next(iter(list(recorder.graphs)[before:][::-1]), None)
        package_origins.note_package(file, program, graph)
        if graph and recorder.options.checks:
            graph.entry["check"] = "Not checked: the package was not loaded and called."
    return file


@hook
def _load_package(
    recorder: Recorder, original: Callable[..., R], /, path: Any, *args: Any, **kwargs: Any
) -> R:
    package = original(path, *args, **kwargs)
    with recorder.shield(patch_points.BUILD_PACKAGE.feature):
        package_origins.note_loaded(package, path)
    return package


PATCHES = (
    Patch(patch_points.EXPORT, _export),
    Patch(patch_points.DECOMPOSE_PROGRAM, _decompose),
    Patch(patch_points.BUILD_PACKAGE, _build),
    Patch(patch_points.LOAD_PACKAGE, _load_package),
    Patch(patch_points.LOAD_PACKAGED_MODEL, _load),
    Patch(patch_points.LOAD_CONSTANTS, _load_constants),
    Patch(patch_points.CALL_PACKAGED_MODEL, _call),
)
