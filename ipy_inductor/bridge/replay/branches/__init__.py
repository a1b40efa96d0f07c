"""Rewrite a branch on a tensor's value, in a worker, from the live frame that is about to take it.

What each side does is read from its traced operators. Neither side is ever run.
"""

from __future__ import annotations

import ast
import contextlib
import dataclasses
import re
from types import FrameType

import torch

from . import syntax
from .branch import Site, path_to, site_of
from .conditions import NotReached
from .draft import Difference, Draft, Form
from .drafting import codes_for
from .never import asking_python_first
from .scope import Functions, Scope
from .syntax import Unsound
from .text import Text

__all__ = ["Difference", "Draft", "Form", "Rewriter", "has_branch"]


def has_branch(text: str, line: int) -> bool:
    return _function_of(path_to(ast.parse(text), line)) is not None


def _function_of(path: list[ast.AST]) -> ast.FunctionDef | None:
    scopes = [one for one in path if isinstance(one, (ast.FunctionDef, ast.AsyncFunctionDef, ast.ClassDef))]
    return scopes[-1] if scopes and isinstance(scopes[-1], ast.FunctionDef) else None


@dataclasses.dataclass
class Rewriter:
    """Visits a frame. The code of each draft is the file's whole text; None says that no tensor decides this time."""

    text: str
    line: int
    compiled: Functions = frozenset()
    _answers: dict[object, list[Draft] | None] = dataclasses.field(default_factory=dict)

    def __call__(self, frame: FrameType) -> list[Draft] | None:
        key = (torch.is_grad_enabled(), *map(_likeness, frame.f_locals.values()))
        if key not in self._answers:
            self._answers[key] = self._drafts(frame)
        return self._answers[key]

    def _drafts(self, frame: FrameType) -> list[Draft] | None:
        module = ast.parse(self.text)
        path = path_to(module, self.line)
        function = _function_of(path)
        if function is None or frame.f_code.co_name.startswith(
            "<"
        ):  # a lambda or a comprehension on that line
            return None
        scope, text = Scope(frame, module, function, self.compiled), Text(self.text)
        drafts: list[Draft] = []
        # Some tensors, such as nested ones and those under `vmap`, raise when asked for a storage or a size.
        with contextlib.suppress(Unsound, RuntimeError):
            site = site_of(scope, path)
            drafts += asking_python_first(scope, site, text)
            if drafts and not drafts[0].differences:
                return drafts
            try:
                found = codes_for(scope, site.branch)
            except NotReached:
                return None
            for draft in found:
                drafts.append(
                    draft._replace(code=text.with_statements(site.replaced, _ended(draft, site), function))
                )
        return drafts


def _ended(draft: Draft, site: Site) -> str:
    ending = syntax.code(site.ending)
    *lines, last = draft.code.split("\n")
    if (result := re.fullmatch(r"return (\w+)", ending)) and last.startswith(f"{result[1]} = "):
        return "\n".join([*lines, last.replace(f"{result[1]} =", "return", 1)])
    return "\n".join(filter(None, [draft.code, ending]))


def _likeness(value: object) -> object:
    """The same for the layers of a stack, which need no second look."""
    if isinstance(value, torch.Tensor):
        return (value.dim(), value.dtype, value.requires_grad)
    if isinstance(value, torch.nn.Module):
        return tuple((type(one), one.training) for one in value.modules())
    return value if isinstance(value, (bool, str)) else type(value)
