"""Cures for the causes that `--check` finds."""

from __future__ import annotations

import ast
import dataclasses
import itertools
import re
from collections.abc import Iterator

from ipy_inductor.bridge.replay.settings import DYNAMO, FUNCTORCH
from ipy_inductor.remedy.plans import RESET, Cure, Rank

from .example import Example
from .settings import Setting
from .situation import Situation

_MAX_OUTPUTS = 8
_FREEZES = re.compile(r"""(\bfreezing['"]?\s*[:=]\s*)(?:True|1)\b""")

GUARD_HOOKS = Setting(
    DYNAMO,
    "skip_nnmodule_hook_guards",
    False,
    "Compile again when a hook is added",
    "Each call checks the hooks of each module, and each change to them compiles again",
)


def backward_without_autocast(situation: Situation) -> Iterator[Cure]:
    yield Cure(
        'Compile the backward without autocast (backward_pass_autocast = "off")',
        "It is then wrong for a `backward()` that is called under autocast.",
        (f"import {FUNCTORCH}",),
        (f'{FUNCTORCH}.backward_pass_autocast = "off"',),
    )


def without_freezing(situation: Situation) -> Iterator[Cure]:
    cure = Cure(
        "Turn freezing off",
        "Weights are no longer folded or packed ahead of time, so inference can be slower.",
        ("import torch._inductor.config",),
        ("torch._inductor.config.freezing = False",),
    )
    for path in situation.paths_that_ran:
        if _FREEZES.search(text := situation.text_of(path)) and (file := situation.file(path)):
            edit = situation.edit("", "", file, _FREEZES.sub(r"\1False", text))
            cure = dataclasses.replace(cure, sources=edit.sources)
    yield cure


def reset_before_call(situation: Situation) -> Iterator[Cure]:
    call = situation.names.get("call", "").strip()
    for file in itertools.islice(situation.users_files(call), 1 if call else 0):
        text = situation.text_of(file.path)
        lines = text.split("\n")
        statements = [node for node in ast.walk(ast.parse(text)) if isinstance(node, ast.stmt)]
        for number in [number for number, line in enumerate(lines, 1) if line.strip() == call][::-1]:
            start = max(one.lineno for one in statements if one.lineno <= number)
            indent = lines[start - 1].removesuffix(lines[start - 1].lstrip())
            edited = "\n".join([*lines[: start - 1], f"{indent}{RESET}", *lines[start - 1 :]])
            cost = "All compiled code compiles again, each time that this line runs."
            if _parses(edited):
                cure = situation.edit("Compile again before that call", cost, file, edited)
                yield dataclasses.replace(cure, rank=Rank.GENERAL)


def detach_output(situation: Situation) -> Iterator[Cure]:
    """Each of the values that a function returns together, the last first. The proof tells which was unused."""
    called = situation.outcome.called
    names = ("forward", called.name) if called else ()
    cures = []
    for file in situation.users_files("return"):
        text = situation.text_of(file.path)
        functions = [one for one in ast.walk(ast.parse(text)) if isinstance(one, ast.FunctionDef)]
        is_near = file.path in situation.paths_that_ran
        wanted = (one for one in functions if is_near or one.name in names)
        for function in sorted(wanted, key=lambda one: one.name not in names):
            for value in _returned_together(function):
                source = ast.unparse(value)
                differs = (f"No gradient flows back through the returned `{source}`.",)
                cure = situation.edit(
                    f"Detach the unused `{source}`", "", file, _detached(text, value), differs
                )
                cures.append(dataclasses.replace(cure, rank=Rank.KNOWN))
    yield from cures[:_MAX_OUTPUTS]


def _returned_together(function: ast.FunctionDef) -> Iterator[ast.expr]:
    for node in ast.walk(function):
        match node:
            case ast.Return(ast.Tuple(values) | ast.List(values) | ast.Dict(_, values)) if len(values) > 1:
                yield from (one for one in values[::-1] if not isinstance(one, (ast.Constant, ast.Starred)))


def _detached(text: str, value: ast.expr) -> str:
    lines = text.encode().splitlines(keepends=True)  # the tree counts bytes
    start = sum(map(len, lines[: value.lineno - 1])) + value.col_offset
    end = sum(map(len, lines[: (value.end_lineno or 1) - 1])) + (value.end_col_offset or 0)
    before, source, after = (
        part.decode() for part in (text.encode()[:start], text.encode()[start:end], text.encode()[end:])
    )
    is_atom = isinstance(value, (ast.Name, ast.Attribute, ast.Call, ast.Subscript))
    return f"{before}{source if is_atom else f'({source})'}.detach(){after}"


def _parses(text: str) -> bool:
    try:
        ast.parse(text)
    except SyntaxError:
        return False
    return True


EXAMPLES = (
    Example(detach_output, "def f(x):\n    return x.sum(), x / 2  # <-", "x.sum(), (x / 2).detach()"),
    Example(detach_output, "def f(x):\n    return x.sum()  # <-", None),
)
