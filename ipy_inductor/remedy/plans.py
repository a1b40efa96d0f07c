"""A cure is one change against one failure. A plan is the cures that a cell needs; proven, it is a workaround."""

from __future__ import annotations

import dataclasses
import enum
import re

from ipy_inductor import user_code
from ipy_inductor.bridge.replay.change import Change, Text
from ipy_inductor.diagnose.evidence import Place

from . import library_patches

_FALLBACK_IMPORT = "from torch._inductor import decomposition, lowering"
_REACH = "The change applies to the whole process, and functions that are already compiled will recompile."
RESET = "torch.compiler.reset()"


class Rank(enum.IntEnum):
    """Cures are tried and offered in this order."""

    KNOWN = 0  # for this very cause, and the whole stays compiled
    GENERAL = 1  # for any cause, and the whole stays compiled
    BOUNDARY = 2  # some of it runs in eager
    DIFFERS = 3  # the program is no longer the same
    LAST = 4


@dataclasses.dataclass(frozen=True)
class Cure:
    title: str  # empty for a step that only prepares the next
    cost: str = ""
    imports: tuple[str, ...] = ()
    statements: tuple[str, ...] = ()  # plain torch, to run before the cell
    operators: tuple[str, ...] = ()  # to leave to ATen, named like "aten.add.Tensor"
    sources: tuple[Text, ...] = ()  # the whole new text of each file or cell, the user's or a library's
    live: tuple[str, ...] = ()  # statements that do in the kernel what an edit outside any function would do
    differs: tuple[str, ...] = ()
    rank: Rank = Rank.KNOWN
    is_for_inductor: bool = False  # it can then be tried on a graph, without Dynamo
    raises_limit: bool = False  # of recompiles
    only_postpones: bool = False  # it holds only if the code stops compiling again by itself
    is_users_own: bool = False
    # What a replayed call takes in place of such an edit; see `Change`.
    regions: tuple[str, ...] = ()
    allows_breaks: bool = False
    softens_marks: bool = False
    disabled: tuple[Place, ...] = ()

    @property
    def settings(self) -> list[str]:
        """The names of those of torch's that it changes."""
        return re.findall(r"\bconfig\.(\w+)", "\n".join(self.statements))


def fallback(operators: list[str], rank: Rank = Rank.KNOWN) -> Cure:
    names = " and ".join(name.removesuffix(".default") for name in operators)
    if len(operators) > 3:
        names = f"{len(operators)} operators"
    cost = f"Each use of {names} runs unfused, in ATen's own kernel."
    title = f"Let ATen run {names}"
    return Cure(title, cost, (_FALLBACK_IMPORT,), operators=tuple(operators), rank=rank, is_for_inductor=True)


def renewing_caches(tag: str) -> list[str]:
    return [
        "# Torch's caches do not notice such a change, and would serve the old code.",
        f'torch.compiler.config.cache_key_tag += "+{tag}"',
    ]


@dataclasses.dataclass(frozen=True)
class Plan:
    cures: tuple[Cure, ...] = ()

    def plus(self, cure: Cure) -> Plan:
        return Plan((*self.cures, cure))

    @property
    def rank(self) -> Rank:
        return max((cure.rank for cure in self.cures), default=Rank.KNOWN)

    @property
    def has_eager_parts(self) -> bool:
        return self.rank in (Rank.BOUNDARY, Rank.LAST)

    @property
    def is_users_own(self) -> bool:
        return any(cure.is_users_own for cure in self.cures)

    @property
    def title(self) -> str:
        titles = list(dict.fromkeys(cure.title for cure in self._merged() if cure.title))
        first, *rest = titles or ["No change"]
        return "; ".join([first, *(title[0].lower() + title[1:] for title in rest)])

    @property
    def cost(self) -> str:
        cures = self._merged()
        with_code = [
            cure.cost for cure in cures if (cure.statements or cure.operators) and not cure.is_users_own
        ]
        reach = [_REACH] if with_code else []
        costs = [*with_code, *reach, *(cure.cost for cure in cures)]
        sentences = (one for cost in costs for one in re.split(r"(?<=\.) (?=[A-Z])", cost))
        return " ".join(filter(None, dict.fromkeys(sentences)))

    @property
    def differs(self) -> list[str]:
        return list(dict.fromkeys(one for cure in self.cures for one in cure.differs))

    @property
    def sources(self) -> tuple[Text, ...]:
        return tuple({one.path: one for cure in self.cures for one in cure.sources}.values())

    @property
    def users_sources(self) -> tuple[Text, ...]:
        return tuple(one for one in self.sources if user_code.is_user(one.path))

    @property
    def live(self) -> list[str]:
        return list(dict.fromkeys(line for cure in self.cures for line in cure.live))

    @property
    def code(self) -> str:
        """To run before the cell, in any process. A library's edits are in it, since no file of that is to change."""
        return self.program()

    def program(self, imports: tuple[str, ...] = (), blocks: tuple[str, ...] = ()) -> str:
        """The code, with more to do before torch forgets what it has compiled."""
        patches = library_patches.of([one for one in self.sources if not user_code.is_user(one.path)])
        return self._joined((*patches.imports, *imports), (*patches.blocks, *blocks))

    @property
    def draft(self) -> Change:
        """For screening. Its files keep their names and lines, so that the next failure can be edited too."""
        return dataclasses.replace(
            self.change,
            code=self._joined((), ()),
            sources=self.sources,
            live="\n".join(["import torch", *self.live]),
        )

    @property
    def change(self) -> Change:
        """What the user of a call or a script will have."""
        return Change(
            self.code,
            self.is_users_own,
            self.users_sources,
            regions=tuple(pattern for cure in self.cures for pattern in cure.regions),
            allows_breaks=any(cure.allows_breaks for cure in self.cures),
            softens_marks=any(cure.softens_marks for cure in self.cures),
            disabled=tuple(place for cure in self.cures for place in cure.disabled),
        )

    def _joined(self, imports: tuple[str, ...], blocks: tuple[str, ...]) -> str:
        cures = self._merged()
        lines = [line for cure in cures for line in (*cure.statements, *_fallback_lines(cure.operators))]
        if not (lines or blocks):
            return ""
        if self.is_users_own:  # it comes first, as it was written
            return "\n\n".join([*lines, *imports, "import torch", *blocks, RESET]) + "\n"
        needed = {"import torch", *imports, *(line for cure in cures for line in cure.imports)}
        ordered = sorted(needed, key=lambda line: (line.startswith("from"), line))
        parts = ["\n".join(ordered), *blocks, "\n".join([*dict.fromkeys(lines), RESET])]
        return "\n\n".join(parts) + "\n"

    def _merged(self) -> list[Cure]:
        """With one fallback for all the operators."""
        operators = [name for cure in self.cures for name in cure.operators]
        others = [cure for cure in self.cures if not cure.operators]
        return [*others, fallback(operators)] if operators else others


def _fallback_lines(operators: tuple[str, ...]) -> list[str]:
    if not operators:
        return []
    return [
        f"for op in [{', '.join(f'torch.ops.{name}' for name in operators)}]:",
        "    decomposition.decompositions.pop(op, None)",
        "    lowering.make_fallback(op, override_decomp=True)",
        "decomposition.fast_random_decomps.cache_clear()",
        *renewing_caches("+".join(operators)),
    ]
