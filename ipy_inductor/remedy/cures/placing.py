"""Statements that go around a call of `torch.compile`, or take its place."""

from __future__ import annotations

import itertools
from typing import Any

import libcst as cst

from ipy_inductor.bridge.carry import Uncarried
from ipy_inductor.bridge.recording.kept_cell import words_in
from ipy_inductor.bridge.replay.regions import BY_FORWARD

from .source_file import Replacement, SourceFile


def compiling(owner: str, pattern: str, arguments: str, taken: set[str]) -> list[str]:
    """With a loop for each star."""
    parts = list(filter(None, pattern.split(".")))
    while parts and parts[0] != "*":
        part = parts.pop(0)
        owner = f"{owner}[{part}]" if part.isdigit() else f"{owner}.{part}"
    if not parts and owner.endswith(BY_FORWARD):
        return [f"{owner} = torch.compile({', '.join(filter(None, [owner, arguments]))})"]
    if not parts:
        return [f"{owner}.compile({arguments})"]
    name = unused("layer", taken)
    members = owner if pattern != "*" else f"{owner}.children()"
    inner = compiling(name, ".".join(parts[1:]), arguments, {*taken, name})
    return [f"for {name} in {members}:", *(f"    {line}" for line in inner)]


def unused(name: str, taken: set[str]) -> str:
    choices = itertools.chain([name], (f"{name}_{number}" for number in itertools.count(2)))
    return next(one for one in choices if one not in taken)


def rewritten(
    file: SourceFile, call: cst.Call, lines: list[str], unwraps: bool
) -> dict[cst.CSTNode, Replacement]:
    """The statement that has the call, after `lines`. Raises Uncarried if they cannot be put there."""
    parent = next(file.ancestors(call))
    if isinstance(parent, cst.Decorator) and not lines:
        return {parent: []} if unwraps else {}
    statement = file.enclosing(call, cst.SimpleStatementLine)
    is_method = isinstance(call.func, cst.Attribute) and all(one.keyword for one in call.args)
    if (
        statement is None
        or file.enclosing(call, cst.Lambda)
        or file.enclosing(call, cst.CompFor)
        or not (is_method or call.args)
    ):
        raise Uncarried("the call of `torch.compile` is not in a statement of its own")
    target = cst.ensure_type(call.func, cst.Attribute).value if is_method else call.args[0].value
    name, first = file.code(target), []
    if lines and file.nodes(cst.Call, target):  # it must be made only once
        name = unused("model", words_in(file.text))
        first = [f"{name} = {file.code(target)}"]
    new = statement.deep_replace(call if unwraps else target, cst.parse_expression(name))
    # `model = torch.compile(model)` and `model.compile()` leave nothing to do.
    is_idle = unwraps and file.code(new.with_changes(leading_lines=())).partition("#")[0].strip() in (
        name,
        f"{name} = {name}",
    )
    owner = name.removesuffix(".forward")
    added = [*first, *(line.replace("{0}", owner) for line in lines)]
    if is_idle:
        return {statement: before(file, [statement], added or ["pass"])[:-1]}
    return {statement: before(file, [new], added)}


def before(file: SourceFile, statements: list[Any], lines: list[str]) -> list[cst.BaseStatement]:
    """The comments above the first statement stay on top."""
    if not lines:
        return statements
    first, *rest = file.statements("\n".join(lines))
    above = statements[0].leading_lines
    return [
        first.with_changes(leading_lines=above),
        *rest,
        statements[0].with_changes(leading_lines=()),
        *statements[1:],
    ]
