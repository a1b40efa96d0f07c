"""General rewrites at the blamed call, which keep its meaning for any input."""

from __future__ import annotations

import dataclasses
from collections.abc import Iterator

import libcst as cst
import torch

from ipy_inductor.bridge.replay import call_facts, settings
from ipy_inductor.remedy.plans import Cure, Rank

from . import compile_call
from .example import Example
from .situation import Situation
from .source_file import SourceFile

# Inductor removes a plain `clone()`. This operator of its own makes it store the tensor, and is a clone in eager.
_STORING = "import torch._inductor.test_operators"
_LAYOUTS = (
    ("{0}.contiguous()", "contiguous inputs", "It costs a copy of an input that is not contiguous.", ()),
    (
        "torch.ops._inductor_test.realize({0})",
        "copies of its inputs",
        "It costs a copy of each input.",
        (_STORING,),
    ),
)


def plain_bool(situation: Situation) -> Iterator[Cure]:
    """A comparison with a dynamic size is a SymBool, and `bool()` leaves it one."""
    if (where := situation.line()) is None:
        return
    file, line = where
    name = situation.names.get("switch")
    for call in (call for call in file.nodes(cst.Call) if line in file.lines(call)):
        named = [one.value for one in call.args if one.keyword and one.keyword.value == name]
        for value in named or [one.value for one in call.args if isinstance(one.value, cst.Comparison)]:
            chosen = cst.parse_expression(
                f"True if {file.operand(value) if isinstance(value, cst.IfExp) else file.code(value)} else False"
            )
            cost = "Each outcome of the comparison gets its own compile."
            yield situation.edit(f"Make `{name}` a plain bool", cost, file, file.replaced({value: chosen}))


def other_layout(situation: Situation) -> Iterator[Cure]:
    """For a kernel that cannot take its inputs as they come: as views, or with unusual strides."""
    if (
        situation.is_tracing
        or not (situation.wholes and situation.part)
        or (where := situation.line()) is None
    ):
        return
    file, line = where
    failure = situation.part.failure
    blamed = {one.target for one in situation.part.blamed[:1]} | {
        (failure["operator"] or {"target": ""})["target"]
    }
    for call in file.nodes(cst.Call):
        callee = file.code(call.func).rpartition(".")[2]
        if line in file.lines(call) and any(callee in name.split(".") for name in blamed):
            yield from _with_layouts(situation, file, call, callee)


def _with_layouts(situation: Situation, file: SourceFile, call: cst.Call, callee: str) -> Iterator[Cure]:
    """A call that writes to its input, or returns a view of it, must have the input itself."""
    tensors = [one.value for one in call.args if not (one.keyword or one.star) and _may_be_tensor(one.value)]
    if not tensors or callee.endswith("_") or settings.is_view(callee):
        return
    # An operator that is not ATen's has no fallback, so nothing is likelier to help.
    rank = Rank.GENERAL if hasattr(torch.ops.aten, callee) else Rank.KNOWN
    for form, what, cost, statements in _LAYOUTS:
        text = file.replaced({one: cst.parse_expression(form.format(file.operand(one))) for one in tensors})
        cure = situation.edit(f"Give `{callee}` {what}", cost, file, text)
        yield dataclasses.replace(cure, statements=statements, rank=rank)


def _may_be_tensor(value: cst.BaseExpression) -> bool:
    is_constant = isinstance(value, cst.Name) and value.value in ("True", "False", "None")
    return (
        isinstance(value, (cst.Name, cst.Attribute, cst.Call, cst.Subscript, cst.BinaryOperation))
        and not is_constant
    )


def rate_as_tensor(situation: Situation) -> Iterator[Cure]:
    """A scheduler fills a learning rate that is a tensor in place, so no guard sees it change."""
    called = situation.outcome.called
    if not ("['lr']" in situation.text and situation.replays_cell and called):
        return
    for optimizer in situation.visit_call(called.name, call_facts.optimizers) or ():
        lines = ["for group in {0}.param_groups:", '    group["lr"] = torch.as_tensor(group["lr"])']
        sources, live = compile_call.before_call(situation, optimizer, lines)
        differs = ('`group["lr"]` is a tensor, so take `float()` of it for a log.',)
        yield Cure(
            f"Hold the learning rate of `{optimizer}` as a tensor",
            sources=sources,
            live=live,
            differs=differs,
        )


EXAMPLES = (
    Example(
        plain_bool,
        "def f(q):\n    return attend(q, is_causal=q.shape[2] > 1)  # <-",
        "is_causal=True if q.shape[2] > 1 else False",
        names={"switch": "is_causal"},
    ),
    Example(
        plain_bool, "def f(q):\n    return attend(q, scale=2)  # <-", None, names={"switch": "is_causal"}
    ),
    Example(other_layout, "def f(q):\n    return attend(q)  # <-", None),
    Example(rate_as_tensor, "pass  # <-", None, text="L['step'] == 3"),
)
