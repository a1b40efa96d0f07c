"""What a workaround does to a subject, and how a worker takes on edited files."""

from __future__ import annotations

import ast
import contextlib
import dataclasses
import difflib
import gc
import importlib.machinery
import linecache
import types
from collections.abc import Callable, Iterator
from typing import NamedTuple

import torch

from ipy_inductor.bridge import patch_points
from ipy_inductor.bridge.patching import Patch
from ipy_inductor.diagnose.evidence import Place


class Text(NamedTuple):
    """Of a file or a cell, as Python compiles it."""

    path: str
    text: str

    def show_to_torch(self) -> None:
        """Its messages and stacks then quote these lines."""
        linecache.cache[self.path] = (len(self.text), None, self.text.splitlines(keepends=True), self.path)


@dataclasses.dataclass(frozen=True)
class Change:
    code: str = ""  # plain torch, to run first
    reads_names: bool = False  # that code does, as the user's own fix may
    sources: tuple[Text, ...] = ()  # the whole new text of each file
    live: str = ""  # for a cell: statements that stand for edits outside any function of another cell
    cells: tuple[Text, ...] = ()  # for a cell: exactly what the user will run, in place of all the above
    # For a call: these stand for edits to statements that ran before it, and that its replay does not run again.
    regions: tuple[str, ...] = ()  # patterns for the submodules that are compiled in place of the model
    allows_breaks: bool = False
    softens_marks: bool = False
    disabled: tuple[Place, ...] = ()  # functions that have gained `torch.compiler.disable`


class EditedFiles:
    """Makes a worker behave as if its files had always had their new text. It cannot be undone."""

    def __init__(self, sources: tuple[Text, ...]) -> None:
        self._files = {source.path: _EditedFile(source) for source in sources}
        for source in sources:
            source.show_to_torch()
        Patch(patch_points.LOAD_SOURCE, self._load_source).apply()

    def swap_code(self) -> None:
        """In every function that exists. Call it again once more have been unpickled."""
        if not self._files:
            return
        gc.unfreeze()  # what the supervisor imported is frozen, and so not listed
        for function in gc.get_objects():
            if type(function) is types.FunctionType and function.__code__.co_filename in self._files:
                function.__code__ = self._files[function.__code__.co_filename].counterpart(function.__code__)
                function.__globals__.setdefault("torch", torch)  # the edit imports it, above the function

    @contextlib.contextmanager
    def set_aside(self) -> Iterator[None]:
        """Imports in the block read the files as they are on disk."""
        files, self._files = self._files, {}
        try:
            yield
        finally:
            self._files = files

    def _load_source(
        self, original: Callable[..., types.CodeType], loader: importlib.machinery.SourceFileLoader, name: str
    ) -> types.CodeType:
        file = self._files.get(loader.get_filename(name))
        return file.module if file else original(loader, name)


class _EditedFile:
    def __init__(self, source: Text) -> None:
        self.module = compile(source.text, source.path, "exec", ast.PyCF_ALLOW_TOP_LEVEL_AWAIT, True)
        self._codes = list(_nested(self.module))
        old, new = linecache.getlines(source.path), source.text.splitlines(keepends=True)
        self._blocks = difflib.SequenceMatcher(None, old, new, autojunk=False).get_opcodes()

    def counterpart(self, old: types.CodeType) -> types.CodeType:
        """Or `old` itself, if nothing can take its place."""
        if any(old is code for code in self._codes):
            return old
        before = (block for block in self._blocks if block[1] < old.co_firstlineno)
        start, new_start = max(((block[1], block[3]) for block in before), default=(0, 0))
        line = old.co_firstlineno + new_start - start
        found = min(
            (code for code in self._codes if code.co_name == old.co_name),
            key=lambda code: (
                abs(code.co_firstlineno - line),
                code.co_consts != old.co_consts,
                code.co_code != old.co_code,
            ),
            default=old,
        )
        return found if found.co_freevars == old.co_freevars else old


def _nested(code: types.CodeType) -> Iterator[types.CodeType]:
    for constant in code.co_consts:
        if isinstance(constant, types.CodeType):
            yield constant
            yield from _nested(constant)
