"""Cures that edit a failing call of `torch.export.export`: its examples, its dimensions, and the classes it knows."""

from __future__ import annotations

import ast
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

import libcst as cst
import torch

from ipy_inductor.bridge.recording.kept_cell import words_in
from ipy_inductor.bridge.replay.exporting import dims
from ipy_inductor.bridge.replay.exporting.classes import FindUnknown, Unknown
from ipy_inductor.bridge.replay.exporting.limits import Limit, Solution, Solve
from ipy_inductor.remedy.plans import Cure, Rank

from . import placing
from .example import Example
from .export_examples import CLASSES, SIZES
from .situation import Situation
from .source_file import Replacement, SourceFile, with_keywords

_PYTREE = "torch.utils._pytree"
_PARAMETERS = ("mod", "args", "kwargs")
Path = tuple[Any, ...]


class _Site(NamedTuple):
    file: SourceFile
    call: cst.Call
    statement: cst.SimpleStatementLine

    @property
    def place(self) -> tuple[str, int]:
        """The line that runs first."""
        return self.file.path, self.file.lines(self.call).start

    @property
    def source(self) -> str:
        return self.file.code(self.call.with_changes(lpar=(), rpar=()))

    def argument(self, name: str) -> cst.BaseExpression | None:
        positional = dict(zip(_PARAMETERS, (one for one in self.call.args if not one.keyword), strict=False))
        named = {one.keyword.value: one for one in self.call.args if one.keyword}
        found = {**positional, **named}.get(name)
        return found.value if found else None


def _site(situation: Situation) -> _Site | None:
    path, line, _ = situation.outcome.exporting_at or ("", 0, "")
    file = situation.file(path) if path else None
    for call in file.nodes(cst.Call) if file else ():
        assert file
        is_there = line in file.lines(call) and situation.means(file, call.func, torch.export.export)
        if is_there and (statement := file.enclosing(call, cst.SimpleStatementLine)):
            return _Site(file, call, statement)
    return None


def within_limits(situation: Situation) -> Iterator[Cure]:
    if (site := _site(situation)) is None or any(one.star == "*" for one in site.call.args):
        return
    solution = next(iter(situation.visit(site.place, Solve(site.source))), None)
    if solution is None or (text := _edited(situation, site, solution)) is None:
        return
    limits = solution.limits
    steps = ["with examples of more than size 1"] if solution.repeats else []
    steps += [f"where {_said(limits)}"] if limits else []
    own = [one for one in limits if one.is_models_own and not one.pins]
    cost = (
        f"The program takes only inputs where {_said(own)}; past that, the model fails in eager too."
        if own
        else ""
    )
    differs = tuple(_given_up(one) for one in limits if one not in own)
    cure = situation.edit(
        f"Export {', '.join(steps) or 'with other dimensions'}", cost, site.file, text, differs
    )
    is_pinned = any(one.pins for one in limits)
    yield Cure(
        cure.title, cost, sources=cure.sources, differs=differs, rank=Rank.LAST if is_pinned else cure.rank
    )


def _said(limits: list[Limit]) -> str:
    return " and ".join(f"{one.label} is {one.holds}" for one in limits)


def _given_up(limit: Limit) -> str:
    if limit.pins:
        also = " The model fails on the next size in eager too." if limit.is_models_own else ""
        return f"You asked for {limit.label} to be dynamic, and it no longer is: it is {limit.holds}.{also}"
    return f"The program takes only inputs where {_said([limit])}. A package does not check this."


def _edited(situation: Situation, site: _Site, solution: Solution) -> str | None:
    file, changes = site.file, dict[cst.CSTNode, Replacement]()
    for position, name in enumerate(("args", "kwargs")):
        repeats = _below(solution.repeats, position)
        if repeats and (given := site.argument(name)):
            changes |= _widened(
                file, given, repeats, _below(dict.fromkeys(solution.tensors), position).keys()
            )
        elif repeats:
            return None
    if solution.dynamic_shapes and (declared := _declared_anew(situation, file, solution.ranges)):
        changes |= declared
    elif solution.dynamic_shapes and (shapes := site.argument("dynamic_shapes")):
        changes[shapes] = cst.parse_expression(solution.dynamic_shapes)
    elif solution.dynamic_shapes:
        return None
    return file.replaced(changes)


def _below(paths: Mapping[Path, Any], key: Any) -> dict[Path, Any]:
    return {path[1:]: value for path, value in paths.items() if path[0] == key}


def _widened(
    file: SourceFile, node: cst.BaseExpression, repeats: Mapping[Path, tuple[int, ...]], tensors: Any
) -> dict[cst.CSTNode, Replacement]:
    """The examples themselves stay, so that the rest of the code has the same values and random numbers."""
    if () in repeats:
        return {
            node: cst.parse_expression(f"{file.operand(node)}.repeat({', '.join(map(str, repeats[()]))})")
        }
    if (parts := _parts(file, node)) is not None and all(path[0] in parts for path in repeats):
        inner = [
            (part, _below(repeats, key), _below(dict.fromkeys(tensors), key)) for key, part in parts.items()
        ]
        return {old: new for one in inner if one[1] for old, new in _widened(file, *one).items()}
    times, code = next(iter(repeats.values())), file.code(node)
    if all(repeats.get(path) == times for path in tensors):
        repeated = f"lambda one: one.repeat({', '.join(map(str, times))})"
        return {node: cst.parse_expression(f"{_PYTREE}.tree_map_only(torch.Tensor, {repeated}, {code})")}
    # The iterator gives each tensor its turn.
    repeated = (
        f"lambda one, times=iter({[repeats.get(path) for path in tensors]}): one.tile(next(times) or ())"
    )
    return {node: cst.parse_expression(f"{_PYTREE}.tree_map_only(torch.Tensor, {repeated}, {code})")}


def _parts(file: SourceFile, node: cst.BaseExpression) -> dict[Any, cst.BaseExpression] | None:
    """Of a tuple, a list or a dict that is written out."""
    if isinstance(node, (cst.Tuple, cst.List)) and all(isinstance(one, cst.Element) for one in node.elements):
        return {position: one.value for position, one in enumerate(node.elements)}
    if isinstance(node, cst.Dict):
        pairs = (one for one in node.elements if isinstance(one, cst.DictElement))
        return {
            ast.literal_eval(file.code(one.key)): one.value
            for one in pairs
            if isinstance(one.key, cst.SimpleString)
        }
    return None


def _declared_anew(
    situation: Situation, file: SourceFile, ranges: Mapping[str, dims.Range] | None
) -> dict[cst.CSTNode, Replacement]:
    """The user's own `Dim`s with their new ranges, if this file makes each of them once."""
    changes: dict[cst.CSTNode, Replacement] = {}
    for name, limits in (ranges or {}).items():
        calls = [
            call
            for call in file.nodes(cst.Call)
            if [getattr(one.value, "evaluated_value", None) for one in call.args[:1]] == [name]
            and situation.means(file, call.func, torch.export.Dim)
        ]
        if len(calls) != 1:
            return {}
        changes[calls[0]] = with_keywords(calls[0], dims.bounds(limits))
    return changes


def register_classes(situation: Situation) -> Iterator[Cure]:
    """All at once, since export names only the first."""
    if (site := _site(situation)) is None:
        return
    unknown = next(iter(situation.visit(site.place, FindUnknown(site.source))), [])
    if not unknown:
        return
    rebuild = placing.unused("from_attributes", words_in(site.file.text))
    lines = list(dict.fromkeys(line for one in unknown for line in one.imports))
    if any(one.way == "attributes" for one in unknown):
        lines += _REBUILD.format(name=rebuild).splitlines()
    lines += [line for one in unknown for line in _registering(one, rebuild).splitlines()]
    names = " and ".join(f"`{one.full_name.rpartition('.')[2]}`" for one in unknown)
    cost = f"A process that loads the program or its package must register {names} too."
    if constants := ", ".join(f"`{name}`" for one in unknown for name in one.constants):
        cost += f" Export fixes a field that is no tensor at its example's value: {constants}."
    text = site.file.replaced({site.statement: placing.before(site.file, [site.statement], lines)})
    yield situation.edit(f"Register {names} as a pytree", cost, site.file, text)


def register_unnamed_classes(situation: Situation) -> Iterator[Cure]:
    """An unknown class can also fail in other words, as when `dynamic_shapes` describes its fields."""
    return register_classes(situation) if situation.rule is None else iter(())


_REBUILD = """\
def {name}(kind, names, values):
    made = object.__new__(kind)
    vars(made).update(zip(names, values))
    return made
"""
_BY_ATTRIBUTES = """\
{pytree}.register_pytree_node(
        {kind},
        lambda one: (list(vars(one).values()), list(vars(one))),
        lambda values, names: {rebuild}({kind}, names, values),
        serialized_type_name="{name}",
        flatten_with_keys_fn=lambda one: (
            [({pytree}.GetAttrKey(name), value) for name, value in vars(one).items()],
            list(vars(one)),
        ),
    )"""
_BY_FIELDS = 'torch.export.register_dataclass({kind}, serialized_type_name="{name}")'
_OF_CACHE = """\
from transformers.integrations.executorch import register_dynamic_cache_export_support
register_dynamic_cache_export_support()"""


def _registering(unknown: Unknown, rebuild: str) -> str:
    """The statement may run again, and torch refuses to register a class twice."""
    if unknown.way == "cache":
        return _OF_CACHE
    form = _BY_FIELDS if unknown.way == "fields" else _BY_ATTRIBUTES
    code = form.format(kind=unknown.expression, name=unknown.full_name, rebuild=rebuild, pytree=_PYTREE)
    return f"if {unknown.expression} not in {_PYTREE}.SUPPORTED_NODES:\n    {code}"


EXAMPLES = (
    *(Example(within_limits, source, gives) for source, gives in SIZES),
    *(Example(register_classes, source, gives) for source, gives in CLASSES),
)
