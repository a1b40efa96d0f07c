"""The call of `torch.compile` that made the wrapper which failed, and no other."""

from __future__ import annotations

import collections
import dataclasses
import re
from collections.abc import Iterator, Mapping, Sequence

import libcst as cst
import torch

from ipy_inductor.bridge.carry import Uncarried
from ipy_inductor.bridge.recording.kept_cell import words_in
from ipy_inductor.bridge.replay.change import Text
from ipy_inductor.bridge.replay.outcome import Called
from ipy_inductor.bridge.replay.regions import Region

from . import placing
from .situation import Situation
from .source_file import Replacement, SourceFile, with_keywords

_UNWRAPPED = {"module": "{0}._orig_mod", "function": "{0}.__wrapped__", "method": "{0}"}
_UNWRAPPING = {
    "module": '{0} = getattr({0}, "_orig_mod", {0})',
    "function": '{0} = getattr({0}, "_torchdynamo_orig_callable", {0})',
    "method": "{0}._compiled_call_impl = None",
}

Edited = tuple[tuple[Text, ...], tuple[str, ...]]  # a cure's `sources` and `live`


@dataclasses.dataclass
class CompileCall:
    situation: Situation
    called: Called
    file: SourceFile | None  # with `node`, None if the source is not known
    node: cst.Call | None
    is_replayed: bool  # it runs again in a replay; else the wrapper that exists must be replaced

    @property
    def target(self) -> str | None:
        """An expression for what was compiled, in a kernel that has the wrapper."""
        return self.called.expression and _UNWRAPPED[self.called.made_by].format(self.called.expression)

    def with_keywords(self, keywords: Mapping[str, str | None]) -> Edited:
        """A keyword whose code is None is taken out."""
        sources: tuple[Text, ...] = ()
        if self.file and self.node:
            sources = (
                Text(self.file.path, self.file.replaced({self.node: with_keywords(self.node, keywords)})),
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

    def replaced_by_regions(self, regions: Sequence[Region], keywords: Mapping[str, str | None]) -> Edited:
        """With `compile()` on each region, under the call's keywords and these, and no wrapper around them."""
        given = ", ".join(
            f"{key}={code}" for key, code in {**self.called.keywords, **keywords}.items() if code is not None
        )
        taken = words_in(self.situation.text_of(self.file.path) if self.file else "")
        taken |= self.situation.live.cell.namespace.keys() if self.situation.live else set()
        lines = [
            line
            for region in regions
            for line in placing.compiling(region.root or "{0}", region.path, given, taken)
        ]
        return self._with_statements(lines, uses_target=regions[0].root is None, unwraps=True)

    def preceded_by(self, subject: str | None, lines: list[str]) -> Edited:
        """With statements before the first call, in which `{0}` is `subject` or else the model that was compiled."""
        lines = [line.replace("{0}", subject or "{0}") for line in lines]
        return self._with_statements(lines, uses_target=subject is None, unwraps=False)

    def _outlives_cell(self) -> bool:
        live, expression = self.situation.live, self.called.expression or ""
        return live is not None and re.split(r"\W", expression)[0] in live.cell.read_by([live.cell.text])

    def _with_statements(self, lines: list[str], *, uses_target: bool, unwraps: bool) -> Edited:
        """Statements on the target go where it is compiled. Others go before the statement that makes the call."""
        changes: dict[SourceFile, dict[cst.CSTNode, Replacement]] = collections.defaultdict(dict)
        live, called = list[str](), self.called
        if self.file and self.node:
            changes[self.file] |= placing.rewritten(
                self.file, self.node, lines if uses_target else [], unwraps
            )
        if not self.is_replayed and called.expression:
            if unwraps:
                live.append(_UNWRAPPING[called.made_by].format(called.expression))
            owner = f"{called.expression}.__self__" if called.made_by == "function" else called.expression
            live += ["\n".join(lines).replace("{0}", owner)] if uses_target else []
        elif unwraps and called.made_by == "method" and self._outlives_cell():
            live.append(_UNWRAPPING["method"].format(called.expression))  # which its last run has compiled
        if not uses_target:
            file, statement = _calling_statement(self.situation, called)
            old = changes[file].get(statement, statement)
            changes[file][statement] = placing.before(
                file, [old] if isinstance(old, cst.CSTNode) else list(old), lines
            )
        return tuple(
            Text(file.path, file.naming_torch(file.replaced(one))) for file, one in changes.items() if one
        ), tuple(live)


def before_call(situation: Situation, subject: str, lines: list[str]) -> Edited:
    """As `preceded_by`, where the call of `torch.compile` need not be found, as with a bare decorator."""
    assert situation.outcome.called
    return CompileCall(situation, situation.outcome.called, None, None, True).preceded_by(subject, lines)


def _calling_statement(situation: Situation, called: Called) -> tuple[SourceFile, cst.BaseStatement]:
    """Of the cell or the script, with any loop around the call."""
    for path, line, _ in called.site[:1]:
        if file := situation.file(path):
            for statement in file.module.body:
                if line in file.lines(statement):
                    return file, statement
    raise Uncarried("the statement that makes the call is not known")


def find(situation: Situation, called: Called | None = None) -> CompileCall | None:
    """By default, of the function that was called last."""
    if not situation.wholes:
        return None
    called = called or situation.outcome.called or situation.wholes.trace(situation.plan.draft).called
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
        CompileCall(situation, called, file, node, is_replayed)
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
