"""A cell or a file as a LibCST tree, so that an edit leaves all other comments and layout as they are."""

from __future__ import annotations

import ast
import collections
import functools
import inspect
import re
import sys
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, TypeVar

import libcst as cst
from libcst.helpers import get_full_name_for_node
from libcst.metadata import (
    CodeRange,
    MetadataWrapper,
    ParentNodeProvider,
    PositionProvider,
    QualifiedNameProvider,
    QualifiedNameSource,
)

from ipy_inductor import user_code

Node = TypeVar("Node", bound=cst.CSTNode)
Replacement = cst.CSTNode | Sequence[cst.BaseStatement]
Function = cst.FunctionDef | cst.Lambda


class SourceFile:
    def __init__(self, path: str, text: str) -> None:
        self.path, self.text = path, text
        self.module = cst.parse_module(text)
        self._wrapper = MetadataWrapper(self.module, unsafe_skip_copy=True)

    # Each takes most of a second for a library's file, and many cures need only its text.
    @functools.cached_property
    def _positions(self) -> Mapping[cst.CSTNode, CodeRange]:
        return self._wrapper.resolve(PositionProvider)

    @functools.cached_property
    def _parents(self) -> Mapping[cst.CSTNode, cst.CSTNode]:
        return self._wrapper.resolve(ParentNodeProvider)

    @classmethod
    @functools.lru_cache(maxsize=8)
    def parsed(cls, path: str, text: str) -> SourceFile | None:
        try:
            return cls(path, text)
        except cst.ParserSyntaxError:
            return None

    def nodes(self, kind: type[Node], within: cst.CSTNode | None = None) -> list[Node]:
        """In the order in which they end, so inner ones come first."""
        everything = self._positions if within is None else _descendants(within)
        found = [node for node in everything if isinstance(node, kind)]
        return sorted(
            found, key=lambda node: (self._positions[node].end.line, self._positions[node].end.column)
        )

    def lines(self, node: cst.CSTNode) -> range:
        return range(self._positions[node].start.line, self._positions[node].end.line + 1)

    def ancestors(self, node: cst.CSTNode) -> Iterator[cst.CSTNode]:
        while node in self._parents:
            node = self._parents[node]
            yield node

    def enclosing(self, node: cst.CSTNode, kind: type[Node]) -> Node | None:
        return next((one for one in self.ancestors(node) if isinstance(one, kind)), None)

    def function_at(self, line: int) -> Function | None:
        """The innermost. A line with a lambda on it counts as that of the `def` around it, if there is one."""
        return next((one for one in self._functions() if line in self.lines(one)), None)

    def functions(self) -> dict[tuple[str, int], Function]:
        """By their dotted names and their number among namesakes, which an edit inside a function leaves alone."""
        found: dict[tuple[str, int], Function] = {}
        numbers: collections.Counter[str] = collections.Counter()
        for function in self._functions():
            around = (
                one
                for one in (function, *self.ancestors(function))
                if isinstance(one, Function | cst.ClassDef)
            )
            name = ".".join(map(self.name_of, around))
            numbers[name] += 1
            found[name, numbers[name]] = function
        return found

    def _functions(self) -> list[Function]:
        return [*self.nodes(cst.FunctionDef), *self.nodes(cst.Lambda)]

    def name_of(self, definition: Function | cst.ClassDef) -> str:
        return "<lambda>" if isinstance(definition, cst.Lambda) else definition.name.value

    def first_line(self, function: Function) -> int:
        """As its code object has it."""
        return min(self.lines(one).start for one in (function, *getattr(function, "decorators", ())))

    def value_of(self, name: cst.BaseExpression, names: Mapping[str, Any]) -> object:
        """Of a dotted name that is imported, or is among the global `names`. None for anything else."""
        dotted = get_full_name_for_node(name) if isinstance(name, (cst.Name, cst.Attribute)) else None
        if dotted is None or self.nodes(cst.Call, name):
            return None
        qualified = self._wrapper.resolve(QualifiedNameProvider).get(name, ())
        for one in qualified() if callable(qualified) else qualified:
            if "<locals>" in one.name:
                return None
            if one.source is QualifiedNameSource.IMPORT:
                dotted, names = one.name, sys.modules
        first, *rest = dotted.split(".")
        return functools.reduce(
            lambda owner, part: inspect.getattr_static(owner, part, None), rest, names.get(first)
        )

    def code(self, node: cst.CSTNode) -> str:
        return self.module.code_for_node(node)

    def operand(self, node: cst.BaseExpression) -> str:
        """Its code, fit to stand before a dot or beside an operator."""
        is_atom = node.lpar or isinstance(
            node, (cst.Name, cst.Attribute, cst.Call, cst.Subscript, cst.BaseNumber)
        )
        return self.code(node) if is_atom else f"({self.code(node)})"

    def statements(self, code: str) -> list[cst.BaseStatement]:
        """`code` is indented by four spaces; the result takes the file's own style."""
        return list(cst.parse_module(code).body)

    def replaced(self, changes: Mapping[Node, Replacement]) -> str:
        """The file's text with these changes. A change inside a node that is replaced too is lost."""
        return self.module.visit(_Replacer(changes)).code

    def naming_torch(self, edited: str) -> str:
        """With `import torch`, if an edit is the first in the file to need it."""
        is_cell = self.path in user_code.cell_sources()  # which shares the names of the other cells
        if _imports_torch(edited) or not _reads_torch(edited) or (is_cell and _reads_torch(self.text)):
            return edited
        module = cst.parse_module(edited)
        leading = (
            re.match(r"""from __future__|[rR]?['"]""", module.code_for_node(one).lstrip())
            for one in module.body
        )
        position = next((index for index, match in enumerate(leading) if not match), 0)
        body = [*module.body[:position], *self.statements("import torch"), *module.body[position:]]
        return module.with_changes(body=body).code


def with_keywords(call: cst.Call, keywords: Mapping[str, str | None]) -> cst.Call:
    """A keyword whose code is None is taken out."""
    kept = [one for one in call.args if not (one.keyword and one.keyword.value in keywords)]
    for key, code in keywords.items():
        if code is not None:
            kept += cst.ensure_type(cst.parse_expression(f"f({key}={code})"), cst.Call).args
    if not (kept and call.args):
        return call.with_changes(args=kept)
    ending = {"comma": call.args[-1].comma, "whitespace_after_arg": call.args[-1].whitespace_after_arg}
    return call.with_changes(args=[*kept[:-1], kept[-1].with_changes(**ending)])


def _descendants(node: cst.CSTNode) -> Iterator[cst.CSTNode]:
    yield node
    for child in node.children:
        yield from _descendants(child)


def _imports_torch(text: str) -> bool:
    imports = (one for one in ast.parse(text).body if isinstance(one, ast.Import))
    return any(
        (alias.asname or alias.name.partition(".")[0]) == "torch" for one in imports for alias in one.names
    )


def _reads_torch(text: str) -> bool:
    return any(isinstance(node, ast.Name) and node.id == "torch" for node in ast.walk(ast.parse(text)))


class _Replacer(cst.CSTTransformer):
    def __init__(self, changes: Mapping[Node, Replacement]) -> None:
        self._changes: dict[cst.CSTNode, Replacement] = dict(changes.items())

    def on_leave(self, original_node: cst.CSTNode, updated_node: cst.CSTNode) -> cst.CSTNode:  # type: ignore[override]
        new = self._changes.get(original_node, updated_node)
        return new if isinstance(new, cst.CSTNode) else cst.FlattenSentinel(new)  # type: ignore[return-value]
