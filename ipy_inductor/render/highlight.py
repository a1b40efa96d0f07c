"""Syntax highlighting as data, so that each view draws it in its own way."""

from __future__ import annotations

import functools

from pygments.lexer import Lexer
from pygments.lexers import get_lexer_by_name
from pygments.token import Token

# A line is a list of (style, text). The style is a value of `_STYLES`, or "" for plain text.
Line = list[tuple[str, str]]

# Long texts are highlighted a block at a time, as they are scrolled into view.
BLOCK_LINES = 1000
_MAX_CHARACTERS = 300_000

_LEXERS = {"python": "python", "triton": "python", "cpp": "cpp", "mlir": "llvm", "ptx": "ptx"}
_STYLES = (
    (Token.Comment.Preproc, "keyword"),
    (Token.Comment.PreprocFile, "string"),
    (Token.Comment, "comment"),
    (Token.Keyword.Type, "type"),
    (Token.Keyword, "keyword"),
    (Token.Operator.Word, "keyword"),
    (Token.String, "string"),
    (Token.Number, "number"),
    (Token.Name.Function, "name"),
    (Token.Name.Class, "name"),
    (Token.Name.Decorator, "name"),
    (Token.Name.Builtin, "type"),
)


def highlight(text: str, language: str) -> list[Line]:
    """One entry for each line of `text`. The pieces of a line join to exactly that line."""
    if language not in _LEXERS or len(text) > _MAX_CHARACTERS:
        return [[("", line)] for line in text.split("\n")]
    lines: list[Line] = [[]]
    # Unlike get_tokens(), this leaves line ends and byte order marks alone.
    for _, token, value in _lexer(language).get_tokens_unprocessed(text + "\n"):
        style = _style(token)
        for index, piece in enumerate(value.split("\n")):
            if index:
                lines.append([])
            line = lines[-1]
            if line and line[-1][0] == style:
                line[-1] = (style, line[-1][1] + piece)
            elif piece:
                line.append((style, piece))
    return lines[:-1]


def load_lexers() -> None:
    """Compile the patterns that a failure's first screen needs."""
    _lexer("python")
    _lexer("cpp")


def blocks(text: str) -> list[str]:
    lines = text.split("\n")
    return ["\n".join(lines[start : start + BLOCK_LINES]) for start in range(0, len(lines), BLOCK_LINES)]


@functools.cache
def _lexer(language: str) -> Lexer:
    return get_lexer_by_name(_LEXERS[language])


@functools.cache
def _style(token: tuple[str, ...]) -> str:
    return next((style for parent, style in _STYLES if token[: len(parent)] == parent), "")
