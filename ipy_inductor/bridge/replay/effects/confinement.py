"""Put the layers in place that this system has."""

from __future__ import annotations

import functools
import gc
import os
import sys
import tempfile
from collections.abc import Callable
from types import CodeType
from typing import Any

from ipy_inductor import user_code
from ipy_inductor.bridge.patch_points import PatchPoint
from ipy_inductor.bridge.patching import Patch, Patches
from ipy_inductor.worker import link, system

from . import folders, landlock, namespaces, native, refusal
from .diversion import Diversion
from .overlays import Overlays, move_across
from .refusal import Refusals, Refused
from .watch import Watch
from .wrapping import Function, Wrapper, hide_from_dynamo, wrap_everywhere

_PREPARE_SPAWN = PatchPoint(
    "multiprocessing.spawn",
    "get_preparation_data",
    "Confining a DataLoader's workers",
    "A process that is spawned inherits no hook, and unpickles this before anything of the user's.",
)
_TEMPORARY_FOLDER = PatchPoint(
    "tempfile",
    "gettempdir",
    "Replaying code that names a file in the temporary folder",
    "A worker has a folder of its own, without the user's files and with those of the run before.",
)


class _Confinement:
    """The part that lives in Python, and so is set up again in a process that `multiprocessing` spawns."""

    def __init__(self, folder: str, shared: list[str], leader: int, diverts: bool) -> None:
        self._arguments = (folder, shared, leader, diverts)
        self.refusals = Refusals(folder)
        self.diversion = Diversion(folder, shared) if diverts else None
        self.watch = Watch(folder, leader, self.refusals, self.diversion)
        sys.dont_write_bytecode = True
        if self.diversion:
            self.diversion.install()
            native.divert(self.diversion)
        else:
            wrap_everywhere(dict.fromkeys((os.rename, os.replace), move_across))
        Patches(Patch(_PREPARE_SPAWN, self._prepare_spawn)).acquire()
        self._listen()

    def __reduce__(self) -> tuple[type[_Confinement], tuple[object, ...]]:
        return _Confinement, self._arguments

    def _prepare_spawn(self, original: Function, name: str) -> dict[str, object]:
        return {**original(name), "confinement": self}

    def _listen(self) -> None:
        def audit(event: str, arguments: tuple[Any, ...]) -> None:
            if event in checks:
                checks[event](*arguments)

        def before_running(code: CodeType) -> None:
            if action := before_modules.get(os.path.join(*code.co_filename.split(os.sep)[-2:])):
                action()

        def hide() -> None:
            hide_from_dynamo(audit, Wrapper.__call__)

        checks = {**self.watch.checks, "exec": before_running}
        before_modules: dict[str, Callable[[], None]] = {
            os.path.join("huggingface_hub", "constants.py"): _take_hub_offline,
            os.path.join("_dynamo", "eval_frame.py"): hide,
        }
        _take_hub_offline()
        if "torch._dynamo" in sys.modules:
            hide()
        sys.addaudithook(audit)


_confinement: _Confinement | None = None
_overlays: Overlays | None = None
_system_denies = False


def confine() -> None:
    """This worker, for the rest of its life."""
    _confine_worker(os.getcwd(), [])


def as_first_step() -> Callable[[], None]:
    """In the kernel: `confine`, for a worker that has not taken on the kernel's folders yet."""
    return functools.partial(_confine_worker, os.getcwd(), folders.caches())


def _confine_worker(directory: str, caches: list[str]) -> None:
    from ipy_inductor.bridge.carry import storages

    if not _confinement:
        link.retire()
        os.chdir(directory)
        storages.open_ahead(link.kernel_pid())
        with link.not_sampling():
            confine_process(link.folder(), link.scratch(), [*caches, *folders.caches()])


def confine_process(folder: str, scratch: str, caches: list[str]) -> None:
    """`folder` is this process's own. It lies in `scratch`, which someone else removes afterwards."""
    global _confinement, _overlays, _system_denies
    folder, shared = os.path.realpath(folder), sorted({os.path.realpath(scratch), *caches})
    system.mark_descendants()
    if _overlays := namespaces.enter(tempfile.mkdtemp(dir=folder), shared):
        landlock.keep_signals_inside()
    _system_denies = bool(_overlays) or landlock.allow_only([*shared, "/dev", "/proc"])
    _confinement = _Confinement(folder, shared, os.getpid(), diverts=not _overlays)
    Patch(_TEMPORARY_FOLDER, functools.partial(_temporary_folder, os.path.dirname(scratch))).apply()


def start_over() -> None:
    """Forget what was written. Does nothing in a process that is not confined."""
    if _confinement:
        gc.collect()  # or a `__del__` from the last run would clear up after the next
        if _overlays:
            _overlays.start_over()
        elif _confinement.diversion:
            _confinement.diversion.start_over()


def refused(error: BaseException | None = None) -> Refused | None:
    """The first refusal. The system's own show only in the `error` that ended a run, or the one being handled."""
    if not _confinement:
        return None
    refusals, program = _confinement.refusals, _confinement.watch.last_program
    if _overlays and program and namespaces.failed_connections():
        refusals.note(Refused(f"{program[0]}, which uses the network", program[1]))
    error = error or sys.exc_info()[1]
    if error and (found := refusal.behind(error, system_denies=_system_denies)):
        refusals.note(found)
    return refusals.first()


def _temporary_folder(kernels: str, original: Callable[[], str]) -> str:
    caller = sys._getframe(2)  # past the patch's wrapper
    return kernels if user_code.is_user(caller.f_code.co_filename) else original()


def _take_hub_offline() -> None:
    """`from_pretrained` then uses its cache, where it would first ask whether that is up to date."""
    os.environ["HF_HUB_OFFLINE"] = "1"
    if constants := sys.modules.get("huggingface_hub.constants"):
        vars(constants)["HF_HUB_OFFLINE"] = True
