"""Call Inductor as the `inductor` backend does, inside a context that also covers a backward compiled later."""

from __future__ import annotations

from collections.abc import Callable
from contextlib import AbstractContextManager
from typing import Any

import torch
from torch._inductor import compile_fx
from torch._inductor.output_code import OutputCode
from torch._inductor.utils import InputType

from ipy_inductor.bridge.patching import R


def compile_with_inductor(
    module: torch.fx.GraphModule,
    inputs: list[InputType],
    mode: str | None,
    options: dict[str, Any] | None,
    context: Callable[[], AbstractContextManager[R]],
) -> OutputCode:
    def compile_graph(*args: Any, **kwargs: Any) -> OutputCode:
        with context():
            return compile_fx.compile_fx_inner(*args, **kwargs)

    patches = torch._TorchCompileInductorWrapper(mode, options, None).config
    with context():
        return compile_fx.compile_fx(module, inputs, inner_compile=compile_graph, config_patches=patches)
