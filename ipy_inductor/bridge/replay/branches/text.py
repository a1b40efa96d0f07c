"""Put new code in the place of old, and leave every other line of the file as it is."""

from __future__ import annotations

import ast
import contextlib
import io
import re
import tokenize

from .syntax import Block, Unsound


class Text:
    def __init__(self, text: str) -> None:
        self._text, self._lines = text, text.split("\n")

    def _before(self, node: ast.stmt | ast.expr) -> str:
        return self._lines[node.lineno - 1].encode()[: node.col_offset].decode()

    def _after(self, node: ast.stmt | ast.expr) -> str:
        return self._lines[(node.end_lineno or 0) - 1].encode()[node.end_col_offset :].decode()

    def is_elif(self, statement: ast.stmt) -> bool:
        return re.match(r"\s*elif\b", self._lines[statement.lineno - 1]) is not None

    def with_statements(self, old: Block, code: str, function: ast.FunctionDef) -> str:
        """The comments of the old statements go above the new ones."""
        margin, first, last = self._before(old[0]), old[0].lineno, old[-1].end_lineno or 0
        if margin.strip() or not re.fullmatch(r"\s*;?\s*(#.*)?", self._after(old[-1])):
            raise Unsound("it shares a line with another statement")
        step = self._before(function.body[0]).removeprefix(self._before(function))
        lines = [*self._comments(first, last), *code.split("\n")]
        if self.is_elif(old[0]):
            lines = ["else:", *(f"    {line}" for line in lines)]
        stepped = [re.sub(r"^(?: {4})*", lambda found: step * (len(found[0]) // 4), line) for line in lines]
        new = [margin + line if line.strip() else "" for line in stepped]
        return "\n".join([*self._lines[: first - 1], *new, *self._lines[last:]])

    def with_expression(self, old: ast.expr, code: str, above: tuple[ast.stmt, str] | None = None) -> str:
        """`above` is a statement that holds it, and a line to put before that."""
        new = self._before(old) + code + self._after(old)
        lines = [*self._lines[: old.lineno - 1], new, *self._lines[old.end_lineno :]]
        if above:
            lines.insert(above[0].lineno - 1, self._before(above[0]) + above[1])
        return "\n".join(lines)

    def _comments(self, first: int, last: int) -> list[str]:
        found = []
        with contextlib.suppress(tokenize.TokenError):
            for token in tokenize.generate_tokens(io.StringIO(self._text).readline):
                if token.start[0] > last:
                    break
                if token.type == tokenize.COMMENT and token.start[0] >= first:
                    found.append(token.string)
        return found
