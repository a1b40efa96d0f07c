"""The condition of a branch as a boolean tensor, and the parts of it that stay Python's."""

from __future__ import annotations

import ast
import copy
import itertools
from collections.abc import Callable
from typing import Any, NamedTuple

import torch

from . import syntax
from .scope import Scope
from .syntax import Unsound
from .tracing import NUMPY, Part, mark, trace

_ON_NUMBERS = ("isnan", "isinf", "isfinite")


class Limit(NamedTuple):
    """The edit applies only while this holds. Dynamo settles it when it traces, so it costs nothing."""

    holds: str
    otherwise: int | None = None  # the index of the side that runs instead; None for the original branch


class Condition(NamedTuple):
    code: str
    first: str  # the operand that the original always evaluates
    limits: list[Limit]
    is_python: bool = False  # all of it

    @property
    def as_tensor(self) -> str:
        return f"torch.tensor({_as_bool(syntax.expression(self.code))})" if self.is_python else self.code


class NotReached(Exception):
    """This time, Python settles the condition before it comes to a tensor."""


def condition_of(scope: Scope, setup: str, test: ast.expr) -> Condition:
    """`setup` is the code that comes before it."""

    def part_of(node: ast.expr) -> Part:
        found = trace(scope, "\n".join([setup, mark("setup"), mark("test", [syntax.operand(node)])]))
        if found is None or found["test"].writes:
            raise Unsound("the condition cannot be traced, or writes")
        return found["test"]

    def value_of(node: ast.expr) -> Any:
        return next(iter(part_of(node).values.values()))

    if syntax.holds([test], ast.NamedExpr):
        raise Unsound("the condition assigns")
    tree = _normal(without_item(test, value_of))
    limits = []
    while isinstance(tree, ast.BoolOp) and not isinstance(tree.values[0], ast.BoolOp):
        first, *rest = tree.values
        if _is_data(value := value_of(_positive(first))):
            break
        is_and = isinstance(tree.op, ast.And)
        if isinstance(value, bool) and (value if first is _positive(first) else not value) != is_and:
            raise NotReached
        limits.append(Limit(ast.unparse(first if is_and else _normal(first, negated=True)), int(is_and)))
        tree = ast.BoolOp(tree.op, rest) if rest[1:] else rest[0]

    operands: list[str] = []
    on_data: list[bool] = []

    def boolean(node: ast.expr) -> str:
        if isinstance(node, ast.BoolOp):
            sign = " & " if isinstance(node.op, ast.And) else " | "
            return sign.join(f"({boolean(one)})" for one in node.values)
        inner = _positive(node)
        part = part_of(inner)
        (value,) = part.values.values()
        if operands and (part.can_raise or part.is_random):
            raise Unsound("an operand relies on the one before it")
        on_data.append(_is_data(value))
        if isinstance(value, torch.Tensor):
            limits.extend(_while_a_tensor(scope, inner))
            text = _as_boolean_tensor(inner, value)
            operands.append(text if inner is node else f"~({text})")
        elif isinstance(value, torch.SymBool):
            operands.append(f"torch.tensor({ast.unparse(node)})")
        elif on_data[-1]:
            text = f"torch.as_tensor({ast.unparse(inner)}).bool().reshape(())"
            operands.append(text if inner is node else f"~{text}")
        else:
            operands.append(_as_bool(node))
        return operands[-1]

    text = ast.unparse(syntax.expression(boolean(tree)))
    if not any(on_data):
        return Condition(ast.unparse(test), ast.unparse(test), [], is_python=True)
    return Condition(text, operands[0], limits)


def _is_data(value: object) -> bool:
    return isinstance(value, (torch.Tensor, torch.SymBool)) or (isinstance(value, str) and value == NUMPY)


def negation_of(condition: str) -> str:
    tree = syntax.expression(condition)
    if isinstance(tree, ast.UnaryOp) and isinstance(tree.op, ast.Invert):
        return ast.unparse(tree.operand)
    return ast.unparse(ast.UnaryOp(ast.Invert(), tree))


def _as_bool(node: ast.expr) -> str:
    is_one = _positive(node) is not node or isinstance(node, ast.Compare)
    return ast.unparse(node) if is_one else f"bool({ast.unparse(node)})"


def _as_boolean_tensor(node: ast.expr, value: torch.Tensor) -> str:
    text = syntax.operand(node)
    if value.dtype != torch.bool:
        text = f"({text} != 0)"
    return f"{text}.reshape(())" if value.dim() else text


def _while_a_tensor(scope: Scope, node: ast.expr) -> list[Limit]:
    """A flag that starts as `False` is a tensor only on some paths, and so is a sum that starts as 0."""
    numbers = [
        one
        for one in syntax.walk(scope.function.body)
        if isinstance(one, ast.Assign) and isinstance(one.value, (ast.Constant, ast.BoolOp))
    ]
    if syntax.holds([node], ast.Call):
        return []
    names = [name for name in syntax.read([node]) if scope.tensor(name) is not None]
    is_unsure = bool(names) and set(names) <= set(syntax.assigned(numbers))
    return [Limit(f"torch.is_tensor({names[0]})")] if is_unsure else []


def _positive(node: ast.expr) -> ast.expr:
    return node.operand if isinstance(node, ast.UnaryOp) and isinstance(node.op, ast.Not) else node


def _normal(node: ast.expr, negated: bool = False) -> ast.expr:
    """With `not` only on single operands, and no chain of comparisons."""
    if _positive(node) is not node:
        return _normal(_positive(node), not negated)
    if (
        isinstance(node, ast.Compare)
        and node.ops[1:]
        and not syntax.holds(node.comparators[:-1], ast.NamedExpr)
    ):
        pairs = itertools.pairwise([node.left, *node.comparators])
        links = [
            ast.Compare(left, [sign], [right]) for sign, (left, right) in zip(node.ops, pairs, strict=True)
        ]
        return _normal(ast.BoolOp(ast.And(), [*links]), negated)
    if isinstance(node, ast.BoolOp):
        is_and = isinstance(node.op, ast.And) != negated
        return ast.BoolOp(ast.And() if is_and else ast.Or(), [_normal(one, negated) for one in node.values])
    if negated and isinstance(node, ast.Compare) and isinstance(node.ops[0], (ast.Is, ast.IsNot)):
        opposite = ast.IsNot() if isinstance(node.ops[0], ast.Is) else ast.Is()
        return ast.Compare(node.left, [opposite], node.comparators)
    return ast.UnaryOp(ast.Not(), node) if negated else node


def without_item(node: ast.expr, value_of: Callable[[ast.expr], object], *, widen: bool = True) -> ast.expr:
    """With tensors in place of the Python numbers that it takes from them.

    Python computes in float64, where a float32 0.8 is above 0.8, so by default the tensors do too.
    """
    visitor = _WithoutItem(value_of, widen, divides=syntax.holds([node], ast.Div))
    result: ast.expr = visitor.visit(copy.deepcopy(node))
    return result


def _method(owner: ast.expr, name: str) -> ast.expr:
    return ast.Call(ast.Attribute(owner, name, ast.Load()), [], [])


class _WithoutItem(ast.NodeTransformer):
    def __init__(self, value_of: Callable[[ast.expr], object], widen: bool, *, divides: bool) -> None:
        self._value_of, self._widen, self._divides = value_of, widen, divides

    def _is_tensor(self, node: ast.expr) -> bool:
        return isinstance(self._value_of(node), torch.Tensor)

    def _as_float(self, node: ast.expr) -> ast.expr:
        return _method(node, "double") if self._widen else node

    def visit_Call(self, call: ast.Call) -> ast.AST:
        self.generic_visit(call)
        match call:
            case ast.Call(func=ast.Attribute(value=owner, attr="item"), args=[]):
                if isinstance(value := self._value_of(owner), torch.Tensor):
                    is_float = value.is_floating_point() or (self._divides and not value.is_complex())
                    return self._as_float(owner) if is_float else owner
            case ast.Call(func=ast.Name(id="float"), args=[one]) if self._is_tensor(one):
                return self._as_float(one)
            case ast.Call(func=ast.Name(id="int" | "bool" as kind), args=[one]) if self._is_tensor(one):
                return _method(one, "long" if kind == "int" else "bool")
            case ast.Call(func=ast.Attribute(attr=name), args=[one]) if (
                name in _ON_NUMBERS and self._is_tensor(one)
            ):
                return ast.Call(syntax.expression(f"torch.{name}"), [one], [])
            case ast.Call(func=ast.Attribute(value=owner, attr="allclose")):
                close = ast.Call(ast.Attribute(owner, "isclose", ast.Load()), call.args, call.keywords)
                return ast.Call(ast.Attribute(close, "all", ast.Load()), [], [])
        return call
