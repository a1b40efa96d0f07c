"""Compile each Triton kernel once, and side by side.

Inductor's own pool takes seconds to import torch, during which kernels compile one by one, and it starts CUDA.
A worker has torch loaded and, before its first job on a GPU, no CUDA yet: its forks are a pool that is ready at
once. What they answer is kept, and given to whoever loads the same code next in place of a pool's answer.
"""

from __future__ import annotations

import contextlib
import functools
import multiprocessing
import os
import pickle
import traceback
import warnings
from collections.abc import Callable, Mapping
from concurrent.futures import BrokenExecutor, Future, ProcessPoolExecutor
from typing import Concatenate

import torch
from torch._inductor import config
from torch._inductor.async_compile import AsyncCompile
from torch._inductor.compile_worker.subproc_pool import SubprocException
from torch._inductor.compile_worker.utils import _async_compile_initializer

from ipy_inductor.bridge import patch_points
from ipy_inductor.bridge.patching import P, Patch, R
from ipy_inductor.worker import system

Answers = Mapping[str, bytes]  # a pickled, compiled kernel by its source

_answers: dict[str, bytes] = {}


def wanted_size() -> int:
    """In the kernel. None is wanted with one compile thread, or if the user has ruled out forks."""
    threads: int = config.compile_threads or 1
    return threads if threads > 1 and config.worker_start_method != "spawn" else 0


def start(size: int) -> None:
    """Before the job's settings are applied, which the forks would keep for later jobs."""
    if size and system.CAN_FORK and not torch.cuda.is_initialized() and patch_points.TRITON_POOL.probe():
        with contextlib.suppress(
            OSError, NotImplementedError
        ):  # no semaphores here; Inductor's pool will say so
            _start_once(size)


@functools.cache
def _start_once(size: int) -> None:
    pool = _Pool(size)
    Patch(patch_points.TRITON_POOL, lambda original: pool if pool.works() else original()).apply()
    AsyncCompile._ready_future = pool.started


def forget() -> None:
    _answers.clear()


def answers_for(wrapper: str) -> Answers:
    """Without the kernels that autotuning has tried and dropped."""
    return {source: answer for source, answer in list(_answers.items()) if source in wrapper}


def reusing(answers: Answers) -> contextlib.AbstractContextManager[None]:
    """While generated code is loaded."""

    def compile_kernel(
        original: Callable[Concatenate[AsyncCompile, str, str, P], R],
        compiler: AsyncCompile,
        /,
        kernel_name: str,
        source_code: str,
        *args: P.args,
        **kwargs: P.kwargs,
    ) -> R:
        # With one compile thread, nothing would wait for the future that this gives.
        if source_code in answers and wanted_size():
            compiler = _Answering(answers[source_code])
        return original(compiler, kernel_name, source_code, *args, **kwargs)

    if not (answers and patch_points.COMPILE_TRITON.probe()):
        return contextlib.nullcontext()
    return Patch(patch_points.COMPILE_TRITON, compile_kernel).applied()


class _Answering(AsyncCompile):
    """Its own pool, which knows the answer. So Inductor treats that exactly as it treats any pool's."""

    def __init__(self, answer: bytes) -> None:
        self._answer = answer

    def use_process_pool(self) -> bool:
        return True

    def process_pool(self) -> _Answering:
        return self

    def submit(self, *_: object, **__: object) -> Future[object]:
        future: Future[object] = Future()
        future.set_result(pickle.loads(self._answer))
        return future


class _Pool:
    def __init__(self, size: int) -> None:
        forks = multiprocessing.get_context("fork")
        self._executor = ProcessPoolExecutor(size, forks, _enter_fork, (os.getpid(),))
        self._broken = False
        with warnings.catch_warnings():
            # That a fork has not got our other thread, which only samples stacks.
            warnings.simplefilter("ignore", DeprecationWarning)
            self.started = self._executor.submit(int)  # forks them all
        self.started.result()

    def works(self) -> bool:
        return not self._broken

    def submit(self, function: Callable[P, R], *args: P.args, **kwargs: P.kwargs) -> Future[R]:
        future: Future[R] = Future()
        future.set_running_or_notify_cancel()
        source = _source_in(args)
        try:
            running = self._executor.submit(_call, functools.partial(function, *args, **kwargs))
        except BrokenExecutor:
            self._broken = True
            return AsyncCompile.process_pool().submit(function, *args, **kwargs)  # type: ignore[no-any-return]
        running.add_done_callback(functools.partial(_pass_on, future, source))
        return future


def _source_in(args: tuple[object, ...]) -> str | None:
    """A Triton job's first argument loads the kernel from its name and source."""
    loader = args[0] if args else None
    source = loader.args[-1] if isinstance(loader, functools.partial) and loader.args else None
    return source if isinstance(source, str) else None


def _pass_on(future: Future[R], source: str | None, running: Future[bytes | str]) -> None:
    try:
        answer = running.result()
        if isinstance(answer, str):
            future.set_exception(SubprocException(answer))  # Inductor adds the kernel's name to this one
            return
        result = pickle.loads(answer)
    except Exception as error:
        future.set_exception(error)
        return
    if source is not None:
        _answers[source] = answer
    future.set_result(result)


def _enter_fork(parent: int) -> None:
    system.die_with_parent()
    _async_compile_initializer(parent)


def _call(function: Callable[[], R]) -> bytes | str:
    """The pickled result, or the traceback."""
    try:
        return pickle.dumps(function())
    except Exception:
        return traceback.format_exc()
