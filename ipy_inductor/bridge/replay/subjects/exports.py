"""Stand between the user's code and `torch.export` and AOTInductor, as `Wrappers` does for `torch.compile`.

In an eager run they give stand-ins. In a compiled run they are real, but that Dynamo alone builds no package.
"""

from __future__ import annotations

import contextlib
import dataclasses
import functools
import os
import sys
import tempfile
import traceback
import uuid
import weakref
from collections.abc import Callable, Iterator
from typing import Any

import torch
from torch.export import ExportedProgram

from ipy_inductor import user_code
from ipy_inductor.bridge import package_files, patch_points, patching
from ipy_inductor.bridge.patching import Patch, Patches
from ipy_inductor.bridge.recording.calls.kept_call import Arguments
from ipy_inductor.bridge.replay import chance, unknown_sizes
from ipy_inductor.bridge.replay.outcome import Outcome
from ipy_inductor.bridge.replay.variant import Variant
from ipy_inductor.diagnose.evidence import Place
from ipy_inductor.worker import link

from .export_stand_ins import Call, EagerPackage, EagerProgram, copy_of, with_same_tensors
from .wrappers import Wrapper, Wrappers


@dataclasses.dataclass(eq=False)
class Exported:
    """One model's export, and what has been made of it."""

    name: str
    program: ExportedProgram | None  # None for a stand-in
    model: torch.nn.Module | None = None  # a stand-in's
    package: Call | None = None  # one that the user's code has not called

    def module(self) -> torch.nn.Module:
        found = self.model if self.program is None else self.program.module()
        assert found is not None
        return found


class Exports:
    """Lasts as long as the worker."""

    def __init__(self, wrappers: Wrappers, variant: Variant, outcome: Outcome) -> None:
        self._wrappers, self._variant, self._outcome = wrappers, variant, outcome
        self.is_busy = False  # in torch's own export or packaging
        self.calls_examples = False  # for a visit, which must reach the lines that export traces
        self._is_running = False
        self._forget()
        Patches(
            Patch(patch_points.PUBLIC_EXPORT, self._for_users(self._export)),
            Patch(patch_points.SAVE_PROGRAM, self._for_users(self._save)),
            Patch(patch_points.LOAD_PROGRAM, self._for_users(self._load)),
            Patch(patch_points.MAKE_PACKAGE, self._for_users(self._package)),
            Patch(patch_points.LOAD_PACKAGE, self._load_package),
            Patch(patch_points.DECOMPOSE_PROGRAM, self._decompose),
            Patch(patch_points.MODULE_OF_PROGRAM, self._module),
            Patch(patch_points.CALL_PACKAGED_MODEL, self._call_package),
        ).acquire()
        _rebind_imported_names()

    @contextlib.contextmanager
    def running(self) -> Iterator[list[Exported]]:
        """The list gains what the run exports. Outside the block, all is torch's own."""
        self._is_running = True
        try:
            yield self._made
        finally:
            self._is_running = False
            self._forget()

    def _forget(self) -> None:
        self._made: list[Exported] = []
        self._origins: weakref.WeakKeyDictionary[Any, Exported] = weakref.WeakKeyDictionary()
        self._files: dict[bytes, Exported] = {}

    def _for_users(self, hook: Call) -> Call:
        """Torch's own callers, such as its ONNX exporter, need the real thing."""

        def chosen(original: Call, /, *args: Any, **kwargs: Any) -> Any:
            if not self._is_running or self._wrappers.is_inside or user_code.is_torch(_caller()[0]):
                return original(*args, **kwargs)
            return hook(original, *args, **kwargs)

        return chosen

    def _export(self, original: Call, /, mod: Any, args: Any, kwargs: Any = None, **options: Any) -> Any:
        if not isinstance(mod, torch.nn.Module):
            return original(mod, args, kwargs, **options)
        name, outcome = type(mod).__name__, self._outcome
        if not self._wrappers.compiles:
            if self.calls_examples:
                with contextlib.suppress(Exception), self._wrappers.inside():
                    mod(*args, **(kwargs or {}))
            self._made.append(Exported(name, None, with_same_tensors(mod)))
            return self._stand_in(self._made[-1], (args, kwargs or {}))
        outcome.exporting_at, graphs = _caller(), outcome.graphs

        def export() -> Any:
            try:
                with chance.NoDropout() if self._variant.randomness == "steady" else contextlib.nullcontext():
                    return original(mod, args, kwargs, **options)
            except Exception as error:
                outcome.symbols = unknown_sizes.as_source(error)
                raise

        program = self._for_real(export)
        outcome.exporting_at, outcome.graphs = None, graphs + 1
        link.emit(outcome)
        self._made.append(Exported(name, program))
        self._origins[program] = self._made[-1]
        return program

    def _for_real(self, work: Callable[[], Any]) -> Any:
        """It leaves the generator alone, as a stand-in does."""
        self.is_busy = True
        try:
            with torch.random.fork_rng([]):
                return self._wrappers.call(
                    Wrapper(work, work, work, False, {}, None, role="exporting"), _NONE
                )
        finally:
            self.is_busy = False

    def _stand_in(self, exported: Exported, examples: Any) -> EagerProgram:
        program = EagerProgram(exported.module(), examples, functools.partial(self._observe, exported))
        self._origins[program] = exported
        return program

    def _decompose(self, original: Call, program: ExportedProgram, /, *args: Any, **kwargs: Any) -> Any:
        result = original(program, *args, **kwargs)
        if not self.is_busy and (exported := self._origins.get(program)):
            self._origins[result], exported.program = exported, result
        return result

    def _module(self, original: Call, program: ExportedProgram, /, *args: Any, **kwargs: Any) -> Any:
        module = original(program, *args, **kwargs)
        if not user_code.is_runtime(_caller()[0]) and (exported := self._origins.get(program)):
            self._observe(exported, module)
        return module

    def _observe(self, exported: Exported, module: torch.nn.Module) -> None:
        kind: Any = type(module)  # which no other module has
        call = kind.__call__

        def observed(one: torch.nn.Module, /, *args: Any, **kwargs: Any) -> Any:
            if torch.compiler.is_compiling():
                return call(one, *args, **kwargs)
            return self._call(exported, functools.partial(call, one), *args, **kwargs)

        kind.__call__ = observed

    def _call(self, exported: Exported, function: Call, /, *args: Any, **kwargs: Any) -> Any:
        wrapper = Wrapper(_target(exported), function, function, False, {}, None, role="exported")
        return self._wrappers.call(wrapper, Arguments(args, kwargs))

    def _save(self, original: Call, /, ep: Any, f: Any, **options: Any) -> None:
        if isinstance(ep, EagerProgram):
            self._write_stand_in(f, self._origins[ep])
            return
        original(ep, f, **options)
        if exported := self._origins.get(ep):
            self._files[package_files.fingerprint(f)] = exported

    def _write_stand_in(self, file: Any, exported: Exported) -> Exported:
        token = uuid.uuid4().bytes
        with open(file, "wb") if package_files.is_path(file) else contextlib.nullcontext(file) as stream:
            stream.write(token)
        written = self._files[package_files.fingerprint(file)] = Exported(
            exported.name, None, copy_of(exported.module())
        )
        return written

    def _load(self, original: Call, /, f: Any, **options: Any) -> Any:
        exported = self._in_file(f)
        if exported and exported.program is None:
            return self._stand_in(Exported(exported.name, None, copy_of(exported.module())), None)
        program = original(f, **options)
        if exported:
            self._origins[program] = exported
        return program

    def _in_file(self, file: Any) -> Exported | None:
        with contextlib.suppress(OSError, AttributeError):  # torch will say what is wrong with it
            return self._files.get(package_files.fingerprint(file)) if self._files else None
        return None

    def _package(self, original: Call, /, exported_program: Any, *args: Any, **options: Any) -> Any:
        if not isinstance(exported_program, (ExportedProgram, EagerProgram)):
            return original(exported_program, *args, **options)
        exported = self._origins.get(exported_program)
        if exported is None:  # an earlier cell's, which is then its own reference
            exported = self._origins[exported_program] = Exported("ExportedProgram", exported_program)
            self._made.append(exported)
            self._outcome.graphs += self._wrappers.compiles
        if self._wrappers.compiles and self._variant.compiler == "inductor":
            file = self._for_real(functools.partial(original, exported_program, *args, **options))
            self._files[package_files.fingerprint(file)] = exported
            if self._variant.reference and exported in self._made:
                exported.package = _load_aside(file)
            return file
        file = options.get("package_path") or os.path.join(tempfile.mkdtemp(), "model.pt2")
        exported.package = _as_package(self._write_stand_in(file, exported))
        return file

    def _load_package(self, original: Call, /, path: Any, *args: Any, **options: Any) -> Any:
        exported = None if self.is_busy else self._in_file(path)
        if exported and exported.program is None:
            return EagerPackage(functools.partial(self._call, exported, _as_package(exported)))
        model = original(path, *args, **options)
        if exported:
            self._origins[model] = exported
        return model

    def _call_package(self, original: Call, model: Any, /, *args: Any, **kwargs: Any) -> Any:
        if exported := self._origins.get(model):
            return self._call(exported, functools.partial(original, model), *args, **kwargs)
        return original(model, *args, **kwargs)


_NONE = Arguments((), {})


@functools.cache
def _named(name: str) -> type:
    return type(name, (), {})


def _target(exported: Exported) -> Call:
    """Calls are counted and named by this. A stand-in's is the same as the real one's."""
    return _named(f"the exported {exported.name}")


def _as_package(written: Exported) -> Call:
    """Each that is loaded has buffers of its own."""
    model = written.module()
    call: Call = torch.no_grad()(copy_of(model, model.parameters()).__call__)
    return call


def _load_aside(file: Any) -> Call:
    from torch._inductor import package

    with package_files.position_kept(file):
        loaded: Call = patching.original(package.load_package)(file)
    return loaded


def _caller() -> Place:
    for frame, line in traceback.walk_stack(sys._getframe(1)):
        if frame.f_code.co_filename not in (__file__, patching.__file__):
            return frame.f_code.co_filename, line, frame.f_code.co_name
    return torch.__file__, 0, ""


def _rebind_imported_names() -> None:
    """Of the modules that were imported before the patches, as by `from torch.export import export`."""
    public = (
        torch.export.export,
        torch.export.save,
        torch.export.load,
        torch._inductor.aoti_compile_and_package,
    )
    patched = {id(patching.original(one)): one for one in public}
    for name, module in list(sys.modules.items()):
        if name.partition(".")[0] != "torch" and issubclass(type(module), type(sys)):
            names = object.__getattribute__(module, "__dict__")  # a lazy module stays unloaded
            names.update({key: patched[id(one)] for key, one in names.items() if id(one) in patched})
