"""`torch.compile(f, backend="ipy_inductor")`: Inductor, isolated for that one function."""

from __future__ import annotations

from typing import Any

from ipy_inductor.bridge.hooks.inductor_backend import compile_with_inductor

from .capture import ambient, shared


def backend(
    module: Any, inputs: list[Any], *, mode: str | None = None, options: dict[str, Any] | None = None
) -> Any:
    settings = shared.defaults
    return compile_with_inductor(module, inputs, mode, options, lambda: ambient(settings))
