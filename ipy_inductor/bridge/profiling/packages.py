"""Time a loaded AOTInductor package like any compiled function.

A package has no eager side of its own. That is whichever of the user's models gives the same results.
"""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Callable, Iterator
from typing import Any

import torch
from torch.export.pt2_archive._package import AOTICompiledModel
from torch.utils._pytree import tree_leaves

from ipy_inductor.bridge import patch_points
from ipy_inductor.bridge.carry import Uncarried
from ipy_inductor.bridge.patching import Patch
from ipy_inductor.bridge.recording.calls.kept_call import Arguments, Target
from ipy_inductor.bridge.replay.deviation import relative_error
from ipy_inductor.bridge.replay.results import Key, Results
from ipy_inductor.bridge.replay.subjects.whole_run import WholeRun
from ipy_inductor.bridge.replay.subjects.wrappers import Wrapper, Wrappers

_SAME_MODEL = 0.02  # a relative error that half precision stays within, and other weights do not


def is_package(wrapper: Wrapper) -> bool:
    return isinstance(wrapper.target, AOTICompiledModel)


def could_be_its_source(value: object) -> bool:
    kind = type(value)
    is_wrapper = issubclass(kind, torch._dynamo.OptimizedModule)
    return issubclass(kind, (torch.nn.Module, torch.export.ExportedProgram)) and not is_wrapper


@contextlib.contextmanager
def as_compiled_functions(wrappers: Wrappers, run: WholeRun) -> Iterator[None]:
    known: dict[AOTICompiledModel, Wrapper] = {}

    def call(original: Callable[..., Any], package: AOTICompiledModel, /, *args: Any, **kwargs: Any) -> Any:
        given = Arguments(args, kwargs)
        if package not in known:
            compiled = functools.partial(original, package)
            known[package] = Wrapper(package, _source_of(compiled, given, run), compiled, True, {}, None)
        return wrappers.on_call(known[package], given)

    with Patch(patch_points.CALL_PACKAGED_MODEL, call).applied():
        yield


def _source_of(compiled: Target, given: Arguments, run: WholeRun) -> Target:
    """A model itself comes before a program that was exported from it."""
    got = _results(compiled, given)
    sources = list(filter(could_be_its_source, run.variables().values()))
    for source in sorted(sources, key=lambda one: not isinstance(one, torch.nn.Module)):
        with contextlib.suppress(Exception):  # most models do not take these arguments
            eager: Target = torch.no_grad()(
                source if isinstance(source, torch.nn.Module) else source.module()
            )
            want = _results(eager, given)
            error = relative_error(got, want)
            if got.keys() == want.keys() and error is not None and error <= _SAME_MODEL:
                return eager
    raise Uncarried("no model or exported program among your variables gives the package's results in eager")


def _results(function: Target, given: Arguments) -> Results:
    tensors = filter(torch.is_tensor, tree_leaves(function(*given.args, **given.kwargs)))
    return {Key("output", str(position)): one.clone() for position, one in enumerate(tensors)}
