"""Cures for a graph that fails in Inductor: an operator left to ATen, a pattern or a pass off, or a switch."""

from __future__ import annotations

import collections
import re
from collections.abc import Iterator

from ipy_inductor.bridge.carry.state import State
from ipy_inductor.bridge.replay import settings
from ipy_inductor.bridge.replay.outcome import Outcome, Use
from ipy_inductor.diagnose.evidence import Origin
from ipy_inductor.remedy.workarounds import Cure, fallback, renewing_caches

from .settings import ROUNDING, SWITCHES

SUSPECTS_FIRST = 8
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


class GraphCures:
    """`baseline` is how the graph, or a part of it, fails. `steps` are those of the whole graph."""

    def __init__(
        self,
        baseline: Outcome,
        blamed: list[Origin],
        named: str,
        steps: list[Origin],
        state: State,
        words: str,
    ) -> None:
        self._baseline, self._state, self._words = baseline, state, words
        stacks, counts = (
            [origin.stack for origin in blamed],
            collections.Counter(step.target for step in steps),
        )

        def order(use: Use) -> tuple[int, ...]:
            name = use.operator.split(".")[1]
            return (
                use.operator not in named,
                stacks.index(use.origin.stack) if use.origin.stack in stacks else len(stacks),
                use.backward != (baseline.phase == "backward"),
                name not in named,
                counts[use.origin.target] >= _FREQUENT,
            )

        self.operators = list(dict.fromkeys(use.operator for use in sorted(baseline.uses, key=order)))
        self._rare = [name for name in self.operators if name.split(".")[1] not in _EVERYWHERE]
        self._common = [name for name in self.operators if name not in self._rare]

    @property
    def suspects(self) -> list[str]:
        return [*self._rare[:SUSPECTS_FIRST], *self._common[: SUSPECTS_FIRST // 2]]

    def likeliest(self) -> Iterator[Cure]:
        """Cheapest first: a rare operator costs less than a pass, and that less than an operator that is everywhere."""
        is_wrong = self._baseline.symptom is not None and self._baseline.symptom.kind == "mismatch"
        rare = [fallback([name]) for name in self._rare[:SUSPECTS_FIRST]]
        if is_wrong and "half" in self._words:
            yield from ROUNDING.cures(self._state)
        yield from (*self._patterns_off(), *rare) if is_wrong else (*rare, *self._patterns_off())
        yield from self._passes_off()
        yield from (fallback([name]) for name in self.suspects if name in self._common)
        for switch in SWITCHES:
            if re.search(switch.pattern, self._words):
                yield from switch.cures(self._state)

    def others(self) -> Iterator[Cure]:
        return (fallback([name]) for name in (*self._rare, *self._common) if name not in self.suspects)

    def _patterns_off(self) -> Iterator[Cure]:
        """Torch registers each in several forms, and one that is off may uncover its sibling."""
        applied = [one.name for one in self._baseline.rewrites if one.kind == "pattern"]
        numbered = [_NUMBERED.match(name) for name in applied]
        names = [match[0] if match else name for name, match in zip(applied, numbered, strict=True)]
        families = [match["family"] for match in numbered if match]
        for name in dict.fromkeys([*names, *families]):
            what = "attention rewrite" if "sfdp" in name else "pattern"
            statements = (
                settings.joint_patterns_init("cuda" if "gpu" in self._words else "cpu"),
                "for entries in joint_graph.patterns.patterns.values():",
                _WITHOUT_PATTERN.replace("NAME", name),
                *renewing_caches(name),
            )
            title = f"Turn off {f'every {what}' if name in families else f'one {what}'} ({name})"
            imports = ("from torch._inductor.fx_passes import joint_graph",)
            yield Cure(title, "What it matches is compiled as it was written.", imports, statements)

    def _passes_off(self) -> Iterator[Cure]:
        if not settings.has_default(self._state, settings.INDUCTOR, "disabled_passes"):
            return
        for name in dict.fromkeys(one.name for one in self._baseline.rewrites if one.kind == "pass"):
            if "custom" not in name and not name.startswith(_NEEDED_PASSES):
                statement = f'{settings.INDUCTOR}.disabled_passes += ",{name}"'
                cost = "Graphs go without that optimisation."
                yield Cure(f"Turn off the pass {name}", cost, (f"import {settings.INDUCTOR}",), (statement,))


# Lowering needs what these do.
_NEEDED_PASSES = ("decompose_", "stable_sort", "replace_random")
