"""Cures for a graph that fails in Inductor: an operator left to ATen, a pattern or a pass off, or a switch."""

from __future__ import annotations

import collections
import re
from collections.abc import Iterator

import torch

from ipy_inductor.bridge.replay import settings
from ipy_inductor.bridge.replay.outcome import Use
from ipy_inductor.remedy import search
from ipy_inductor.remedy.parts import FailingPart
from ipy_inductor.remedy.plans import Cure, Rank, fallback, renewing_caches

from .settings import ROUNDING, SWITCHES
from .situation import Situation

_SUSPECTS_FIRST = 8
_MAX_FALLBACKS = 4  # more than these for one failure amount to not compiling
# Seldom at fault, and costly to leave unfused.
_EVERYWHERE = (
    "add", "sub", "mul", "div", "clone", "full", "convert_element_type", "_to_copy", "mm", "addmm", "bmm",
    "view", "reshape", "expand", "permute", "t", "transpose", "slice", "select", "squeeze", "unsqueeze",
)  # fmt: skip
_NUMBERED = re.compile(r"(?P<family>.+?)_\d+")  # what follows tells its forms apart, as in "_half_inference"
_WITHOUT_PATTERN = (
    """    entries[:] = [one for one in entries if "NAME_" not in f"{vars(one).get('pattern_name')}_"]"""
)
_FREQUENT = 4  # steps of the whole graph that call the same function


# Lowering needs what these do.
_NEEDED_PASSES = ("decompose_", "stable_sort", "replace_random")


def likeliest(situation: Situation) -> Iterator[Cure]:
    """Cheapest first: a rare operator costs less than a pass, and that less than an operator that is everywhere."""
    if (part := situation.part) is None:
        return
    suspects, device = _suspects(_operators(part)), "gpu" if part.whole.uses_gpu else "cpu"
    rare = [fallback([name]) for name in suspects if not _is_common(name)]
    patterns = list(_patterns_off(part))
    if part.baseline.differs and _has_half(part):
        yield from ROUNDING(situation)
    yield from (*patterns, *rare) if part.baseline.differs else (*rare, *patterns)
    yield from _passes_off(part)
    yield from (fallback([name]) for name in suspects if _is_common(name))
    for switch in SWITCHES:
        if switch.device in (None, device):
            yield from switch(situation)


def fewest_fallbacks(situation: Situation) -> Iterator[Cure]:
    """If all the suspects together cure it, or else all the operators, the few that are needed."""
    if (part := situation.part) is None:
        return

    def cures_it(operators: list[str]) -> bool:
        part.bench.clock.doing = f"leaving {len(operators)} operators to ATen together"
        return part.attempt(situation.plan.plus(fallback(operators)).code).passed

    every = _operators(part)
    for operators in dict.fromkeys([tuple(_suspects(every)), tuple(every)]):
        if len(operators) > 1 and cures_it(list(operators)):
            if 1 < len(needed := search.shrink(operators, cures_it)) <= _MAX_FALLBACKS:
                yield fallback(needed, Rank.GENERAL)
            return


def other_fallbacks(situation: Situation) -> Iterator[Cure]:
    operators = _operators(situation.part) if situation.part else []
    others = [name for name in operators if name not in _suspects(operators)]
    return (fallback([name], Rank.GENERAL) for name in sorted(others, key=_is_common))


def _operators(part: FailingPart) -> list[str]:
    """Likeliest first."""
    failure, stacks = part.failure, [origin.stack for origin in part.blamed]
    named = f"{failure['operator']['target'] if failure['operator'] else ''} {failure['headline']}"
    counts = collections.Counter(step.target for step in part.whole.subject.steps())

    def order(use: Use) -> tuple[int, ...]:
        return (
            use.operator not in named,
            stacks.index(use.origin.stack) if use.origin.stack in stacks else len(stacks),
            use.backward != (part.baseline.phase == "backward"),
            use.operator.split(".")[1] not in named,
            counts[use.origin.target] >= _FREQUENT,
        )

    return list(dict.fromkeys(use.operator for use in sorted(part.baseline.uses, key=order)))


def _suspects(operators: list[str]) -> list[str]:
    rare = [name for name in operators if not _is_common(name)]
    return [*rare[:_SUSPECTS_FIRST], *list(filter(_is_common, operators))[: _SUSPECTS_FIRST // 2]]


def _is_common(operator: str) -> bool:
    return operator.split(".")[1] in _EVERYWHERE


def _has_half(part: FailingPart) -> bool:
    examples = (node.meta.get("example_value") for node in part.whole.subject.module.graph.nodes)
    return any(getattr(one, "dtype", None) in (torch.float16, torch.bfloat16) for one in examples)


def _patterns_off(part: FailingPart) -> Iterator[Cure]:
    """Torch registers each in several forms, and one that is off may uncover its sibling."""
    applied = [one.name for one in part.baseline.rewrites if one.kind == "pattern"]
    numbered = [_NUMBERED.match(name) for name in applied]
    names = [match[0] if match else name for name, match in zip(applied, numbered, strict=True)]
    families = [match["family"] for match in numbered if match]
    for name in dict.fromkeys([*names, *families]):
        what = "attention rewrite" if "sfdp" in name else "pattern"
        statements = (
            settings.joint_patterns_init("cuda" if part.whole.uses_gpu else "cpu"),
            "for entries in joint_graph.patterns.patterns.values():",
            _WITHOUT_PATTERN.replace("NAME", name),
            *renewing_caches(name),
        )
        title = f"Turn off {f'every {what}' if name in families else f'one {what}'} ({name})"
        imports = ("from torch._inductor.fx_passes import joint_graph",)
        yield Cure(
            title, "What it matches is compiled as it was written.", imports, statements, is_for_inductor=True
        )


def _passes_off(part: FailingPart) -> Iterator[Cure]:
    if not settings.has_default(part.whole.state, settings.INDUCTOR, "disabled_passes"):
        return
    for name in dict.fromkeys(one.name for one in part.baseline.rewrites if one.kind == "pass"):
        if "custom" not in name and not name.startswith(_NEEDED_PASSES):
            yield Cure(
                f"Turn off the pass {name}",
                "Graphs go without that optimisation.",
                (f"import {settings.INDUCTOR}",),
                (f'{settings.INDUCTOR}.disabled_passes += ",{name}"',),
                is_for_inductor=True,
            )
