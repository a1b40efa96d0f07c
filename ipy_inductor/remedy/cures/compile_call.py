"""The call of `torch.compile` that made the wrapper which failed, and no other."""

from __future__ import annotations

import dataclasses
from collections.abc import Iterator, Mapping

import libcst as cst
import torch

from ipy_inductor.bridge.replay.change import Text
from ipy_inductor.bridge.replay.outcome import Called

from .situation import Situation
from .source_file import SourceFile

_UNWRAPPED = {"module": "{0}._orig_mod", "function": "{0}.__wrapped__", "method": "{0}"}


@dataclasses.dataclass
class CompileCall:
    called: Called
    file: SourceFile | None  # with `node`, None if the source is not known
    node: cst.Call | None
    is_replayed: bool  # it runs again in a replay; else the wrapper that exists must be replaced

    @property
    def target(self) -> str | None:
        """An expression for what was compiled, in a kernel that has the wrapper."""
        return self.called.expression and _UNWRAPPED[self.called.made_by].format(self.called.expression)

    def with_keywords(self, keywords: Mapping[str, str | None]) -> tuple[tuple[Text, ...], tuple[str, ...]]:
        """A cure's `sources` and `live`. A keyword whose code is None is taken out."""
        sources: tuple[Text, ...] = ()
        if self.file and self.node:
            sources = (
                Text(self.file.path, self.file.replaced({self.node: _with_keywords(self.node, keywords)})),
            )
        if self.is_replayed or not self.called.expression:
            return sources, ()
        given = [
            f"{key}={code}" for key, code in {**self.called.keywords, **keywords}.items() if code is not None
        ]
        if self.called.made_by == "method":
            return sources, (f"{self.target}.compile({', '.join(given)})",)
        return sources, (
            f"{self.called.expression} = torch.compile({', '.join([str(self.target), *given])})",
        )


def find(situation: Situation) -> CompileCall | None:
    if not situation.wholes:
        return None
    called = situation.outcome.called or situation.wholes.trace(situation.plan.draft).called
    if called is None:
        return None
    if called.made_at:
        found = _at(situation, *called.made_at[:2])
    elif called.expression and situation.replays_cell:
        found = _binding(situation, called.expression)
    else:
        found = _from_site(situation, called)
    file, node = next(found, (None, None))
    is_replayed = called.made_at is not None or not situation.replays_cell
    return (
        CompileCall(called, file, node, is_replayed)
        if node or (called.expression and not is_replayed)
        else None
    )


Found = Iterator[tuple[SourceFile, cst.Call]]


def _at(situation: Situation, path: str, line: int) -> Found:
    """Nothing if the line has several."""
    if file := situation.file(path):
        calls = [call for call in _compile_calls(situation, file) if line in _lines(file, call)]
        if len(calls) == 1:
            yield file, calls[0]


def _from_site(situation: Situation, called: Called) -> Found:
    """A kept call knows only its own line: the wrapper is made there, or is called there by a name."""
    for path, line, _ in called.site[-1:]:
        yield from _at(situation, path, line)
        file = situation.file(path)
        for call in file.nodes(cst.Call) if file else ():
            if file and line in file.lines(call) and isinstance(call.func, (cst.Name, cst.Attribute)):
                yield from _binding(situation, file.code(call.func))


def _binding(situation: Situation, expression: str) -> Found:
    """The latest statements first that give a wrapper that name."""
    name = expression.rpartition(".")[2]
    for file in situation.users_files("compile"):
        for call in _compile_calls(situation, file)[::-1]:
            parent = next(file.ancestors(call))
            if isinstance(parent, cst.Assign):
                bound = [file.code(one.target) for one in parent.targets]
            elif isinstance(parent, cst.Decorator):
                bound = [cst.ensure_type(next(file.ancestors(parent)), cst.FunctionDef).name.value]
            else:
                bound = [file.code(call.func).removesuffix(".compile")]
            is_member = "." in expression and {name, f"self.{name}"} & set(bound)
            if expression in bound or is_member:
                yield file, call


def _compile_calls(situation: Situation, file: SourceFile) -> list[cst.Call]:
    """A module's own `compile` takes keywords only, which `re.compile` and its like do not."""
    return [
        call
        for call in file.nodes(cst.Call)
        if situation.means(file, call.func, torch.compile)
        or (
            isinstance(call.func, cst.Attribute)
            and call.func.attr.value == "compile"
            and all(argument.keyword for argument in call.args)
        )
    ]


def _lines(file: SourceFile, call: cst.Call) -> range:
    """Python 3.10 applies a decorator at the line of the `def`."""
    parent, lines = next(file.ancestors(call)), file.lines(call)
    if isinstance(parent, cst.Decorator):
        return range(lines.start, file.lines(next(file.ancestors(parent))).start + 1)
    return lines


def _with_keywords(call: cst.Call, keywords: Mapping[str, str | None]) -> cst.Call:
    kept = [one for one in call.args if not (one.keyword and one.keyword.value in keywords)]
    for key, code in keywords.items():
        if code is not None:
            kept += cst.ensure_type(cst.parse_expression(f"f({key}={code})"), cst.Call).args
    if not (kept and call.args):
        return call.with_changes(args=kept)
    ending = {"comma": call.args[-1].comma, "whitespace_after_arg": call.args[-1].whitespace_after_arg}
    return call.with_changes(args=[*kept[:-1], kept[-1].with_changes(**ending)])
