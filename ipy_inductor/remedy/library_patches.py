"""Edits to an installed package's functions, as lines that patch them in the running process."""

from __future__ import annotations

import ast
import difflib
import functools
import linecache
import os
import sys
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from ipy_inductor.bridge.carry import Uncarried
from ipy_inductor.bridge.replay.change import Text

# Setting `__code__` reaches every instance, subclass and wrapper, and keeps the decorators.
_HELPER = '''\
def _patch_source(function, old, new):
    """Change a function of an installed package, in this process only."""
    function = inspect.unwrap(function)
    code, source = function.__code__, inspect.getsource(function)
    if new not in source:
        if source.count(old) != 1:
            raise RuntimeError(f"This patch is for another version of {function.__qualname__}")
        around = f"def _({', '.join(code.co_freevars)}):\\n" if source[0].isspace() else ""
        text, name = around + source.replace(old, new), f"{code.co_filename} (patched {function.__qualname__})"
        linecache.cache[name] = len(text), None, text.splitlines(True), name
        code = compile(text, name, "exec")
        while code.co_name != function.__code__.co_name:
            code = [one for one in code.co_consts if inspect.iscode(one)][-1]
        function.__code__ = code
        function.__globals__.setdefault("torch", torch)'''
_ACCESSORS = {"property": ".fget", "classmethod": ".__func__"}


class Patches(NamedTuple):
    imports: tuple[str, ...] = ()
    blocks: tuple[str, ...] = ()


def of(sources: Sequence[Text]) -> Patches:
    """Raises Uncarried if a file is no module's."""
    found = [_of_file(source) for source in sources]
    if not any(one.blocks for one in found):
        return Patches()
    imports = ("import inspect", "import linecache", *(line for one in found for line in one.imports))
    return Patches(imports, (_HELPER, *(block for one in found for block in one.blocks)))


def module_of(path: str) -> str:
    """Its name. A script's libraries need not be loaded here."""
    loaded = (
        name
        for name, one in sys.modules.copy().items()
        if getattr(one, "__dict__", {}).get("__file__") == path
    )
    if name := next((name for name in loaded if name != "__main__"), None):
        return name
    for folder in sorted(filter(None, sys.path), key=len, reverse=True):
        if path.startswith(os.path.join(folder, "")) and path.endswith(".py"):
            return (
                os.path.relpath(path, folder)
                .removesuffix(".py")
                .replace(os.sep, ".")
                .removesuffix(".__init__")
            )
    raise Uncarried(f"{path} is not a module that can be imported")


@functools.lru_cache(maxsize=32)
def _of_file(source: Text) -> Patches:
    before, after = _functions("".join(linecache.getlines(source.path))), _functions(source.text)
    module, blocks = module_of(source.path), []
    for name, lines in before.items():
        for old, new in _replacements(lines, after.get(name, lines)):
            blocks.append(
                f"_patch_source(\n    {alias_of(module)}.{name},\n    {_literal(old)},\n    {_literal(new)},\n)"
            )
    return Patches((f"import {module} as {alias_of(module)}",), tuple(blocks))


def alias_of(module: str) -> str:
    """With an underscore, so that it replaces no name of the user's."""
    return f"_{module.rpartition('.')[2].lstrip('_')}"


def _functions(text: str) -> dict[str, list[str]]:
    """The lines of each function that is not inside another, by its expression in the module."""
    lines = text.splitlines(keepends=True)

    def within(body: list[ast.stmt], prefix: str) -> Iterator[tuple[str, list[str]]]:
        for node in body:
            if isinstance(node, ast.ClassDef):
                yield from within(node.body, f"{prefix}{node.name}.")
            elif isinstance(node, ast.FunctionDef):
                decorators = list(map(ast.unparse, node.decorator_list))
                accessor = "".join(_ACCESSORS.get(one, "") for one in decorators)
                if not any(one.endswith(("overload", ".setter")) for one in decorators):
                    yield f"{prefix}{node.name}{accessor}", lines[node.lineno - 1 : node.end_lineno]
            elif isinstance(node, (ast.If, ast.Try)):
                yield from within([*node.orelse, *node.body], prefix)

    return dict(within(ast.parse(text).body, ""))


def _replacements(old: list[str], new: list[str]) -> Iterator[tuple[str, str]]:
    """Each has enough lines around it to stand only once, before and after."""
    changes = [
        one for one in difflib.SequenceMatcher(None, old, new, False).get_opcodes() if one[0] != "equal"
    ]
    if not changes:
        return
    start, end, new_start, new_end = changes[0][1], changes[-1][2], changes[0][3], changes[-1][4]
    for around in range(len(old) + 1):
        before = "".join(old[max(start - around, 0) : end + around])
        after = "".join(new[max(new_start - around, 0) : new_end + around])
        if before and "".join(old).count(before) == 1 and after not in "".join(old):
            yield before, after
            return
    yield "".join(old), "".join(new)


def _literal(text: str) -> str:
    if '"""' in text or "\\" in text or not text.endswith("\n"):
        return repr(text)
    return f'"""\\\n{text}"""'
