"""A cell or a file as a LibCST tree, so that an edit leaves all other comments and layout as they are."""

from __future__ import annotations

import functools
import re
from collections.abc import Iterator, Mapping, Sequence
from typing import TypeVar

import libcst as cst
from libcst.metadata import MetadataWrapper, ParentNodeProvider, PositionProvider

Node = TypeVar("Node", bound=cst.CSTNode)
Replacement = cst.CSTNode | Sequence[cst.BaseStatement]

_NAMES_TORCH = re.compile(
    r"^\s*import (.*, *)?torch\b(?![\w.]* as)|^(?!\s*(import|from|#)).*(?<![\w.])torch\.", re.MULTILINE
)


class SourceFile:
    def __init__(self, path: str, text: str) -> None:
        self.path, self.text = path, text
        self.module = cst.parse_module(text)
        wrapper = MetadataWrapper(self.module, unsafe_skip_copy=True)
        self._positions, self._parents = (
            wrapper.resolve(PositionProvider),
            wrapper.resolve(ParentNodeProvider),
        )

    @classmethod
    @functools.lru_cache(maxsize=8)
    def parsed(cls, path: str, text: str) -> SourceFile | None:
        try:
            return cls(path, text)
        except cst.ParserSyntaxError:
            return None

    def nodes(self, kind: type[Node], within: cst.CSTNode | None = None) -> list[Node]:
        """In the order in which they end, so inner ones come first."""
        found = [node for node in self._positions if isinstance(node, kind)]
        found = [node for node in found if within is None or within is node or within in self.ancestors(node)]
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
        if _NAMES_TORCH.search(self.text) or not _NAMES_TORCH.search(edited):
            return edited
        module = cst.parse_module(edited)
        leading = (
            re.match(r"""from __future__|[rR]?['"]""", module.code_for_node(one).lstrip())
            for one in module.body
        )
        position = next((index for index, match in enumerate(leading) if not match), 0)
        body = [*module.body[:position], *self.statements("import torch"), *module.body[position:]]
        return module.with_changes(body=body).code


class _Replacer(cst.CSTTransformer):
    def __init__(self, changes: Mapping[Node, Replacement]) -> None:
        self._changes: dict[cst.CSTNode, Replacement] = dict(changes.items())

    def on_leave(self, original_node: cst.CSTNode, updated_node: cst.CSTNode) -> cst.CSTNode:  # type: ignore[override]
        new = self._changes.get(original_node, updated_node)
        return new if isinstance(new, cst.CSTNode) else cst.FlattenSentinel(new)  # type: ignore[return-value]
