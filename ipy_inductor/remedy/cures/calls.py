"""Cures that replace a call in the source by one that means the same and can be traced."""

from __future__ import annotations

import functools
from collections.abc import Iterator
from types import FrameType

import libcst as cst
import torch

from ipy_inductor.bridge.recording.kept_cell import KeptCell
from ipy_inductor.bridge.replay.change import Text
from ipy_inductor.remedy.plans import Cure

from .example import Example
from .situation import Situation
from .source_file import SourceFile


def detach_variables(situation: Situation) -> Iterator[Cure]:
    """All in the function that failed, since the next would stop Dynamo as well."""
    if (where := situation.line()) is None:
        return
    file, line = where
    text = _without_variables(situation, file, line)
    if text != file.text:
        yield situation.edit("Write `Variable(t)` as `t.detach()`", "", file, text)


def _without_variables(situation: Situation, file: SourceFile, line: int) -> str:
    function = file.function_at(line)
    changes = {
        call: cst.parse_expression(f"({code})").with_changes(lpar=call.lpar, rpar=call.rpar)
        for call in (file.nodes(cst.Call, function) if function else ())
        if situation.means(file, call.func, torch.autograd.Variable) and (code := _detached(file, call))
    }
    if not (changes and function):
        return file.text
    # Again, for those that stood inside another.
    return _without_variables(
        situation, SourceFile(file.path, file.replaced(changes)), file.lines(function)[0]
    )


def _detached(file: SourceFile, call: cst.Call) -> str | None:
    if not call.args or any(argument.star for argument in call.args) or call.args[0].keyword:
        return None
    names = (argument.keyword.value if argument.keyword else "requires_grad" for argument in call.args[1:])
    options = {name: file.code(argument.value) for name, argument in zip(names, call.args[1:], strict=True)}
    wants = options.get("requires_grad", "False")  # `volatile` has had no effect since torch 0.4
    asks = {"False": "", "True": ".requires_grad_()"}.get(wants, f".requires_grad_({wants})")
    return f"{file.operand(call.args[0].value)}.detach(){asks}"


def modern_constructors(situation: Situation) -> Iterator[Cure]:
    """`torch.Tensor(values)` cannot be traced where the values are tensors, and `torch.tensor(values)` can."""
    if (where := situation.line()) is None:
        return
    file, line = where
    for call in file.nodes(cst.Call):
        is_plain = line in file.lines(call) and len(call.args) == 1 and not call.args[0].star
        dtypes = [
            dtype for kind, dtype in _CONSTRUCTORS if is_plain and situation.means(file, call.func, kind)
        ]
        # Given a number or a `torch.Size`, it makes an empty tensor of that size.
        if dtypes and _is_list(situation, file, call.args[0].value, line):
            code = f'torch.tensor({file.code(call.args[0].value)}, dtype={dtypes[0]}, device="cpu").detach()'
            title = f"Write `{file.code(call.func)}(values)` as `torch.tensor(values)`"
            yield situation.edit(title, "", file, file.replaced({call: cst.parse_expression(code)}))


_CONSTRUCTORS = (
    (torch.Tensor, "torch.get_default_dtype()"),
    (torch.FloatTensor, "torch.float32"),
    (torch.DoubleTensor, "torch.float64"),
    (torch.LongTensor, "torch.int64"),
    (torch.IntTensor, "torch.int32"),
)


def _is_list(situation: Situation, file: SourceFile, value: cst.BaseExpression, line: int) -> bool:
    if isinstance(value, cst.Name):
        return situation.visit((file.path, line), functools.partial(_holds_list, value.value)) == [True]
    return isinstance(value, (cst.List, cst.ListComp))


def _holds_list(name: str, frame: FrameType) -> bool:
    return type(frame.f_locals.get(name)) is list


def soften_marks(situation: Situation) -> Iterator[Cure]:
    for file in situation.users_files("mark_dynamic"):
        marks = [
            one for one in file.nodes(cst.Call) if situation.means(file, one.func, torch._dynamo.mark_dynamic)
        ]
        if situation.live and file.path not in situation.paths_that_ran:
            marks = [one for one in marks if _marks_an_input(situation.live.cell, file, one)]
        if marks:
            text = file.naming_torch(file.replaced({call: _as_hint(call) for call in marks}))
            # A tensor that another cell has marked is still marked.
            is_elsewhere = situation.live is not None and file.path != situation.live.cell.path
            tensors = [
                file.code(call.args[0].value) for call in marks if not file.enclosing(call, cst.FunctionDef)
            ]
            yield Cure(
                "Write `mark_dynamic` as `maybe_mark_dynamic`",
                "The dimension is fixed where the code needs that, and another size of it compiles again.",
                sources=(Text(file.path, text),),
                live=tuple(_SOFTEN.format(tensor) for tensor in tensors if is_elsewhere),
                softens_marks=True,
            )
            return


def _marks_an_input(cell: KeptCell, file: SourceFile, call: cst.Call) -> bool:
    name = file.code(call.args[0].value)
    return name in cell.read_by([cell.text]) and hasattr(cell.namespace[name], "_dynamo_dynamic_indices")


_SOFTEN = (
    'torch._dynamo.maybe_mark_dynamic({0}, list(vars({0}).pop("_dynamo_dynamic_indices", ())))\n'
    'vars({0}).pop("_dynamo_dynamic_range", None)'
)


def _as_hint(call: cst.Call) -> cst.Call:
    """It takes no range."""
    kept = [one for one in call.args if one.keyword is None or one.keyword.value in ("t", "index")]
    kept[-1] = kept[-1].with_changes(comma=call.args[-1].comma)
    if isinstance(call.func, cst.Attribute):
        return call.with_changes(func=call.func.with_changes(attr=cst.Name("maybe_mark_dynamic")), args=kept)
    return call.with_changes(func=cst.parse_expression("torch._dynamo.maybe_mark_dynamic"), args=kept)


_IMPORT = "from torch.autograd import Variable\n"
EXAMPLES = (
    Example(
        detach_variables, _IMPORT + "def f(x):\n    return Variable(x + 1)  # <-", "return (x + 1).detach()"
    ),
    Example(
        detach_variables,
        _IMPORT + "def f(x):\n    return Variable(Variable(x, volatile=True), requires_grad=x.is_leaf)  # <-",
        "return x.detach().detach().requires_grad_(x.is_leaf)",
    ),
    Example(
        detach_variables,
        "import torch.autograd as ag\ndef f(x):\n    return ag.Variable(x) + solver.Variable(3)  # <-",
        "x.detach() + solver.Variable(3)",
    ),
    Example(
        detach_variables,
        _IMPORT + "def f(x):\n    return Variable(x)  # <-\ndef never_ran(y):\n    return Variable(y)",
        "x.detach()",
        keeps="Variable(y)",
    ),
    Example(detach_variables, _IMPORT + "def f(x, Variable):\n    return Variable(x)  # <-", None),
    Example(
        modern_constructors,
        "import torch\ndef f(x):\n    top = [x.max()]\n    return torch.LongTensor(top)  # <-\nf(torch.ones(2).long())",
        'torch.tensor(top, dtype=torch.int64, device="cpu").detach()',
    ),
    Example(
        modern_constructors,
        "import torch\ndef f(x):\n    size = x.shape\n    return torch.Tensor(size)  # <-\nf(torch.ones(2))",
        None,
    ),
    Example(
        soften_marks,
        "import torch\ndef f(x):\n    torch._dynamo.mark_dynamic(x, 0, min=2)  # <-",
        "torch._dynamo.maybe_mark_dynamic(x, 0)",
    ),
    Example(soften_marks, "def f(x, tracker):\n    tracker.mark_dynamic(x, 0)  # <-", None),
)
