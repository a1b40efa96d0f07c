"""Find the strings that Python code gives to, or compares with, a name that says that it holds a secret."""

from __future__ import annotations

import ast
import itertools
import re
import warnings
from collections.abc import Iterator
from typing import NamedTuple

from .secret_names import is_credential, is_secret_name, is_surely_secret, looks_random

_MAX_MAGICS = 100
_SIGNS_IN = re.compile(r"log_?in|sign_?in|authenticat|authoriz|BasicAuth", re.IGNORECASE)
_CREDENTIALS = {"auth", "pw"}
_LOOKUPS = {"get", "getenv", "setdefault", "putenv", "pop"}  # of a name and a value
# One node may be several strings, with comments between them.
_LITERAL = re.compile(r"""\#[^\n]*|(?P<quote>'{3}|"{3}|'|")(?P<body>(?:\\.|[^\\])*?)(?P=quote)""", re.DOTALL)
_LINE = re.compile(r"[^\s](?:[^\n]*[^\s])?")

_String = ast.Constant | ast.JoinedStr


class Found(NamedTuple):
    spans: list[tuple[int, int]]  # what to mask; none has a line break
    values: set[str]


def find(code: str, *, is_users: bool) -> Found | None:
    """None if it is not Python. What is not known to be the user's may be torch's, whose "key" is a cache's."""
    if (tree := _parse(code)) is None:
        return None
    found, lines = Found([], set()), code.split("\n")
    starts = [0, *itertools.accumulate(len(line) + 1 for line in lines)]

    def offset(line: int, column: int) -> int:
        # The parser counts a line's bytes.
        return starts[line - 1] + len(lines[line - 1].encode()[:column].decode(errors="ignore"))

    for string in {string for node in ast.walk(tree) for string in _secrets_of(node, is_users)}:
        start = offset(string.lineno, string.col_offset)
        end = offset(string.end_lineno or string.lineno, string.end_col_offset or 0)
        found.values.add(_text(string))
        found.values.update(filter(looks_random, _text(string).split()))  # as after "Bearer"
        for literal in _LITERAL.finditer(code, start, end):
            if literal["body"]:
                found.spans.extend(line.span() for line in _LINE.finditer(code, *literal.span("body")))
    return found


def _parse(code: str) -> ast.Module | None:
    """A line of IPython's own syntax counts as `pass`."""
    lines = code.replace("\r", " ").split("\n")
    for _ in range(_MAX_MAGICS):
        try:
            with warnings.catch_warnings():
                warnings.simplefilter("ignore")
                return ast.parse("\n".join(lines))
        except SyntaxError as error:
            at = min(error.lineno or 1, len(lines)) - 1
            stand_in = lines[at].removesuffix(lines[at].lstrip()) + "pass"
            if len(lines) == 1 or lines[at] == stand_in:
                return None
            lines[at] = stand_in
        except (ValueError, RecursionError, MemoryError):
            return None
    return None


def _secrets_of(node: ast.AST, is_users: bool) -> Iterator[_String]:
    if isinstance(node, ast.Assign):
        for target in node.targets:
            yield from _assigned(target, node.value)
    elif isinstance(node, (ast.AnnAssign, ast.AugAssign, ast.NamedExpr)) and node.value:
        yield from _assigned(node.target, node.value)
    elif isinstance(node, ast.Compare):
        for one, other in itertools.permutations([node.left, *node.comparators[:1]]):
            yield from _assigned(one, other)
    elif isinstance(node, ast.Dict):
        for key, value in zip(node.keys, node.values, strict=True):
            if isinstance(key, ast.Constant) and (is_users or key.value != "key"):
                yield from _held(str(key.value), value)
    elif isinstance(node, ast.arguments):
        last_first = reversed([*node.posonlyargs, *node.args])
        defaults = zip(last_first, reversed(node.defaults), strict=False)
        for argument, default in (*defaults, *zip(node.kwonlyargs, node.kw_defaults, strict=True)):
            yield from _held(argument.arg, default)
    elif isinstance(node, ast.Call):
        yield from _passed(node)


def _assigned(target: ast.expr, value: ast.expr) -> Iterator[_String]:
    if isinstance(target, (ast.Tuple, ast.List)) and isinstance(value, (ast.Tuple, ast.List)):
        for one, its_value in zip(target.elts, value.elts, strict=False):
            yield from _assigned(one, its_value)
    elif isinstance(target, ast.Subscript):
        is_variable = _name(target.value) == "environ"
        yield from _held(_name(target), value, is_sure=is_variable)
    else:
        yield from _held(_name(target), value)


def _passed(call: ast.Call) -> Iterator[_String]:
    function = _name(call.func)
    signs_in = _SIGNS_IN.search(function) is not None
    for keyword in call.keywords:
        yield from _held(keyword.arg or "", keyword.value, is_sure=signs_in)
    if signs_in or is_surely_secret(function.removesuffix("Str")):
        # The last may be a password. A lone one may also be a name to look up.
        strings = [string for argument in call.args for string in _strings(argument)]
        yield from (one for one in strings if looks_random(_text(one)))
        yield from strings[1:][-1:] if signs_in else []
    elif function == "add_argument" and call.args and isinstance(flag := call.args[-1], ast.Constant):
        for keyword in call.keywords:
            yield from _held(_text(flag), keyword.value if keyword.arg == "default" else None)
    elif function in _LOOKUPS and len(call.args) == 2 and isinstance(name := call.args[0], ast.Constant):
        yield from _held(str(name.value), call.args[1], is_sure=str(name.value).isupper())


def _held(name: str, value: ast.expr | None, *, is_sure: bool = False) -> Iterator[_String]:
    """With `is_sure`, the place says that even a `key` or a `token` is a secret."""
    if value is None or not (is_secret_name(name) or is_surely_secret(name) or name in _CREDENTIALS):
        return
    if is_sure or is_surely_secret(name):
        yield from _strings(value)
    elif name in _CREDENTIALS and isinstance(value, ast.Tuple):
        yield from (string for password in value.elts[-1:] for string in _strings(password))
    elif name.isupper() or name.endswith("token"):
        yield from (string for string in _strings(value) if is_credential(_text(string)))
    if "cache" not in name.lower():
        everywhere = (one for one in ast.walk(value) if isinstance(one, ast.Constant))
        yield from (one for one in everywhere if looks_random(_text(one)))


def _strings(value: ast.expr) -> Iterator[_String]:
    """Those that the value is made of: not the name in `environ["API_KEY"]`, or a prompt."""
    parts: list[ast.expr] = []
    if isinstance(value, (ast.Constant, ast.JoinedStr)) and _text(value):
        yield value
    elif isinstance(value, (ast.Tuple, ast.List, ast.Set)):
        parts = value.elts
    elif isinstance(value, (ast.Dict, ast.BoolOp)):
        parts = value.values
    elif isinstance(value, ast.IfExp):
        parts = [value.body, value.orelse]
    elif isinstance(value, ast.BinOp):
        parts = [value.left, value.right]
    elif isinstance(value, ast.Call) and _name(value.func) in _LOOKUPS:
        parts = value.args[1:]
    elif isinstance(value, ast.Call) and _name(value.func) in ("str", "SecretStr", "dedent", "join"):
        parts = value.args
    elif isinstance(value, ast.Call) and isinstance(value.func, ast.Attribute):
        parts = [value.func.value]  # as in "...".strip()
    if isinstance(value, ast.Call):
        parts = [*parts, *(one.value for one in value.keywords if one.arg == "default")]
    for part in parts:
        yield from _strings(part)


def _text(string: _String) -> str:
    if isinstance(string, ast.JoinedStr):
        parts = [_text(one) for one in string.values if isinstance(one, ast.Constant)]
        return "".join(parts) if len(parts) == len(string.values) else ""
    if isinstance(string.value, bytes):
        return string.value.decode("latin-1")
    return string.value if isinstance(string.value, str) else ""


def _name(node: ast.expr) -> str:
    """The last one: of `self.key`, `config["key"]` and `keys[0]`."""
    if isinstance(node, ast.Subscript):
        index = node.slice
        return _text(index) if isinstance(index, ast.Constant) and _text(index) else _name(node.value)
    if isinstance(node, ast.Attribute):
        return node.attr
    return node.id if isinstance(node, ast.Name) else ""
