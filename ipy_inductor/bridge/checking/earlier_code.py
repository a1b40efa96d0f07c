"""Reach the graphs that earlier cells compiled."""

from __future__ import annotations

import contextlib
import sys
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, Any

from ipy_inductor.bridge import patch_points
from ipy_inductor.bridge.patching import Patch, Patches, R
from ipy_inductor.bridge.recording import history

if TYPE_CHECKING:
    from torch._inductor.output_code import CompiledFxGraph
    from torch._inductor.utils import InputType

    from ipy_inductor.bridge.recording.captured_graph import CapturedGraph

Compiled = Callable[..., Any]


@contextlib.contextmanager
def wrapped(wrap: Callable[[CapturedGraph, Compiled], Compiled]) -> Iterator[None]:
    """For those whose captured graph is still kept. Dynamo's bytecode finds each among the function's globals."""
    with contextlib.ExitStack() as stack:
        for scope, name, captured in _installed():
            if (installed := scope.get(name)) is None:  # its function was collected meanwhile
                continue
            stack.callback(_put_back, scope, name, installed)
            # Inside Dynamo's own `disable`, since a second one would double what each call pays for it.
            compiled = getattr(installed, "_torchdynamo_orig_callable", installed)
            scope[name] = sys.modules["torch"].compiler.disable(wrap(captured, compiled))
        yield


def _installed() -> list[tuple[dict[str, Any], str, CapturedGraph]]:
    kept = dict(history.captured_graphs)
    if not kept:  # and torch may not be loaded
        return []
    from torch._dynamo.utils import CleanupManager

    entries = [entry for listed in list(CleanupManager.instance.values.values()) for entry in listed]
    return [(one.scope, one.name, kept[one.name]) for one in entries if one.name in kept.keys() & one.scope]


def _put_back(scope: dict[str, Any], name: str, compiled: Compiled) -> None:
    if name in scope:  # a reset takes it out
        scope[name] = compiled


def noting_calls(keys: set[str]) -> Patches:
    """Adds the key of each generated forward that runs."""

    def call(original: Callable[..., R], compiled: CompiledFxGraph, inputs: list[InputType]) -> R:
        if not compiled.fx_kwargs.get("is_backward"):
            keys.add(compiled.cache_key)
        return original(compiled, inputs)

    return Patches(Patch(patch_points.CALL_COMPILED, call))
