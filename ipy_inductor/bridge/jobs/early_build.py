"""Start each C++ kernel's build when its code is ready. Torch waits until the whole graph's is."""

from __future__ import annotations

import ast
import contextlib
from collections.abc import Callable

from torch._inductor import async_compile, codecache
from torch._inductor.codegen.wrapper import PythonWrapperCodegen

from ipy_inductor.bridge import patch_points, probes
from ipy_inductor.bridge.patching import Patch, Patches
from ipy_inductor.worker import link

_CALLEE = "async_compile.cpp_pybinding"


def _define_kernel(
    original: Callable[..., None],
    wrapper: PythonWrapperCodegen,
    kernel_name: str,
    kernel_body: str,
    *args: object,
    **kwargs: object,
) -> None:
    original(wrapper, kernel_name, kernel_body, *args, **kwargs)
    if kernel_body.startswith(_CALLEE) and _builds_in_background():
        # Loading the graph makes the same call, which finds this build or meets the same error in its place.
        with contextlib.suppress(Exception):
            types, source = ast.literal_eval(kernel_body.removeprefix(_CALLEE))
            codecache.CppPythonBindingsCodeCache.load_pybinding_async(
                types, source, submit_fn=async_compile.AsyncCompile.submit
            )


def _builds_in_background() -> bool:
    return async_compile.get_compile_threads() > 1 and probes.has_header(link.scratch())


PATCHES = Patches(Patch(patch_points.QUEUE_KERNEL, _define_kernel))
