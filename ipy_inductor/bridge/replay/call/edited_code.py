"""Give a loaded call the functions that an edited source would have defined."""

from __future__ import annotations

import ast
import dataclasses
import difflib
import linecache
import types
from collections.abc import Iterator

import torch

from ipy_inductor.bridge.carry import Uncarried
from ipy_inductor.bridge.replay.packing import LoadedCalls, PackedCalls
from ipy_inductor.diagnose.evidence import Place


@dataclasses.dataclass(frozen=True)
class Edits:
    sources: tuple[tuple[str, str], ...] = ()  # the path and the whole new text of each file
    # The rest stand for edits to statements that ran before the call, and that a replay does not run again.
    allows_breaks: bool = False
    softens_marks: bool = False
    disabled: tuple[Place, ...] = ()  # functions that have gained `torch.compiler.disable`

    def load(self, packed: PackedCalls, *, eager: bool = False) -> LoadedCalls:
        files = {path: _EditedFile(path, text) for path, text in self.sources}

        def edit(code: types.CodeType) -> types.CodeType:
            return files[code.co_filename].counterpart(code) if code.co_filename in files else code

        loaded = packed.load(eager=eager, edit=edit)
        for tensor in loaded.tensors if self.softens_marks else ():
            torch._dynamo.maybe_mark_dynamic(tensor, list(vars(tensor).pop("_dynamo_dynamic_indices", ())))
            vars(tensor).pop("_dynamo_dynamic_range", None)
        for path, _, name in self.disabled:
            _disable(loaded, path, name, files[path].decorated(name))
        return loaded

    def show_to_torch(self) -> None:
        """Its messages and stacks then quote the edited lines. No other edit can be loaded afterwards."""
        for path, text in self.sources:
            linecache.cache[path] = (len(text), None, text.splitlines(keepends=True), path)


class _EditedFile:
    def __init__(self, path: str, text: str) -> None:
        self._text = text
        self._codes = list(_nested(compile(text, path, "exec", ast.PyCF_ALLOW_TOP_LEVEL_AWAIT, True)))
        lines = difflib.SequenceMatcher(None, linecache.getlines(path), text.splitlines(True), autojunk=False)
        self._blocks = lines.get_opcodes()

    def counterpart(self, old: types.CodeType) -> types.CodeType:
        start, new_start = max(
            (block[1], block[3]) for block in self._blocks if block[1] < old.co_firstlineno
        )
        line = old.co_firstlineno + new_start - start
        found = min(
            (code for code in self._codes if code.co_name == old.co_name),
            key=lambda code: (
                abs(code.co_firstlineno - line),
                code.co_consts != old.co_consts,
                code.co_code != old.co_code,
            ),
            default=None,
        )
        if found is None or found.co_freevars != old.co_freevars:
            raise Uncarried(f"the edited {old.co_name} cannot take the place of the one that was called")
        return found

    def decorated(self, name: str) -> set[int]:
        """The first lines of the functions of this name that are kept out of Dynamo."""
        return {
            node.decorator_list[0].lineno
            for node in ast.walk(ast.parse(self._text))
            if isinstance(node, ast.FunctionDef) and node.name == name
            if "torch.compiler.disable" in map(ast.unparse, node.decorator_list)
        }


def _nested(code: types.CodeType) -> Iterator[types.CodeType]:
    for constant in code.co_consts:
        if isinstance(constant, types.CodeType):
            yield constant
            yield from _nested(constant)


def _disable(loaded: LoadedCalls, path: str, name: str, lines: set[int]) -> None:
    found = [
        (owner, attribute, value)
        for owner in loaded.owners
        for attribute, value in vars(owner).items()
        if isinstance(value, types.FunctionType)
        and (value.__code__.co_filename, value.__code__.co_name) == (path, name)
        and value.__code__.co_firstlineno in lines
    ]
    if not found:
        raise Uncarried(f"{name} is not reached through a class or a module")
    for owner, attribute, function in found:
        setattr(owner, attribute, torch.compiler.disable(function))
