"""Make one worker look like a new process to each run of a script.

A fork for each run would be simpler, but CUDA and OpenMP do not work in the fork of a process that has used them.
"""

from __future__ import annotations

import contextlib
import copy
import dataclasses
import multiprocessing
import os
import sys
import traceback
import types
import warnings
from collections.abc import Callable, Hashable, Iterator

import torch
from torch._dynamo import symbolic_convert

from ipy_inductor import user_code
from ipy_inductor.bridge import patch_points, variables
from ipy_inductor.bridge.carry import config
from ipy_inductor.bridge.carry.process import ProcessState, TorchModes
from ipy_inductor.bridge.patching import Patch
from ipy_inductor.bridge.recording import shadowing
from ipy_inductor.bridge.recording.kept_script import KeptScript

from .libraries import Libraries


class NewProcess(ProcessState):
    """The folders and variables that a script started with. Torch's switches and the filters stay a new worker's."""

    @classmethod
    def of(cls, script: KeptScript, now: ProcessState) -> NewProcess:
        # A script sets these before it imports torch, which a worker has imported already.
        early = {name: value for name, value in now.variables.items() if variables.is_read_at_import(name)}
        return dataclasses.replace(
            cls(**vars(now)), variables=script.variables | early, directory=script.directory, path=script.path
        )

    def key(self) -> Hashable:
        return super().key(), "unused"

    @contextlib.contextmanager
    def applied(self) -> Iterator[None]:
        start = dataclasses.replace(
            ProcessState.take(), variables=self.variables, directory=self.directory, path=self.path
        )
        with start.applied():
            yield


class Afresh:
    """Lasts as long as the worker."""

    def __init__(self) -> None:
        shadowing.hide_shadowed(sys.path)
        self._directory = os.getcwd()
        self._own_modules, self._libraries = set(sys.modules), Libraries()
        self._settings: config.Config | None = None  # from before the last run
        self._operators: list[torch.library.Library] = []
        Patch(patch_points.NEW_LIBRARY, self._note_library).apply()
        Patch(patch_points.SET_INTEROP_THREADS, _unless_the_same).apply()

    def begin(self) -> None:
        self.forget()
        self._settings = config.take()
        os.chdir(self._directory)  # confinement starts over in the folder where the first run ended

    @contextlib.contextmanager
    def restoring_process(self) -> Iterator[None]:
        """A run's modules, operators and torch's settings stay until `forget`, since its backward may follow."""
        modes = TorchModes.take()
        environment, path = variables.job_variables(), list(sys.path)
        streams = sys.stdin, sys.stdout, sys.stderr
        try:
            with warnings.catch_warnings(), modes.applied():
                yield
        finally:
            with modes.applied():
                sys.stdin, sys.stdout, sys.stderr = streams
                variables.set_job_variables(environment)
                sys.path[:] = path

    def forget(self) -> None:
        """The last run, if there was one."""
        if self._settings is None:
            return
        _restore(self._settings)
        self._settings = None
        new = {name: one for name, one in sys.modules.copy().items() if name not in self._own_modules}
        users = {name for name, module in new.items() if _is_users(module)}
        self._libraries.take_back({*users, "__main__"})
        for name in users:
            del sys.modules[name]
        while self._operators:
            self._operators.pop()._destroy()
        multiprocessing.set_start_method(None, force=True)
        if torch.distributed.is_available() and torch.distributed.is_initialized():
            torch.distributed.destroy_process_group()
        # In eager too, higher-order operators use Dynamo, which would go on reading the old modules.
        torch._dynamo.reset()
        with contextlib.suppress(AttributeError):
            symbolic_convert._import_module.cache_clear()

    def _note_library(
        self, original: Callable[..., None], library: torch.library.Library, *args: object, **kwargs: object
    ) -> None:
        """`custom_op` replaces an earlier operator of the same name by itself. The older ways refuse to."""
        original(library, *args, **kwargs)
        files = (frame.f_code.co_filename for frame, _ in traceback.walk_stack(sys._getframe()))
        callers = (file for file in files if user_code.is_foreign(file) or user_code.is_torch(file))
        if user_code.is_user(next((file for file in callers if file != torch.library.__file__), "<none>")):
            self._operators.append(library)


def _unless_the_same(original: Callable[[int], None], number: int) -> None:
    if number != torch.get_num_interop_threads():
        original(number)


def _restore(settings: config.Config) -> None:
    for name, key in settings.keys() | (now := config.take()).keys():
        module = sys.modules[name]
        wanted = settings.get((name, key), module._config[key].default)
        if (name, key) not in now or now[name, key] != wanted:
            setattr(module, key, copy.copy(wanted) if type(wanted) in (list, dict, set) else wanted)


def _is_users(module: types.ModuleType) -> bool:
    """Not an extension module, which cannot be loaded twice."""
    fields = getattr(module, "__dict__", {})
    if isinstance(file := fields.get("__file__"), str):
        return os.path.isabs(file) and file.endswith((".py", ".pyc")) and user_code.is_user(file)
    folders = getattr(fields.get("__spec__"), "submodule_search_locations", None)
    with contextlib.suppress(KeyError, AttributeError):  # a namespace package looks at its parent
        return any(user_code.is_user(os.path.join(folder, "__init__.py")) for folder in folders or ())
    return False
