"""`torch.compile(f, backend="ipy_inductor")`: Inductor, isolated for that one function."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from ipy_inductor.bridge.hooks.inductor_backend import compile_with_inductor

from .capture import ambient
from .state import session

if TYPE_CHECKING:
    import torch
    from torch._inductor.output_code import OutputCode
    from torch._inductor.utils import InputType


def backend(
    module: torch.fx.GraphModule,
    inputs: list[InputType],
    *,
    mode: str | None = None,
    options: dict[str, Any] | None = None,
) -> OutputCode:
    settings = session.defaults
    return compile_with_inductor(module, inputs, mode, options, lambda: ambient(settings))
