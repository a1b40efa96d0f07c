"""Torch's settings as source text: those that a graph was compiled with, and those that might cure it."""

from __future__ import annotations

import ast
import os
import sys
from typing import Any

from ipy_inductor.bridge.carry import config
from ipy_inductor.bridge.carry.state import State

INDUCTOR = "torch._inductor.config"
_SCRIPTED = (INDUCTOR, "torch._functorch.config", "torch._dynamo.config")


def fallback_code(operators: list[str]) -> str:
    """Leave these operators, named like "aten.add.Tensor", to ATen."""
    return "\n".join(
        [
            "import torch",
            "from torch._inductor import decomposition, lowering",
            "",
            f"for op in [{', '.join(f'torch.ops.{name}' for name in operators)}]:",
            "    decomposition.decompositions.pop(op, None)",
            "    lowering.make_fallback(op, override_decomp=True)",
            "decomposition.fast_random_decomps.cache_clear()",
            "# Torch's caches do not notice a fallback, and would serve the old code.",
            f"torch.compiler.config.cache_key_tag += {'+'.join(['', *operators])!r}".replace("'", '"'),
            "torch.compiler.reset()",
            "",
        ]
    )


def switch_code(key: str, value: int) -> str:
    return f"import torch\nimport {INDUCTOR}\n\n{INDUCTOR}.{key} = {value!r}\ntorch.compiler.reset()\n"


def can_switch(state: State, key: str, value: int) -> bool:
    """Whether this torch has the setting, and the cell would leave a new value of it alone."""
    entry = sys.modules[INDUCTOR]._config.get(key)
    return entry is not None and state.config.get((INDUCTOR, key), entry.default) == entry.default != value


def as_statements(state: State) -> list[str]:
    """What a new process must run to compile as the kernel did. Paths and the user's objects are left out."""
    statements = [
        f"{module}.{key} = {value!r}"
        for (module, key), value in state.config.items()
        if module in _SCRIPTED and value != sys.modules[module]._config[key].default and _is_literal(value)
    ]
    modes = state.process.modes
    if str(modes.dtype) != "torch.float32":
        statements.append(f"torch.set_default_dtype({modes.dtype})")
    if modes.deterministic:
        statements.append(
            f"torch.use_deterministic_algorithms(True, warn_only={modes.deterministic_warn_only})"
        )
    if modes.matmul_precision not in (None, "highest"):
        statements.append(f"torch.set_float32_matmul_precision({modes.matmul_precision!r})")
    return [*statements, f"torch.set_num_threads({modes.threads})"]


def as_contexts(state: State) -> list[str]:
    """What the call was made inside of."""
    modes = state.process.modes
    contexts = [] if modes.grad else ["torch.inference_mode()" if modes.inference else "torch.no_grad()"]
    return contexts + [
        f'torch.autocast("{device}", {dtype})'
        for device, (enabled, dtype) in modes.autocast.items()
        if enabled
    ]


def _is_literal(value: Any) -> bool:
    try:
        return config.is_plain(value) and os.sep not in repr(value) and ast.literal_eval(repr(value)) == value
    except (ValueError, SyntaxError):
        return False
