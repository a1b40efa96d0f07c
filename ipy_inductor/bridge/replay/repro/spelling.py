"""Write the values that a few lines of Python read as source text, so that a script can make others like them."""

from __future__ import annotations

import ast
import builtins
import inspect
import itertools
import linecache
import logging
import sys
import textwrap
import types
from collections.abc import Iterable, Mapping
from typing import Any

import torch

from ipy_inductor.bridge.carry import functions
from ipy_inductor.bridge.replay.repro.printing import Printer, Unprintable, tuple_items

from . import recipes

_MAX_ITEMS = 16
_HOMES = ("torch", "torch.nn", "torch.nn.functional", "torch.autograd", "torch.nn.utils.rnn")


class Speller:
    """Collects the imports and definitions that its expressions need. Raises Unprintable."""

    def __init__(self, with_data: bool) -> None:
        self.imports, self.definitions = {"import torch"}, list[str]()
        self.holds_values = False
        self._with_data = with_data
        self._bound = {"torch"}
        self._attributes = set[str]()  # that the code so far mentions
        self._classes: dict[int, str] = {}

    def needs(self, code: Iterable[ast.AST], names: Mapping[str, Any], local: Iterable[str] = ()) -> None:
        """Define the globals that `code` reads."""
        nodes = [node for tree in code for node in ast.walk(tree)]
        self._attributes |= {node.attr for node in nodes if isinstance(node, ast.Attribute)}
        own = {*local, *(node.arg for node in nodes if isinstance(node, ast.arg))}
        own |= {node.id for node in nodes if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store)}
        for name in dict.fromkeys(node.id for node in nodes if isinstance(node, ast.Name)):
            if name not in own and (name in names or not hasattr(builtins, name)):
                self.bind(name, names.get(name))

    def bind(self, name: str, value: Any) -> None:
        if name in self._bound:
            return
        self._bound.add(name)
        if isinstance(value, types.ModuleType) and not functions.is_users(value):
            self.imports.add(f"import {_under_name(value, name)}")
        elif isinstance(value, types.FunctionType) and functions.is_users(inspect.unwrap(value)):
            self.definitions.append(self._function(inspect.unwrap(value), name))
        elif home := _home_of(value):
            self.imports.add(f"from {home} import {_under_name(value, name)}")
        elif isinstance(value, (types.FunctionType, types.BuiltinFunctionType)):
            raise Unprintable(f"{name} cannot be imported")
        elif isinstance(value, type):
            self.definitions.append(self._class_as_written(value, name))
        else:
            self.definitions.append(f"{name} = {self.spell(value)}")

    def spell(self, value: Any) -> str:
        if isinstance(value, torch.Tensor):
            return self._tensor(value)
        if type(value) in (list, tuple, torch.Size) and len(value) <= _MAX_ITEMS:
            items = [self.spell(one) for one in value]
            return f"[{', '.join(items)}]" if type(value) is list else f"({tuple_items(items)})"
        if type(value) is dict and len(value) <= _MAX_ITEMS:
            return f"{{{', '.join(f'{self.spell(key)}: {self.spell(one)}' for key, one in value.items())}}}"
        if isinstance(value, torch.nn.Module):
            return self._module(value)
        if isinstance(value, logging.Logger):
            self.imports.add("import logging")
            return 'logging.getLogger("repro")'
        if type(value).__name__ == "ndarray":
            return f"{self._tensor(torch.from_numpy(value.copy()))}.numpy()"
        if isinstance(value, (types.FunctionType, types.BuiltinFunctionType, type)):
            name = self._unused("lambda_" if value.__name__ == "<lambda>" else value.__name__.strip("_"))
            self.bind(name, value)
            return name
        if hasattr(value, "__dict__") and not callable(value):
            self.imports.add("import types")
            fields = (
                f"{key}={self.spell(one)}" for key, one in vars(value).items() if key in self._attributes
            )
            return f"types.SimpleNamespace({', '.join(fields)})"
        return Printer({}).value(value)

    def spell_own(self, value: Any) -> str:
        """For the `self` of the lines. They are a part of its `forward`, so that is left out."""
        return (
            f"{self._class_for(value, called=False)}()"
            if isinstance(value, torch.nn.Module)
            else self.spell(value)
        )

    def _tensor(self, tensor: torch.Tensor) -> str:
        if (recipe := recipes.recipe_for(tensor, None, self._with_data)) is None:
            raise Unprintable("a tensor has no recipe")
        self.holds_values |= recipe.is_real
        if isinstance(tensor, torch.nn.Parameter):
            arguments = recipe.code if tensor.requires_grad else f"{recipe.code}, False"
            return f"torch.nn.Parameter({arguments})"
        return f"{recipe.code}.requires_grad_()" if tensor.requires_grad and tensor.is_leaf else recipe.code

    def _module(self, module: torch.nn.Module) -> str:
        kind, mode = type(module), "" if module.training else ".eval()"
        if getattr(torch.nn, kind.__name__, None) is not kind:
            return f"{self._class_for(module)}(){mode}"
        children = ", ".join(map(self.spell, module.children()))
        if kind in (torch.nn.Sequential, torch.nn.ModuleList):
            return f"torch.nn.{kind.__name__}({children if kind is torch.nn.Sequential else f'[{children}]'}){mode}"
        if children:
            raise Unprintable(f"{kind.__name__} does not show how it was made")
        return f"torch.nn.{module!r}{mode}"

    def _class_for(self, module: torch.nn.Module, *, called: bool = True) -> str:
        """With only the methods and attributes that the code mentions."""
        if id(module) in self._classes:
            return self._classes[id(module)]
        name = self._classes[id(module)] = self._unused(type(module).__name__)
        self._bound.add(name)
        methods: dict[str, str] = {}
        entry = ["forward"] if called else []
        while wanted := [key for key in (*entry, *self._methods_of(module)) if key not in methods]:
            methods |= {
                key: self._function(inspect.unwrap(getattr(type(module), key)), key) for key in wanted
            }
        fields = {**vars(module), **module._parameters, **module._buffers, **module._modules}
        setup = [
            f"self.{key} = {self.spell(one)}"
            for key, one in fields.items()
            if key in self._attributes and key != "training"
        ]
        init = "\n    ".join(["def __init__(self):", "super().__init__()", *setup])
        body = "\n\n".join([init, *methods.values()] if setup else methods.values()) or "pass"
        self.definitions.append(f"class {name}(torch.nn.Module):\n{textwrap.indent(body, '    ')}")
        return name

    def _methods_of(self, module: torch.nn.Module) -> list[str]:
        own = (
            key
            for key in self._attributes
            if getattr(torch.nn.Module, key, None) is not getattr(type(module), key, None)
        )
        return sorted(
            key for key in own if inspect.isfunction(inspect.getattr_static(type(module), key, None))
        )

    def _function(self, function: types.FunctionType, name: str) -> str:
        node = definition_of(function.__code__)
        if isinstance(node, ast.FunctionDef):
            node.name, node.decorator_list, node.returns = name, [], None
            node.body = node.body[bool(ast.get_docstring(node)) :] or [ast.Pass()]
        for argument in ast.walk(node):
            if isinstance(argument, ast.arg):
                argument.annotation = None
        self.needs([node], {**function.__globals__, **inspect.getclosurevars(function).nonlocals})
        return ast.unparse(node) if isinstance(node, ast.FunctionDef) else f"{name} = {ast.unparse(node)}"

    def _class_as_written(self, kind: type, name: str) -> str:
        methods = (getattr(one, "__func__", one) for one in vars(kind).values())
        if (method := next(filter(inspect.isfunction, methods), None)) is None:
            raise Unprintable(f"the source of {name} is not known")
        code = method.__code__
        classes = (node for node in ast.walk(tree_of(code.co_filename)) if isinstance(node, ast.ClassDef))
        node = next(one for one in classes if one.lineno <= code.co_firstlineno <= (one.end_lineno or 0))
        node.name = name
        self.needs([node], method.__globals__)
        return ast.unparse(node)

    def _unused(self, name: str) -> str:
        choices = itertools.chain([name], (f"{name}_{number}" for number in itertools.count(2)))
        return next(one for one in choices if one not in self._bound)


def tree_of(path: str) -> ast.Module:
    try:
        return ast.parse("".join(linecache.getlines(path)))
    except SyntaxError as error:
        raise Unprintable(f"{path} is not plain Python") from error


def definition_of(code: types.CodeType) -> ast.FunctionDef | ast.Lambda:
    for node in ast.walk(tree_of(code.co_filename)):
        if isinstance(node, (ast.FunctionDef, ast.Lambda)):
            start = min(one.lineno for one in (node, *getattr(node, "decorator_list", ())))
            if (getattr(node, "name", "<lambda>"), start) == (code.co_name, code.co_firstlineno):
                return node
    raise Unprintable(f"the source of {code.co_name} is not known")


def _home_of(value: Any) -> str | None:
    """The module to import a library's function or class from."""
    name, own = getattr(value, "__name__", ""), getattr(value, "__module__", None) or "random"
    for home in (*_HOMES, own):
        module = sys.modules.get(home)
        if name and module and not functions.is_users(module) and vars(module).get(name) is value:
            return home
    return None


def _under_name(value: Any, name: str) -> str:
    return name if name == value.__name__ else f"{value.__name__} as {name}"
