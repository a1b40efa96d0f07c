"""The arguments of a call of `torch.export.export`, from its source and the frame that is about to make it."""

from __future__ import annotations

import ast
import dataclasses
from types import FrameType
from typing import Any

import torch
from torch.export import ExportedProgram

from ipy_inductor.bridge import patching

_COLLECT = "_ipy_inductor_collect"


@dataclasses.dataclass
class ExportCall:
    model: torch.nn.Module
    args: tuple[Any, ...]
    kwargs: dict[str, Any]
    dynamic_shapes: Any
    options: dict[str, Any]

    @classmethod
    def at(cls, frame: FrameType, source: str) -> ExportCall | None:
        """None if they cannot be had before their statement runs."""
        call = ast.parse(source.strip(), mode="eval")
        assert isinstance(call.body, ast.Call)
        call.body.func = ast.Name(_COLLECT, ast.Load())
        names = {**frame.f_globals, **frame.f_locals, _COLLECT: cls._collected}
        try:
            found: ExportCall = eval(compile(ast.fix_missing_locations(call), "<export>", "eval"), names)
        except Exception:
            return None
        return found

    @classmethod
    def _collected(
        cls,
        mod: torch.nn.Module,
        args: Any,
        kwargs: Any = None,
        *,
        dynamic_shapes: Any = None,
        **options: Any,
    ) -> ExportCall:
        return cls(mod, args, dict(kwargs or {}), dynamic_shapes, options)

    def export(self) -> ExportedProgram:
        program: ExportedProgram = patching.original(torch.export.export)(
            self.model, self.args, self.kwargs, dynamic_shapes=self.dynamic_shapes, **self.options
        )
        return program
