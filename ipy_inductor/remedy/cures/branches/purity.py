"""What can be told about the sides of a branch from their text alone. When in doubt, the answer is no."""

from __future__ import annotations

import ast
import re
from collections.abc import Sequence
from typing import NamedTuple

# These have no effect, never raise for a value, and have a finite gradient wherever their input is finite.
_TOTAL = {
    "abs", "neg", "sign", "relu", "gelu", "silu", "leaky_relu", "tanh", "sigmoid", "softmax", "log_softmax", "softplus",
    "sin", "cos", "clamp", "clip", "clamp_min", "clamp_max", "minimum", "maximum", "floor", "ceil", "round", "square",
    "add", "sub", "mul", "matmul", "sum", "mean", "any", "all", "flip", "roll", "where", "clone", "detach", "float",
    "zeros_like", "ones_like", "full_like", "zeros", "ones", "tensor", "new_zeros", "new_ones", "size",
    "norm", "max", "min", "amax", "amin", "cat", "stack",
}  # fmt: skip
# These have none either, and are finite at 1.
_PARTIAL = {"log", "log2", "log10", "sqrt", "rsqrt", "reciprocal", "exp"}
_VIEWS = {
    "view",
    "reshape",
    "t",
    "transpose",
    "permute",
    "squeeze",
    "unsqueeze",
    "flatten",
    "expand",
    "detach",
    "to",
}
_PLAIN = (
    ast.Expression, ast.Name, ast.Attribute, ast.Constant, ast.UnaryOp, ast.Compare, ast.IfExp, ast.keyword, ast.Tuple,
    ast.List, ast.expr_context, ast.operator, ast.unaryop, ast.cmpop,
)  # fmt: skip
_NON_FINITE = re.compile(r"nan|inf|finite")


def can_always_run(test: str, values: Sequence[str]) -> bool:
    """Whether the side that is not taken can be computed too, once it is `guarded`.

    A condition often protects a side from a bad index or from NaN. `torch.where` would raise there, or let NaN into
    the gradients.
    """
    trees = [ast.parse(f"({value})", mode="eval") for value in values]
    return not _NON_FINITE.search(test) and all(_is_total(node) for tree in trees for node in ast.walk(tree))


def _is_total(node: ast.AST) -> bool:
    if isinstance(node, ast.Call):
        return getattr(node.func, "attr", None) in _TOTAL | _PARTIAL
    if isinstance(node, ast.BinOp) and isinstance(node.op, ast.Pow):
        return isinstance(power := getattr(node.right, "value", None), int) and power > 0
    return isinstance(node, (ast.BinOp, *_PLAIN))


def guarded(value: str, condition: str, *, taken: bool) -> str:
    """With 1 in place of each divisor, and of each argument of `log` and the like, where its side is not taken."""
    guard = _Guard(condition, taken)
    tree = guard.visit(ast.parse(f"({value})", mode="eval"))
    return ast.unparse(tree) if guard.changed else value


class _Guard(ast.NodeTransformer):
    def __init__(self, condition: str, taken: bool) -> None:
        self._template = (
            f"torch.where({condition}, {{}}, 1)" if taken else f"torch.where({condition}, 1, {{}})"
        )
        self.changed = False

    def visit_BinOp(self, node: ast.BinOp) -> ast.AST:
        self.generic_visit(node)
        if isinstance(node.op, (ast.Div, ast.FloorDiv, ast.Mod)):
            node.right = self._safe(node.right)
        return node

    def visit_Call(self, node: ast.Call) -> ast.AST:
        self.generic_visit(node)
        if isinstance(node.func, ast.Attribute) and node.func.attr in _PARTIAL:
            if node.args:
                node.args[0] = self._safe(node.args[0])
            else:
                node.func.value = self._safe(node.func.value)
        return node

    def _safe(self, operand: ast.expr) -> ast.expr:
        if isinstance(operand, ast.Constant):
            return operand
        self.changed = True
        return ast.parse(self._template.replace("{}", ast.unparse(operand)), mode="eval").body


def may_alias(value: ast.AST) -> bool:
    """Whether it can be a tensor that exists already, or a view of one."""
    if isinstance(value, ast.Call):
        return getattr(value.func, "attr", None) in _VIEWS
    return isinstance(value, (ast.Name, ast.Attribute, ast.Subscript))


def assigns_alias(body: Sequence[ast.stmt], name: str) -> bool:
    values = [one.value for one in _walk(body) if isinstance(one, ast.Assign) and name in assigned_by([one])]
    return any(map(may_alias, values)) or not isinstance(body[-1], (ast.Assign, ast.AugAssign))


def runs_to_its_end(body: Sequence[ast.stmt]) -> bool:
    leaves = (
        ast.Return,
        ast.Raise,
        ast.Break,
        ast.Continue,
        ast.Yield,
        ast.YieldFrom,
        ast.Global,
        ast.Nonlocal,
    )
    return not any(isinstance(node, leaves) for node in _walk(body))


def assigned_by(body: Sequence[ast.stmt]) -> list[str]:
    names = (node for node in _walk(body) if isinstance(node, ast.Name))
    return list(dict.fromkeys(name.id for name in names if isinstance(name.ctx, ast.Store)))


class Flow(NamedTuple):
    """Of the names that the sides assign."""

    operands: list[str]  # whose earlier value some side needs
    results: list[str]  # that are read after the branch

    @classmethod
    def of(cls, bodies: Sequence[Sequence[ast.stmt]], read_later: set[str]) -> Flow:
        assigned = assigned_by([statement for body in bodies for statement in body])
        results = [name for name in assigned if name in read_later]
        needed: set[str] = set()
        for body in bodies:
            known: set[str] = set()
            for statement in body:
                read = {
                    node.id
                    for node in _walk([statement])
                    if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Load)
                }
                read |= set(assigned_by([statement])) if isinstance(statement, ast.AugAssign) else set()
                needed |= (read - known) & set(assigned_by(body))
                known |= (
                    set(assigned_by([statement]))
                    if isinstance(statement, (ast.Assign, ast.AugAssign))
                    else set()
                )
            needed |= set(results) - known
        return cls([name for name in assigned if name in needed], results)


def _walk(body: Sequence[ast.stmt]) -> list[ast.AST]:
    return [node for statement in body for node in ast.walk(statement)]
