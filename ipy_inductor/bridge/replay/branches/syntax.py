"""Which variables statements read and assign. What they do to tensors is for `tracing` to say."""

from __future__ import annotations

import ast
import copy
import itertools
import re
import textwrap
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import TypeVar

Node = TypeVar("Node", bound=ast.AST)
Block = list[ast.stmt]

FUNCTIONS = (ast.FunctionDef, ast.AsyncFunctionDef, ast.Lambda)


class Unsound(Exception):
    """The branch cannot be shown to keep its meaning without its `if`. The text is for whoever debugs that."""


def parse(text: str) -> Block:
    return ast.parse(text).body


def expression(text: str) -> ast.expr:
    return ast.parse(text, mode="eval").body


def code(nodes: Iterable[ast.AST]) -> str:
    return "\n".join(ast.unparse(ast.fix_missing_locations(node)) for node in nodes)


def operand(node: ast.expr) -> str:
    """Fit to stand before a dot or beside an operator."""
    is_atom = isinstance(node, (ast.Name, ast.Attribute, ast.Call, ast.Subscript))
    return ast.unparse(node) if is_atom else f"({ast.unparse(node)})"


def indented(text: str) -> str:
    return textwrap.indent(text or "pass", "    ")


def assignment(name: str, value: ast.expr) -> ast.Assign:
    return ast.Assign([ast.Name(name, ast.Store())], value, lineno=0)


def walk(nodes: Iterable[ast.AST], *, into_functions: bool = True) -> Iterator[ast.AST]:
    """In the order of the source."""
    for node in nodes:
        yield node
        if into_functions or not isinstance(node, FUNCTIONS):
            yield from walk(ast.iter_child_nodes(node), into_functions=into_functions)


def holds(nodes: Iterable[ast.AST], *kinds: type[ast.AST]) -> bool:
    return any(isinstance(node, kinds) for node in walk(nodes, into_functions=False))


def read(nodes: Iterable[ast.AST]) -> list[str]:
    found = []
    for node in walk(nodes):
        if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Load):
            found.append(node.id)
        elif isinstance(node, ast.AugAssign) and isinstance(node.target, ast.Name):
            found.append(node.target.id)
    return list(dict.fromkeys(found))


def assigned(nodes: Iterable[ast.AST]) -> list[str]:
    """In the function itself, so not by a comprehension."""
    found = []
    for node in nodes:
        if isinstance(node, ast.Name) and not isinstance(node.ctx, ast.Load):
            found.append(node.id)
        elif isinstance(node, ast.FunctionDef):
            found.append(node.name)
        elif not isinstance(node, (*FUNCTIONS, ast.comprehension)):
            found += assigned(ast.iter_child_nodes(node))
    return list(dict.fromkeys(found))


def bound_inside(nodes: Sequence[ast.AST]) -> set[str]:
    """By comprehensions and nested functions, for themselves."""
    found: set[str] = set()
    for node in walk(nodes):
        if isinstance(node, ast.comprehension):
            found.update(assigned([node.target]))
        elif isinstance(node, ast.arg):
            found.add(node.arg)
        elif isinstance(node, ast.FunctionDef):
            found.update(assigned(node.body))
    return found


def flow(block: Sequence[ast.stmt], known: Iterable[str] = ()) -> tuple[set[str], set[str]]:
    """The variables whose earlier value it may read, and those that it is sure to assign."""
    needed: set[str] = set()
    sure = set(known)
    for statement in block:
        if isinstance(statement, ast.If):
            one, other = flow(statement.body, sure), flow(statement.orelse, sure)
            needed |= (set(read([statement.test])) - sure) | one[0] | other[0]
            sure = one[1] & other[1]
        elif isinstance(statement, ast.For):
            needed |= set(read([statement.iter, *statement.orelse])) - sure
            needed |= flow(statement.body, {*sure, *assigned([statement.target])})[0]
        elif isinstance(statement, ast.FunctionDef):
            needed |= flow(statement.body, sure)[0]
            sure.add(statement.name)
        else:
            needed |= set(read([statement])) - sure
            if isinstance(statement, (ast.Assign, ast.AugAssign)):
                sure.update(assigned([statement]))
    return needed, sure


def written(nodes: Iterable[ast.AST]) -> list[str]:
    """The variables that are plainly written in place: `x += 1`, `x[0] = 1`, `x.add_(1)`."""
    targets: list[ast.expr] = []
    for node in walk(nodes):
        match node:
            case ast.AugAssign(target=target) | ast.Subscript(value=target, ctx=ast.Store()):
                targets.append(target)
            case ast.Call(func=ast.Attribute(value=owner, attr=name)) if re.fullmatch(r"[a-z]\w*[^_]_", name):
                targets += [owner, *node.args[:1]] if ast.unparse(owner).startswith("torch") else [owner]
            case ast.Call(keywords=keywords):
                targets += [one.value for one in keywords if one.arg == "out"]
                targets += node.args[:1] if any(one.arg == "inplace" for one in keywords) else []
    names = (
        next((one.id for one in walk([target]) if isinstance(one, ast.Name)), None) for target in targets
    )
    return list(dict.fromkeys(filter(None, names)))


def renamed(node: Node, names: Mapping[str, str]) -> Node:
    node = copy.deepcopy(node)
    for one in ast.walk(node):
        if isinstance(one, ast.Name):
            one.id = names.get(one.id, one.id)
    return node


class Names:
    """Gives names that a function does not use yet."""

    def __init__(self, function: ast.AST) -> None:
        self._used = set(re.findall(r"\w+", ast.unparse(function)))

    def copy(self) -> Names:
        return copy.deepcopy(self)

    def fresh(self, wish: str) -> str:
        wish = wish.rpartition(".")[2]
        choices = itertools.chain([wish], (f"{wish}_{number}" for number in itertools.count(2)))
        name = next(one for one in choices if one not in self._used)
        self._used.add(name)
        return name
