"""Cures for Python and NumPy that Dynamo cannot trace, and that the graph can do without."""

from __future__ import annotations

import dataclasses
import gc
import warnings
from collections.abc import Iterator

import libcst as cst

from ipy_inductor.bridge.replay import call_facts, purity
from ipy_inductor.remedy.plans import Cure, Rank

from . import compile_call
from .example import Example
from .situation import Situation
from .source_file import Replacement, SourceFile, with_keywords

_NONSTRICT = "torch._dynamo.nonstrict_trace"
_HOUSEKEEPING = (warnings.filterwarnings, warnings.simplefilter, warnings.resetwarnings, gc.collect)
_AS_NUMBERS = [
    "import numpy",
    "for layer in {0}.modules():",
    "    vars(layer).update({k: v.item() for k, v in vars(layer).items() if isinstance(v, numpy.generic)})",
]


def trace_by_running(situation: Situation) -> Iterator[Cure]:
    """Python that depends on nothing but a helper's arguments need run only when they change."""
    if not (situation.is_tracing and situation.frames[1:]):
        return
    (path, line, _), (inner_path, inner_line, name) = situation.frames[-2:]
    file, inner = situation.file(path), situation.file(inner_path)
    helper = inner.function_at(inner_line) if inner else None
    if not (file and inner and isinstance(helper, cst.FunctionDef)) or helper.decorators:
        return
    calls = _calls_of(file, line, name)
    if calls and situation.visit((inner_path, _first_line(inner, helper)), purity.is_pure_call) == [True]:
        # The others in that function would stop Dynamo next.
        yield from _running(situation, file, _calls_of(file, None, name, file.function_at(line)), name)


def _running(situation: Situation, file: SourceFile, calls: list[cst.Call], name: str) -> Iterator[Cure]:
    """With `dynamic=False`: at a second size the helper would get symbols, which NumPy takes for objects."""
    if (compiling := compile_call.find(situation)) is None:
        return
    static = {"dynamic": "False"}
    sources, live = compiling.with_keywords(static)
    changes: dict[cst.CSTNode, Replacement] = {
        one.func: cst.parse_expression(f"{_NONSTRICT}({file.code(one.func)})") for one in calls
    }
    if compiling.file and compiling.node and compiling.file.path == file.path:
        sources, changes[compiling.node] = (), with_keywords(compiling.node, static)
    cost = (
        f"The Python in `{name}` runs when the graph is compiled, and only its tensor operations go into the graph. "
        "Each new size compiles again, up to torch's limit on recompiles. If you change that function, call "
        "`torch.compiler.reset()`."
    )
    cure = situation.edit(f"Trace `{name}` by running it", cost, file, file.replaced(changes))
    yield dataclasses.replace(cure, sources=(*cure.sources, *sources), live=live, rank=Rank.GENERAL)


def _calls_of(
    file: SourceFile, line: int | None, name: str, within: cst.CSTNode | None = None
) -> list[cst.Call]:
    return [
        call
        for call in file.nodes(cst.Call, within)
        if file.code(call.func).rpartition(".")[2] == name and (line is None or line in file.lines(call))
    ]


def _first_line(file: SourceFile, function: cst.FunctionDef) -> int:
    statements = function.body.body[function.get_docstring() is not None :]
    return file.lines(statements[0]).start


def numpy_scalars_as_numbers(situation: Situation) -> Iterator[Cure]:
    """Dynamo traces a NumPy scalar as a tensor, so a size or a flag that is one depends on data."""
    where = situation.line()
    mentions_numpy = where and "numpy" in (situation.text + where[0].text).lower()
    if not (mentions_numpy and situation.replays_cell) or (call := compile_call.find(situation)) is None:
        return
    if names := situation.visit_call(call.called.name, call_facts.numpy_scalars):
        sources, live = call.preceded_by(None, _AS_NUMBERS)
        differs = f"`{names[0]}` and the model's other NumPy scalars become Python numbers, in eager too."
        title = "Make the model's NumPy scalars Python numbers"
        yield Cure(title, sources=sources, live=live, differs=(differs,), rank=Rank.GENERAL)


def skip_housekeeping(situation: Situation) -> Iterator[Cure]:
    """A statement that changes the interpreter's state, and no value."""
    for path, line, _ in situation.frames[::-1]:
        file = situation.file(path)
        for row in file.nodes(cst.SimpleStatementLine) if file else ():
            match row.body:
                case [cst.Expr(value=cst.Call(func=called))] if file and line in file.lines(row):
                    if any(situation.means(file, called, one) for one in _HOUSEKEEPING):
                        yield _skipping(situation, file, row, file.code(called))
                        return


def _skipping(situation: Situation, file: SourceFile, row: cst.SimpleStatementLine, name: str) -> Cure:
    (guard,) = file.statements("if not torch.compiler.is_compiling():\n    pass")
    body = cst.IndentedBlock([row.with_changes(leading_lines=())])
    text = file.replaced({row: guard.with_changes(body=body, leading_lines=row.leading_lines)})
    cure = situation.edit(f"Skip `{name}` in compiled code", "", file, text)
    # No value changes, so this difference does not lower its rank.
    return dataclasses.replace(cure, differs=(f"Compiled code does not call `{name}`.",))


EXAMPLES = (
    Example(
        skip_housekeeping,
        "import warnings as w\ndef f(x):\n    w.simplefilter('ignore')  # <-\n    return x",
        "if not torch.compiler.is_compiling():\n        w.simplefilter('ignore')\n    return x",
    ),
    Example(skip_housekeeping, "import gc\ndef f(x):\n    freed = gc.collect()  # <-", None),
    Example(skip_housekeeping, "def f(x, bins):\n    bins.collect()  # <-", None),
    Example(trace_by_running, "def f(x):\n    return x  # <-", None),
    Example(numpy_scalars_as_numbers, "def f(x):\n    return x  # <-", None),
)
