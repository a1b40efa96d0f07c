"""The variables of a live frame. An attribute that holds a tensor, such as `self.mean`, counts as one."""

from __future__ import annotations

import ast
import contextlib
import copy
import functools
import inspect
from collections.abc import Iterable, Iterator
from types import FrameType, ModuleType
from typing import Any

import torch

from . import syntax
from .syntax import Node

Functions = frozenset[tuple[str, str]]  # each by its file and name

_MISSING = object()


def storage_of(tensor: torch.Tensor) -> int:
    return int(tensor.untyped_storage()._cdata) if tensor.layout == torch.strided else id(tensor)


class Scope:
    def __init__(
        self, frame: FrameType, module: ast.Module, function: ast.FunctionDef, compiled: Functions
    ) -> None:
        self.frame, self.module, self.function = frame, module, function
        self.compiled = compiled  # the callers that are compiled with it
        self._locals = dict(frame.f_locals)
        own = {*frame.f_code.co_varnames, *frame.f_code.co_cellvars}
        visible = {name: value for name, value in frame.f_globals.items() if name not in own}
        self.values: dict[str, Any] = {**visible, **self._locals}
        self.names = syntax.Names(function)
        assignments = [one for one in function.body if isinstance(one, ast.Assign)]
        self._earlier = [one for one in assignments if (one.end_lineno or 0) < frame.f_lineno]

    @functools.cached_property
    def class_name(self) -> str:
        """Of the innermost class around the function. A name of underscores changes no private name."""
        classes = [one for one in ast.walk(self.module) if isinstance(one, ast.ClassDef)]
        return next((one.name for one in classes[::-1] if self.function in ast.walk(one)), "_")

    def folded(self, node: Node) -> Node:
        """With each such attribute as one name, dots and all, which `ast.unparse` writes as it was."""
        folded: Node = _Folder(self).visit(copy.deepcopy(node))
        return folded

    def parse(self, text: str) -> syntax.Block:
        return [self.folded(statement) for statement in syntax.parse(text)]

    def tensor(self, name: str) -> torch.Tensor | None:
        value = self.values.get(name)
        return value if isinstance(value, torch.Tensor) else None

    def is_data(self, name: str) -> bool:
        """Whether it is a tensor whose sizes may differ from call to call."""
        is_local = name in self._locals and name not in self.frame.f_code.co_freevars
        return is_local and type(self.values[name]) is torch.Tensor

    def _is_argument(self, name: str) -> bool:
        """Whether it may still be what the caller passed."""
        passed = {node.arg for node in ast.walk(self.function.args) if isinstance(node, ast.arg)}
        replaced = [one for one in self._earlier if not isinstance(one.value, (ast.Name, ast.IfExp))]
        return name in passed and name not in syntax.assigned(replaced)

    def may_be_whole_numbers(self, name: str) -> bool:
        """Whether a caller could make this float tensor an integer one, as an image may be."""
        tensor = self.values[name]
        converting = [one for one in self._earlier if syntax.holds([one], ast.Call, ast.Div)]
        return self.is_data(name) and not tensor.requires_grad and name not in syntax.assigned(converting)

    def is_shared(self, name: str) -> bool:
        """Whether a write to this tensor can be seen other than through its name."""
        tensor = self.tensor(name)
        if tensor is None or not self.is_data(name) or self._is_argument(name) or tensor._base is not None:
            return True
        others = [value for other, value in self._locals.items() if other != name]
        others += self.frame.f_globals.values()
        for caller in self.callers():
            others += caller.f_locals.values()
        return any(storage_of(one) == storage_of(tensor) for one in _tensors_in(others, depth=2))

    def callers(self) -> Iterator[FrameType]:
        frame = self.frame
        while frame.f_back is not None:
            frame = frame.f_back
            yield frame

    @contextlib.contextmanager
    def training(self, names: Iterable[str], mode: bool) -> Iterator[bool]:
        """Put the modules that these variables hold in a mode. Gives whether that changed any."""
        values = [*(self.values.get(name) for name in names), *self._locals.values()]
        values += [one for value in values if isinstance(value, (list, tuple)) for one in value]
        modules = {one for value in values if isinstance(value, torch.nn.Module) for one in value.modules()}
        changed = [module for module in modules if module.training != mode]
        try:
            for module in changed:
                module.training = mode
            yield bool(changed)
        finally:
            for module in changed:
                module.training = not mode


def _tensors_in(values: Iterable[Any], depth: int) -> Iterator[torch.Tensor]:
    for value in values:
        if issubclass(type(value), torch.Tensor):
            yield value
        elif issubclass(type(value), torch.nn.Module) and depth:
            yield from _tensors_in([*vars(value).values(), *value.buffers()], 0)
        elif type(value) in (list, tuple, dict) and depth:
            yield from _tensors_in(list(value.values() if isinstance(value, dict) else value), depth - 1)


def _stored(owner: object, name: str) -> Any:
    """An attribute that is only kept, so that reading and setting it run no code of the user's."""
    is_plain = type(owner).__setattr__ in (object.__setattr__, torch.nn.Module.__setattr__)
    if not is_plain or isinstance(owner, (torch.Tensor, ModuleType)):
        return _MISSING
    if inspect.isdatadescriptor(inspect.getattr_static(type(owner), name, None)):
        return _MISSING
    state = getattr(owner, "__dict__", {})
    places = (state, *(state.get(kind, {}) for kind in ("_parameters", "_buffers", "_modules")))
    return next((place[name] for place in places if name in place), _MISSING)


class _Folder(ast.NodeTransformer):
    def __init__(self, scope: Scope) -> None:
        self._scope = scope
        # An attribute of a variable that changes is not one variable.
        self._changing = syntax.assigned(scope.function.body)

    def _value(self, node: ast.expr) -> Any:
        if isinstance(node, ast.Name) and node.id not in self._changing:
            return self._scope.values.get(node.id, _MISSING)
        return _stored(self._value(node.value), node.attr) if isinstance(node, ast.Attribute) else _MISSING

    def visit_Attribute(self, node: ast.Attribute) -> ast.AST:
        value = self._value(node)
        if not isinstance(value, torch.Tensor):
            return self.generic_visit(node)
        self._scope.values[ast.unparse(node)] = value
        return ast.copy_location(ast.Name(ast.unparse(node), node.ctx), node)
