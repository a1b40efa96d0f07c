"""Search the user's cells and files for the line that set something, or that made it."""

from __future__ import annotations

import ast
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from ipy_inductor import user_code

from . import syntax
from .evidence import Place

_MAX_FILES = 40


class Setting(NamedTuple):
    place: Place
    value: ast.expr


def settings_of(name: str, near: Sequence[Place]) -> Iterator[Setting]:
    """Each `name=value` in a call, `"name": value` in a dict, and `something.name = value`."""
    for file, node in _nodes(name, near):
        for given, value in _named_values(node):
            if given == name:
                yield Setting(syntax.place_at(file, value.lineno), value)


def _named_values(node: ast.AST) -> list[tuple[object, ast.expr]]:
    match node:
        case ast.keyword(name, value):
            return [(name, value)]
        case ast.Dict(keys, values):
            return [
                (key.value, value)
                for key, value in zip(keys, values, strict=True)
                if isinstance(key, ast.Constant)
            ]
        case ast.Assign(targets, value):
            return [(target.attr, value) for target in targets if isinstance(target, ast.Attribute)]
    return []


def calls_of(name: str, near: Sequence[Place]) -> Iterator[Place]:
    for file, node in _nodes(name, near):
        if isinstance(node, ast.Call) and syntax.last_name(node.func) == name:
            yield syntax.place_at(file, node.lineno)


def result_of_compile(variable: str, near: Sequence[Place]) -> tuple[Place, ast.Call] | None:
    """The latest `variable = something.compile(...)`."""
    for file, node in _nodes("compile", near):
        match node:
            case ast.Assign(targets, ast.Call(function) as call) if syntax.last_name(function) == "compile":
                if any(ast.unparse(target) == variable for target in targets):
                    return syntax.place_at(file, node.lineno), call
    return None


def _nodes(word: str, near: Sequence[Place]) -> Iterator[tuple[str, ast.AST]]:
    """Of the files that have the word: those of the stack `near`, then the newest. In each, from its end."""
    files = [*(place[0] for place in reversed(near)), *reversed(user_code.user_files())]
    for file in list(filter(user_code.is_user, dict.fromkeys(files)))[:_MAX_FILES]:
        if any(word in line for line in user_code.compiled_lines(file)):
            nodes = sorted(ast.walk(syntax.tree(file)), key=lambda node: -getattr(node, "lineno", 0))
            yield from ((file, node) for node in nodes)
