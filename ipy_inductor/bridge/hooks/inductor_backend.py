"""Call Inductor as the `inductor` backend does, inside a context that also covers a backward compiled later."""

from __future__ import annotations

from collections.abc import Callable
from contextlib import AbstractContextManager
from typing import Any

import torch
from torch._inductor import compile_fx


def compile_with_inductor(
    module: Any,
    inputs: list[Any],
    mode: str | None,
    options: dict[str, Any] | None,
    context: Callable[[], AbstractContextManager[Any]],
) -> Any:
    def compile_graph(*args: Any, **kwargs: Any) -> Any:
        with context():
            return compile_fx.compile_fx_inner(*args, **kwargs)

    patches = torch._TorchCompileInductorWrapper(mode, options, None).config
    with context():
        return compile_fx.compile_fx(module, inputs, inner_compile=compile_graph, config_patches=patches)
