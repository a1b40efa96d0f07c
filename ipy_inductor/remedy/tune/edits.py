"""Choices as a plan: the edits of the user's source that they come to together."""

from __future__ import annotations

import dataclasses
import difflib
import linecache
from collections.abc import Sequence

import libcst as cst

from ipy_inductor.bridge.carry import Uncarried
from ipy_inductor.bridge.profiling.traits import Traits
from ipy_inductor.bridge.replay.change import Change, Text
from ipy_inductor.bridge.replay.regions import Region
from ipy_inductor.diagnose.evidence import Place
from ipy_inductor.remedy.cures import compile_call
from ipy_inductor.remedy.cures.situation import Situation
from ipy_inductor.remedy.cures.source_file import Replacement, SourceFile
from ipy_inductor.remedy.plans import Cure, Plan

from .choices import Choice

_VALUE = "cell_value"


def plan_of(choices: Sequence[Choice], traits: Traits, situation: Situation) -> Plan:
    """`traits` are of the source as it is. Raises Uncarried if an edit cannot be made."""
    editor = _Editor(traits, dataclasses.replace(situation, plan=Plan(tuple(one.cure for one in choices))))
    if contexts := [one.around for one in choices if one.around]:
        editor.wrap_calls(contexts)
    model = traits.model if traits.called.made_by == "function" else None
    if before := [line for one in choices if one.before for line in one.before.split("\n")]:
        editor.add(*editor.compile_call().preceded_by(model, before))
    keywords = {key: code for one in choices for key, code in one.keywords}
    if regions := [Region(model, path) for one in choices for path in one.regions]:
        editor.add(*editor.compile_call().replaced_by_regions(regions, keywords))
    elif keywords:
        editor.add(*editor.compile_call().with_keywords(keywords))
    return editor.situation.plan


def for_a_call(choices: Sequence[Choice], plan: Plan) -> Change:
    """Raises Uncarried if a choice is an edit that only the cell or the script would run."""
    if any((one.keywords or one.around or one.before) and not one.stand_in for one in choices):
        raise Uncarried("it changes a statement outside the call, and only the call can be replayed")
    imports = "import torch, torch._dynamo.config, torch._inductor.config"
    code = "\n".join([plan.code, imports, *(one.stand_in for one in choices)])
    return Change(code, regions=tuple(path for one in choices for path in one.regions))


@dataclasses.dataclass
class _Editor:
    traits: Traits
    situation: Situation

    def add(self, sources: tuple[Text, ...], live: tuple[str, ...] = ()) -> None:
        plan = self.situation.plan.plus(Cure("", sources=sources, live=live))
        self.situation = dataclasses.replace(self.situation, plan=plan)

    def compile_call(self) -> compile_call.CompileCall:
        called = self.traits.called
        made_at = called.made_at and self._moved(called.made_at)
        called = dataclasses.replace(called, made_at=made_at, site=tuple(map(self._moved, called.site)))
        if (found := compile_call.find(self.situation, called)) is None:
            raise Uncarried("the call of `torch.compile` was not found")
        return found

    def wrap_calls(self, contexts: list[str]) -> None:
        """As far out as can be, since a helper may serve other cells. A backward must stay outside autocast."""
        traits = self.traits
        is_inner = traits.has_backward or not self.situation.replays_cell
        places = {(site[-1] if is_inner else site[0])[:2] for site in traits.sites}
        if not places:
            raise Uncarried("the statement that makes the call is not known")
        for path in sorted({path for path, _ in places}):
            if (file := self.situation.file(path)) is None:
                raise Uncarried("the source around the call cannot be read")
            found = {_statement_at(file, line) for own, line in places if own == path}
            outermost = (one for one in found if not found.intersection(file.ancestors(one)))
            live = self.situation.live
            is_cell = live is not None and path == live.cell.path
            changes = {one: _inside(file, one, contexts, is_cell) for one in outermost}
            self.add((Text(path, file.naming_torch(file.replaced(changes))),))

    def _moved(self, place: Place) -> Place:
        """Where the edits so far have put that line."""
        path, line, name = place
        old = [one.strip() for one in linecache.getlines(path)]
        new = [one.strip() for one in self.situation.text_of(path).split("\n")]
        for kind, start, end, new_start, new_end in difflib.SequenceMatcher(
            None, old, new, False
        ).get_opcodes():
            if start < line <= end and kind == "equal":
                return path, line + new_start - start, name
            if start < line <= end:
                holding = (at for at in range(new_start, new_end) if old[line - 1] in new[at])
                return path, next(holding, new_start) + 1, name
        return place


def _statement_at(file: SourceFile, line: int) -> cst.BaseStatement:
    """The innermost. A definition is none: to wrap it would not wrap its calls."""
    statements = [one for one in file.nodes(cst.BaseStatement) if line in file.lines(one)]  # type: ignore[type-abstract]
    found = min(statements, key=lambda one: len(file.lines(one)), default=None)
    if (
        found is None
        or isinstance(found, (cst.FunctionDef, cst.ClassDef))
        or _is_in_lambda(file, found, line)
    ):
        raise Uncarried("the call is not in a statement of its own")
    return found


def _is_in_lambda(file: SourceFile, statement: cst.BaseStatement, line: int) -> bool:
    match statement:
        case cst.SimpleStatementLine(body=[cst.Assign(value=cst.Lambda() as function)]):
            return line in file.lines(function)
    return False


def _inside(
    file: SourceFile, statement: cst.BaseStatement, contexts: list[str], is_cell: bool
) -> Replacement:
    block, shown = file.statements(f"with {', '.join(contexts)}:\n    pass\n{_VALUE}")
    inner, after = statement.with_changes(leading_lines=()), []
    match inner:
        # A notebook shows the value of a cell's last expression, but not from inside a block.
        case cst.SimpleStatementLine(body=[cst.Expr(value=value, semicolon=semicolon)]):
            if is_cell and statement is file.module.body[-1]:
                inner = inner.with_changes(body=[cst.Assign([cst.AssignTarget(cst.Name(_VALUE))], value)])
                after = [shown.with_changes(body=[cst.Expr(cst.Name(_VALUE), semicolon=semicolon)])]
    above = getattr(statement, "leading_lines", ())
    return [block.with_changes(body=cst.IndentedBlock([inner]), leading_lines=above), *after]
