"""The last resort: the narrowest graph break, with all around it still compiled."""

from __future__ import annotations

import dataclasses
import functools
import sys
from collections.abc import Iterator

import libcst as cst

from ipy_inductor import user_code
from ipy_inductor.bridge.replay.call.edited_code import Edits
from ipy_inductor.diagnose.evidence import Place
from ipy_inductor.remedy.workarounds import Cure

from .fault import Fault
from .source_file import SourceFile

_DISABLE = "torch.compiler.disable"
_HELPERS_TRIED = 2


def narrowest(fault: Fault, *, dynamo_can_break: bool) -> Iterator[Cure]:
    """`dynamo_can_break` if the fault is one at which Dynamo would itself go on, without `fullgraph=True`."""
    allowed = _without_fullgraph(fault) if fault.fullgraph and not fault.edits.allows_breaks else Edits()
    if allowed is None:
        return
    drop = ", and drop `fullgraph=True`" * allowed.allows_breaks
    fault = dataclasses.replace(fault, edits=Edits((*fault.edits.sources, *allowed.sources)))
    # The outermost frame is the compiled function itself, unless that is a container of torch's.
    is_contained = bool(fault.stack) and user_code.is_runtime(fault.stack[0][0])
    for place in fault.frames[0 if is_contained else 1 :][::-1][:_HELPERS_TRIED]:
        if cure := _out_of_dynamo(fault, place, allowed):
            yield dataclasses.replace(cure, title=cure.title + drop)
    if dynamo_can_break and allowed.allows_breaks:
        cost = "What Dynamo cannot trace runs in eager, and nothing is fused across it."
        yield Cure("Drop `fullgraph=True`", cost, edits=allowed)


def _out_of_dynamo(fault: Fault, place: Place, allowed: Edits) -> Cure | None:
    path, line, name = place
    file = SourceFile.parsed(path, fault.text_of(path))
    functions = [one for one in file.nodes(cst.FunctionDef) if one.name.value == name] if file else []
    function = (
        min(functions, key=lambda one: min(abs(line - number) for number in file.lines(one)), default=None)
        if file
        else None
    )
    if file is None or function is None or file.enclosing(function, cst.FunctionDef):
        return None
    owners = [one.name.value for one in file.ancestors(function) if isinstance(one, cst.ClassDef)]
    dotted = ".".join([*owners[::-1], name])
    title, cost = (
        f"Keep `{dotted}` out of Dynamo",
        f"`{dotted}` runs in eager, and nothing is fused across it.",
    )
    if user_code.is_user(path):
        decorator = cst.Decorator(cst.parse_expression(_DISABLE))
        text = file.replaced({function: function.with_changes(decorators=[*function.decorators, decorator])})
        sources = (*allowed.sources, (path, file.naming_torch(text)))
        return Cure(title, cost, edits=dataclasses.replace(allowed, sources=sources, disabled=(place,)))
    module = (
        next((name for name, one in list(sys.modules.items()) if vars(one).get("__file__") == path), None)
        if owners
        else None
    )
    if module is None or (function.decorators and _is_descriptor(module, dotted)):
        return None
    imports = (f"from {module} import {owners[-1]}",)
    return Cure(title, cost, imports, (f"{dotted} = {_DISABLE}({dotted})",), edits=allowed)


def _is_descriptor(module: str, dotted: str) -> bool:
    *owners, name = dotted.split(".")
    found = vars(functools.reduce(getattr, owners, sys.modules[module])).get(name)
    return isinstance(found, (staticmethod, classmethod, property))


def _without_fullgraph(fault: Fault) -> Edits | None:
    for file in fault.files_mentioning("fullgraph"):
        calls = [call for call in file.nodes(cst.Call) if any(_is_fullgraph(file, one) for one in call.args)]
        if calls := _likeliest(fault, file, calls):
            changes = {call: _without_argument(file, call) for call in calls}
            return Edits(((file.path, file.replaced(changes)),), allows_breaks=True)
    return None


def _likeliest(fault: Fault, file: SourceFile, calls: list[cst.Call]) -> list[cst.Call]:
    """Of a file's calls of `torch.compile`: that on the calling line, or that which made a name on it, or all."""
    lines = [line for path, line, _ in fault.site if path == file.path]
    calling = " ".join(
        user_code.compiled_lines(path)[line - 1]
        for path, line, _ in fault.site[-1:]
        if user_code.compiled_lines(path)
    )
    words = set(calling.replace("(", " ").replace(".", " ").replace("=", " ").split())

    def makes_a_called_name(call: cst.Call) -> bool:
        if assignment := file.enclosing(call, cst.Assign):
            return any(
                name.value in words for one in assignment.targets for name in file.nodes(cst.Name, one)
            )
        function = file.enclosing(call, cst.FunctionDef)
        return function is not None and function.name.value in (
            *words,
            *(place[2] for place in fault.frames[:1]),
        )

    on_the_line = [call for call in calls if any(line in file.lines(call) for line in lines)]
    return on_the_line or list(filter(makes_a_called_name, calls)) or calls


def _is_fullgraph(file: SourceFile, argument: cst.Arg) -> bool:
    return (
        argument.keyword is not None
        and argument.keyword.value == "fullgraph"
        and file.code(argument.value) != "False"
    )


def _without_argument(file: SourceFile, call: cst.Call) -> cst.Call:
    kept = [argument for argument in call.args if not _is_fullgraph(file, argument)]
    ending = {"comma": call.args[-1].comma, "whitespace_after_arg": call.args[-1].whitespace_after_arg}
    return call.with_changes(args=[*kept[:-1], *(last.with_changes(**ending) for last in kept[-1:])])
