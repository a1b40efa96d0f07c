"""Dynamo skips a whole function for some graph breaks, as for one in a loop. These keep the cause out."""

from __future__ import annotations

import dataclasses
import symtable
from collections.abc import Iterator

import libcst as cst

from ipy_inductor.bridge.recording.kept_cell import words_in
from ipy_inductor.diagnose.evidence import Place
from ipy_inductor.remedy.plans import Cure, Rank

from . import breaks, placing
from .situation import Situation
from .source_file import SourceFile

# These would mean something else in a function of the loop's own.
_BOUND_STATEMENTS = (cst.Return, cst.Yield, cst.Await, cst.Asynchronous, cst.AnnAssign)
_BOUND_CALLS = {"super", "locals", "vars", "eval", "exec"}


def keep_cause_out(situation: Situation) -> Iterator[Cure]:
    """Only where dropping `fullgraph=True` leaves nothing to compile."""
    allowing = breaks.allowing_breaks(situation) if situation.is_fatal and situation.is_tracing else None
    if not (allowing and situation.wholes):
        return
    plain = situation.wholes.trace(situation.plan.plus(allowing).draft)
    if plain.passed and not plain.graphs:
        in_loops = [place for place in situation.frames if loop_out_of_dynamo(situation, place)]
        cure_at = loop_out_of_dynamo if in_loops else breaks.statement_out_of_dynamo
        found = breaks.with_breaks(situation, cure_at, in_loops[:1] or situation.frames[-1:])
        yield from (dataclasses.replace(cure, rank=Rank.LAST) for cure in found)


def loop_out_of_dynamo(situation: Situation, place: Place) -> Cure | None:
    """The loop becomes an inner function, which shares the variables that it assigns."""
    path, line, _ = place
    file = situation.file(path)
    function = file.function_at(line) if file else None
    if not (file and isinstance(function, cst.FunctionDef)):
        return None
    loops = [*file.nodes(cst.For, function), *file.nodes(cst.While, function)]
    loop = max(
        (one for one in loops if line in file.lines(one)), key=lambda one: len(file.lines(one)), default=None
    )
    if loop is None or _is_bound(file, function, loop):
        return None
    name, bare = placing.unused("loop", words_in(file.code(function))), loop.with_changes(leading_lines=())
    rest = file.code(function.deep_replace(loop, file.statements("pass")[0]))
    shared = [one for one in _variables(file.code(bare)) if one in words_in(rest)]
    # `nonlocal` needs each to be a variable of the function around it, which an annotation is enough for.
    lines = [f"{one}: object" for one in shared if one not in _variables(rest, is_function=True)]
    code = "\n".join([*lines, f"def {name}(): pass", f"{breaks.DISABLE}({name})()"])
    statements = file.statements(code)
    body = [*file.statements(f"nonlocal {', '.join(shared)}" if shared else ""), bare]
    statements[-2] = statements[-2].with_changes(body=cst.IndentedBlock(body))
    statements[0] = statements[0].with_changes(leading_lines=loop.leading_lines)
    text = file.replaced({loop: statements})
    title = f"Keep the loop in `{function.name.value}` out of Dynamo"
    return situation.edit(title, "The loop runs in eager, and the code around it is compiled.", file, text)


def _is_bound(file: SourceFile, function: cst.FunctionDef, loop: cst.CSTNode) -> bool:
    called = {file.code(call.func) for call in file.nodes(cst.Call, loop)}
    has_statement = any(file.nodes(kind, loop) for kind in _BOUND_STATEMENTS)
    has_declaration = any(file.nodes(kind, function) for kind in (cst.Global, cst.Nonlocal))
    return has_statement or has_declaration or bool(called & _BOUND_CALLS)


def _variables(code: str, *, is_function: bool = False) -> list[str]:
    """The local ones of a function, or those that statements bind."""
    table = symtable.symtable(code, "<a loop>", "exec")
    table = table.get_children()[-1] if is_function else table
    return [
        one.get_name()
        for one in table.get_symbols()
        if one.is_assigned() or one.is_imported() or one.is_parameter()
    ]
