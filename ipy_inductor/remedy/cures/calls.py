"""Cures that replace a call in the user's source by one that means the same and can be traced."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import NamedTuple

import libcst as cst
from libcst.helpers import get_full_name_for_node

from ipy_inductor.bridge.replay.call.edited_code import Edits
from ipy_inductor.remedy.workarounds import Cure

from .fault import Fault
from .source_file import SourceFile


class Replacement(NamedTuple):
    title: str
    pattern: str  # searched in torch's text of the fault
    name: str  # the last part of the called name
    rewrite: Callable[[SourceFile, cst.Call], str | None]  # None leaves that call alone


def _detached(file: SourceFile, call: cst.Call) -> str | None:
    if not call.args or any(argument.star for argument in call.args) or call.args[0].keyword:
        return None
    names = (argument.keyword.value if argument.keyword else "requires_grad" for argument in call.args[1:])
    options = {name: file.code(argument.value) for name, argument in zip(names, call.args[1:], strict=True)}
    wants = options.get("requires_grad", "False")  # `volatile` has had no effect since torch 0.4
    asks = {"False": "", "True": ".requires_grad_()"}.get(wants, f".requires_grad_({wants})")
    return f"{file.operand(call.args[0].value)}.detach(){asks}"


REPLACEMENTS = (
    Replacement("Write `Variable(t)` as `t.detach()`", r"LegacyVariable|\bVariable\b", "Variable", _detached),
)


def replace_calls(fault: Fault) -> Iterator[Cure]:
    """All such calls in the functions of that file, since the next would stop Dynamo as well."""
    if (where := fault.own_line()) is None:
        return
    file, line = where
    for replacement in REPLACEMENTS:
        if fault.says(replacement.pattern) and any(
            line in file.lines(one) for one in _named(file, replacement.name)
        ):
            text = _rewritten(file, replacement)
            if text != file.text:
                yield fault.edit(replacement.title, "", file, text)


def _rewritten(file: SourceFile, replacement: Replacement) -> str:
    changes = {
        call: cst.parse_expression(f"({code})").with_changes(lpar=call.lpar, rpar=call.rpar)
        for call in _named(file, replacement.name)
        if (file.enclosing(call, cst.FunctionDef) or file.enclosing(call, cst.Lambda))
        and (code := replacement.rewrite(file, call))
    }
    # Again, for those that stood inside another.
    return _rewritten(SourceFile(file.path, file.replaced(changes)), replacement) if changes else file.text


def _named(file: SourceFile, name: str) -> list[cst.Call]:
    return [
        one for one in file.nodes(cst.Call) if (get_full_name_for_node(one.func) or "").split(".")[-1] == name
    ]


def soften_marks(fault: Fault) -> Iterator[Cure]:
    if not fault.says(r"Constraints violated") or fault.edits.softens_marks:
        return
    for file in fault.files_mentioning("mark_dynamic"):
        if changes := {call: _as_hint(call) for call in _named(file, "mark_dynamic")}:
            edits = Edits(((file.path, file.naming_torch(file.replaced(changes))),), softens_marks=True)
            cost = "The dimension is fixed where the code needs that, and another size of it compiles again."
            yield Cure("Write `mark_dynamic` as `maybe_mark_dynamic`", cost, edits=edits)
            return


def _as_hint(call: cst.Call) -> cst.Call:
    """It takes no range."""
    kept = [one for one in call.args if one.keyword is None or one.keyword.value in ("t", "index")]
    kept[-1] = kept[-1].with_changes(comma=call.args[-1].comma)
    if isinstance(call.func, cst.Attribute):
        return call.with_changes(func=call.func.with_changes(attr=cst.Name("maybe_mark_dynamic")), args=kept)
    return call.with_changes(func=cst.parse_expression("torch._dynamo.maybe_mark_dynamic"), args=kept)
