"""The last resort: the narrowest graph break, with all around it still compiled."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Iterator

import libcst as cst

from ipy_inductor import plain, user_code
from ipy_inductor.bridge.replay.change import Text
from ipy_inductor.diagnose.evidence import Place
from ipy_inductor.remedy import library_patches
from ipy_inductor.remedy.plans import Cure, Rank

from . import compile_call
from .situation import Situation
from .source_file import SourceFile

DISABLE = "torch.compiler.disable"
_HELPERS_TRIED = 2
_MAX_QUOTED = 60


def keep_helper_out(situation: Situation) -> Iterator[Cure]:
    # The outermost frame is the compiled function itself, unless that is a container of torch's.
    is_contained = bool(situation.stack) and user_code.is_runtime(situation.stack[0][0])
    frames = [place for place in situation.stack if not user_code.is_runtime(place[0])]
    helpers = frames[0 if is_contained else 1 :][::-1][:_HELPERS_TRIED]
    return with_breaks(situation, _out_of_dynamo, helpers if situation.is_fatal else [])


def keep_statement_out(situation: Situation) -> Iterator[Cure]:
    """Where Dynamo itself stops, dropping `fullgraph=True` makes the same break.

    At the recompile limit, the statement is the one whose guard keeps failing.
    """
    frames = [place for place in situation.stack if not user_code.is_runtime(place[0])]
    is_wanted = (
        not _breaks_by_itself(situation) if situation.is_fatal else situation.rule == "recompile_limit"
    )
    return with_breaks(situation, statement_out_of_dynamo, frames[-1:] if is_wanted else [])


def _breaks_by_itself(situation: Situation) -> bool:
    evidence = situation.outcome.evidence
    return (
        situation.is_tracing
        and evidence is not None
        and evidence.chain[0].type in ("Unsupported", "UserError")
    )


def with_breaks(
    situation: Situation, cure_at: Callable[[Situation, Place], Cure | None], places: list[Place]
) -> Iterator[Cure]:
    if not (places and situation.wholes) or (allowing := allowing_breaks(situation)) is None:
        return
    after = dataclasses.replace(situation, plan=situation.plan.plus(allowing))
    for cure in filter(None, (cure_at(after, place) for place in places)):
        yield dataclasses.replace(
            cure,
            title=f"{cure.title}, and drop `fullgraph=True`" if allowing.allows_breaks else cure.title,
            sources=(*allowing.sources, *cure.sources),
            live=(*cure.live, *allowing.live),
            allows_breaks=allowing.allows_breaks,
        )


def drop_fullgraph(situation: Situation) -> Iterator[Cure]:
    """Only where Dynamo would itself go on."""
    allowing = allowing_breaks(situation) if situation.is_fatal and situation.is_tracing else None
    if allowing and allowing.allows_breaks:
        yield allowing


def allowing_breaks(situation: Situation) -> Cure | None:
    """An empty cure if they are allowed already; None if they cannot be."""
    found = compile_call.find(situation)
    called = found.called if found else situation.outcome.called
    if called is None or not called.fullgraph:
        return Cure("")
    if found is None:
        return None
    sources, live = found.with_keywords({"fullgraph": None})
    cost = "What Dynamo cannot trace runs in eager, and nothing is fused across it."
    return Cure("Drop `fullgraph=True`", cost, sources=sources, live=live, rank=Rank.LAST, allows_breaks=True)


def statement_out_of_dynamo(situation: Situation, place: Place) -> Cure | None:
    """Its value is computed by a lambda that Dynamo leaves alone."""
    path, line, _ = place
    if (file := situation.file(path)) is None or (value := _value_at(file, line)) is None:
        return None
    code = file.operand(value) if isinstance(value, (cst.Tuple, cst.Lambda)) else file.code(value)
    # Dynamo guards the values that a lambda closes over, but not those that it is passed.
    passed = "" if situation.is_fatal else ", ".join(_parameters_in(file, value, line))
    function = f"lambda {passed}".rstrip()
    text = file.replaced({value: cst.parse_expression(f"{DISABLE}({function}: {code})({passed})")})
    quoted = plain.one_line(file.code(value), _MAX_QUOTED)
    cure = situation.edit(
        f"Keep `{quoted}` out of Dynamo", "It runs in eager, and nothing is fused across it.", file, text
    )
    return dataclasses.replace(cure, rank=Rank.BOUNDARY)


def _parameters_in(file: SourceFile, value: cst.BaseExpression, line: int) -> list[str]:
    """Those of the function at that line. Its other variables may be unbound there."""
    function, used = file.function_at(line), {name.value for name in file.nodes(cst.Name, value)}
    parameters = file.nodes(cst.Param, function.params) if function else []
    return [one.name.value for one in parameters if one.name.value in used - {"self"}]


def _value_at(file: SourceFile, line: int) -> cst.BaseExpression | None:
    """None if it would mean something else inside a lambda, or is in one of ours already."""
    if (function := file.function_at(line)) is None:
        return None
    simple = [one for row in file.nodes(cst.SimpleStatementLine, function) for one in row.body]
    simple += [one for suite in file.nodes(cst.SimpleStatementSuite, function) for one in suite.body]
    holders = [*simple, *file.nodes(cst.If, function)]
    values = [getattr(one, "value", None) or getattr(one, "test", None) for one in holders]
    values.append(function.body if isinstance(function, cst.Lambda) else None)
    for value in values:
        if isinstance(value, cst.BaseExpression) and line in file.lines(value):
            is_bound = any(file.nodes(kind, value) for kind in (cst.NamedExpr, cst.Yield, cst.Await))
            return (
                None if is_bound or any(word in file.code(value) for word in ("super()", DISABLE)) else value
            )
    return None


def _out_of_dynamo(situation: Situation, place: Place) -> Cure | None:
    path, line, name = place
    file = situation.file(path)
    function = file.function_at(line) if file else None
    if not (file and isinstance(function, cst.FunctionDef)) or file.enclosing(function, cst.FunctionDef):
        return None
    owners = [one.name.value for one in file.ancestors(function) if isinstance(one, cst.ClassDef)]
    dotted = ".".join([*owners[::-1], function.name.value])
    cure = Cure(
        f"Keep `{dotted}` out of Dynamo",
        f"`{dotted}` runs in eager, and nothing is fused across it.",
        rank=Rank.BOUNDARY,
    )
    decorators = {file.code(one.decorator) for one in function.decorators}
    if decorators & {"classmethod", "property"} and not user_code.is_user(path):
        return None
    wrap = f"staticmethod({DISABLE}({{0}}))" if "staticmethod" in decorators else f"{DISABLE}({{0}})"
    if not user_code.is_user(path):
        module = library_patches.module_of(path)
        whole = f"{library_patches.alias_of(module)}.{dotted}"
        imports = (f"import {module} as {library_patches.alias_of(module)}",)
        return dataclasses.replace(cure, imports=imports, statements=(f"{whole} = {wrap.format(whole)}",))
    decorator = cst.Decorator(cst.parse_expression(DISABLE))
    text = file.replaced({function: function.with_changes(decorators=[*function.decorators, decorator])})
    live = []
    if situation.live and path != situation.live.cell.path:
        expressions = situation.live.defined_as(path, dotted)
        live = [f"{expression} = {wrap.format(expression)}" for expression in expressions]
    sources = (Text(path, file.naming_torch(text)),)
    return dataclasses.replace(cure, sources=sources, live=tuple(live), disabled=((path, line, name),))
