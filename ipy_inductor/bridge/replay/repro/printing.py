"""Write FX nodes as the Python that a person would have typed."""

from __future__ import annotations

import functools
import math
import operator
import sys
from collections.abc import Mapping, Sequence

import torch
from torch.fx.node import Argument, Target, _get_qualified_name

_SYMBOLS = {
    "add": "+", "sub": "-", "mul": "*", "truediv": "/", "floordiv": "//", "mod": "%", "pow": "**",
    "matmul": "@", "and_": "&", "or_": "|", "xor": "^", "lshift": "<<", "rshift": ">>",
    "eq": "==", "ne": "!=", "lt": "<", "le": "<=", "gt": ">", "ge": ">=",
}  # fmt: skip
_PREFIXES = {"neg": "-", "pos": "+", "invert": "~", "not_": "not "}
_HOMES = ("torch", *(f"torch.{name}" for name in ("nn.functional", "linalg", "special", "fft")))
_TORCHS_NAMESPACES = ("aten", "prims", "higher_order", "inductor", "mkldnn", "quantized")


class Unprintable(Exception):
    """It cannot be written with torch alone."""


class Printer:
    def __init__(self, names: Mapping[torch.fx.Node, str]) -> None:
        self._names = names

    def statement(self, node: torch.fx.Node) -> str:
        if node.target is operator.setitem:
            return f"{self._operand(node.args[0])}[{self._index(node.args[1])}] = {self.value(node.args[2])}"
        is_named = node.users or node.meta.get("example_value") is not None
        return f"{self._names[node]} = {self._expression(node)}" if is_named else self._expression(node)

    def _expression(self, node: torch.fx.Node) -> str:
        target, args = node.target, node.args
        if node.op == "call_method":
            return f"{self._operand(args[0])}.{target}({self._arguments(args[1:], node.kwargs)})"
        if node.op != "call_function":
            raise Unprintable(f"it calls the module {target}")
        name = getattr(target, "__name__", "")
        if target is getattr:
            return f"{self._operand(args[0])}.{args[1]}"
        if target is operator.getitem:
            return f"{self._operand(args[0])}[{self._index(args[1])}]"
        if target is getattr(operator, name, None):
            if name in _SYMBOLS:
                return f"{self._operand(args[0])} {_SYMBOLS[name]} {self._operand(args[1])}"
            if name in _PREFIXES:
                return f"{_PREFIXES[name]}{self._operand(args[0])}"
        return f"{_name_of(target)}({self._arguments(args, node.kwargs)})"

    def _arguments(self, args: Sequence[Argument], kwargs: Mapping[str, Argument]) -> str:
        return ", ".join(
            [*map(self.value, args), *(f"{key}={self.value(one)}" for key, one in kwargs.items())]
        )

    def _operand(self, value: Argument) -> str:
        text = self.value(value)
        return f"({text})" if text.startswith("-") else text

    def _index(self, index: Argument) -> str:
        if isinstance(index, tuple) and index:
            return tuple_items([self._index(one) for one in index])
        if not isinstance(index, slice):
            return self.value(index)
        parts = ["" if part is None else self.value(part) for part in (index.start, index.stop, index.step)]
        return ":".join(parts if parts[2] else parts[:2])

    def value(self, value: Argument) -> str:
        if isinstance(value, torch.fx.Node):
            return self._names[value]
        if isinstance(value, tuple):
            return f"({tuple_items([self.value(one) for one in value])})"
        if isinstance(value, list):
            return f"[{', '.join(map(self.value, value))}]"
        if isinstance(value, dict):
            return f"{{{', '.join(f'{self.value(key)}: {self.value(one)}' for key, one in value.items())}}}"
        if isinstance(value, slice):
            return f"slice{self.value((value.start, value.stop, value.step))}"
        if isinstance(value, torch.device):
            return f"torch.device({str(value)!r})"
        if isinstance(value, float) and not math.isfinite(value):
            return f"torch.{value}".replace("torch.-", "-torch.")
        if isinstance(value, complex):
            return f"complex{self.value((value.real, value.imag))}"
        if isinstance(value, (torch.dtype, torch.layout, torch.memory_format)):
            return str(value)
        if value is Ellipsis or type(value) in (bool, int, float, str, type(None)):
            return "..." if value is Ellipsis else repr(value)
        if callable(value):
            return _name_of(value)
        raise Unprintable(f"an argument is a {type(value).__name__}")


def _name_of(function: Target) -> str:
    name = getattr(function, "__name__", type(function).__name__)
    short = name.removeprefix("linalg_").removeprefix("special_").removeprefix("fft_")
    for home in _HOMES:
        for candidate in (name, short):
            if vars(sys.modules[home]).get(candidate) is function:
                return f"{home}.{candidate}"
    try:
        path = _get_qualified_name(function).removeprefix("builtins.").replace("_operator.", "operator.")
        first, *rest = path.split(".")
        found = functools.reduce(getattr, rest, sys.modules[first]) if rest else function
    except Exception:
        found = None
    foreign = found is not None and rest[:1] == ["ops"] and rest[1] not in _TORCHS_NAMESPACES
    is_known = found is not None and (
        first in ("torch", "operator", "math") or function.__module__ == "builtins"
    )
    if foreign or not is_known:
        raise Unprintable(f"{name} is not a part of torch")
    return str(path)


def tuple_items(items: list[str]) -> str:
    return f"{items[0]}," if len(items) == 1 else ", ".join(items)
