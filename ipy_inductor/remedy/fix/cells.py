"""A plan as cells to run in the kernel as it is. They change functions in place, and build no object again."""

from __future__ import annotations

import linecache
import re
import types
from collections.abc import Iterator

import libcst as cst
from IPython.core.inputtransformer2 import TransformerManager

from ipy_inductor.bridge.carry import Uncarried
from ipy_inductor.bridge.replay.change import Change, Text
from ipy_inductor.remedy.cures.live import Live
from ipy_inductor.remedy.cures.source_file import Function, SourceFile
from ipy_inductor.remedy.plans import RESET, Plan

from . import edits

_OUR_MAGIC = re.compile(r"\A\s*(?=%%inductor_compile)")


def of(plan: Plan, live: Live) -> list[str]:
    """As the user would type them. Raises Uncarried if no name in the kernel leads to an edited function."""
    cell = live.cell
    elsewhere = [source for source in plan.users_sources if source.path != cell.path]
    swaps = [block for source in elsewhere for block in _swaps(source, live)]
    blocks = tuple(filter(None, ["\n".join(cell.undoing_wrappers()), *swaps, "\n".join(plan.live)]))
    imports = tuple(
        f"import {name}" for name in ("importlib", "inspect") if any(f"{name}." in one for one in blocks)
    )
    # Dynamo may have given up on the function for good, and has counted its compiles.
    first = plan.program(imports, blocks) or f"import torch\n\n{RESET}"
    return [first.rstrip(), edits.as_typed(Text(cell.path, dict(plan.sources).get(cell.path, cell.text)))]


def as_change(cells: list[str], live: Live) -> Change:
    """That runs exactly these."""
    paths = [*(f"<ipython-input-workaround-{number}>" for number in range(len(cells) - 1)), live.cell.path]
    texts = (TransformerManager().transform_cell(_OUR_MAGIC.sub("# ", cell)) for cell in cells)
    return Change(cells=tuple(map(Text, paths, texts)))


def _swaps(source: Text, live: Live) -> Iterator[str]:
    old, new = (
        SourceFile.parsed(source.path, text)
        for text in ("".join(linecache.getlines(source.path)), source.text)
    )
    assert old and new
    edited, reached = new.functions(), set[Function]()
    changed = [
        (function, edited[key])
        for key, function in old.functions().items()
        if key in edited and old.code(function.body) != new.code(edited[key].body)
    ]
    for function, after in changed:
        for expression, found in live.functions(source.path, old.name_of(function), old.first_line(function)):
            reached.add(function)
            yield _swap(new, after, expression, found)
    for function, _ in changed:
        nested = (one for one in reached if function in old.ancestors(one) or one in old.ancestors(function))
        if function not in reached and not any(nested):
            raise Uncarried(f"no name in the kernel leads to `{old.name_of(function)}`")


def _swap(file: SourceFile, function: Function, expression: str, found: types.FunctionType) -> str:
    """Setting `__code__` reaches every instance, subclass and compiled wrapper, and keeps decorators and defaults."""
    name = f"_edited_{found.__code__.co_name.strip('<>_')}"
    owner = file.enclosing(function, cst.ClassDef)
    bare = cst.ensure_type(function.visit(_Private(owner.name.value if owner else "")), type(function))
    body = bare.body
    if isinstance(body, cst.BaseExpression):
        body = cst.IndentedBlock([cst.SimpleStatementLine([cst.Return(body)])])
    parameters = cst.ensure_type(bare.params.visit(_NamesOnly()), cst.Parameters)
    definition = cst.FunctionDef(cst.Name(name), parameters, body)
    made = name
    if free := found.__code__.co_freevars:  # among them `__class__`, for `super()`
        outer, made = f"{name}_within", f"{name}_within({', '.join(['None'] * len(free))})"
        (around,) = file.statements(f"def {outer}({', '.join(free)}):\n    return {name}")
        around = cst.ensure_type(around, cst.FunctionDef)
        block = cst.ensure_type(around.body, cst.IndentedBlock)
        definition = around.with_changes(body=block.with_changes(body=[definition, *block.body]))
    target = f"inspect.unwrap({expression})"
    lines = [cst.Module([definition]).code, f"{target}.__code__ = {made}.__code__"]
    if "torch" not in found.__globals__:
        lines.append(f'{target}.__globals__["torch"] = torch')
    return "\n".join(lines)


class _NamesOnly(cst.CSTTransformer):
    """Annotations and defaults may name what only the function's own module has."""

    def leave_Param(self, original_node: cst.Param, updated_node: cst.Param) -> cst.Param:
        return updated_node.with_changes(annotation=None, default=None, equal=cst.MaybeSentinel.DEFAULT)


class _Private(cst.CSTTransformer):
    """Outside its class, Python would not turn `__x` into `_Class__x`."""

    def __init__(self, owner: str) -> None:
        self._owner = owner.lstrip("_")

    def leave_Name(self, original_node: cst.Name, updated_node: cst.Name) -> cst.Name:
        name = updated_node.value
        is_private = self._owner and name.startswith("__") and not name.endswith("__")
        return updated_node.with_changes(value=f"_{self._owner}{name}") if is_private else updated_node
