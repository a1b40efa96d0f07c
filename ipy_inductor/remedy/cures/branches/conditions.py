"""The condition of a branch, as code for a tensor."""

from __future__ import annotations

import ast
import re

import libcst as cst

from ipy_inductor.remedy.cures.source_file import SourceFile


def tensor_condition(file: SourceFile, test: cst.BaseExpression, is_python: bool) -> str:
    """A boolean, without the `item()` or `float()` that made it Python's."""
    tree = _WithoutItem().visit(ast.parse(f"({file.code(test)})", mode="eval")).body
    negated = isinstance(tree, ast.UnaryOp) and isinstance(tree.op, ast.Not)
    tree = tree.operand if negated else tree
    code = ast.unparse(tree)
    if not (isinstance(tree, ast.Compare) or re.search(r"\b(any|all|is[a-z]+)\([^()]*\)$", code)):
        code, negated = f"{code if _is_atom(tree) else f'({code})'} {'==' if negated else '!='} 0", False
    if is_python:
        code = f"torch.as_tensor({code})"
    return negation_of(code) if negated else code


def negation_of(condition: str) -> str:
    tree = ast.parse(condition, mode="eval").body
    if isinstance(tree, ast.UnaryOp) and isinstance(tree.op, ast.Invert):
        return ast.unparse(tree.operand)
    return ast.unparse(ast.UnaryOp(ast.Invert(), tree))


def _is_atom(tree: ast.AST) -> bool:
    return isinstance(tree, (ast.Name, ast.Attribute, ast.Call, ast.Subscript))


class _WithoutItem(ast.NodeTransformer):
    def visit_Call(self, call: ast.Call) -> ast.AST:
        self.generic_visit(call)
        if isinstance(call.func, ast.Attribute) and call.func.attr == "item" and not call.args:
            return call.func.value
        is_cast = (
            isinstance(call.func, ast.Name) and call.func.id in ("float", "bool") and len(call.args) == 1
        )
        return call.args[0] if is_cast and not isinstance(call.args[0], ast.Constant) else call
