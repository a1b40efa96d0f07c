"""A cure is one change against one fault. A plan is the cures that a call needs; proven, it is a workaround."""

from __future__ import annotations

import dataclasses
import difflib
from collections.abc import Iterator
from typing import Literal

from ipy_inductor import user_code
from ipy_inductor.bridge.replay.call.edited_code import Edits
from ipy_inductor.bridge.replay.call.same_meaning import Versions
from ipy_inductor.diagnose.locations import Sources
from ipy_inductor.report.record import Edit, Workaround

_FALLBACK_IMPORT = "from torch._inductor import decomposition, lowering"
_REACH = "That holds for all that this process compiles from then on, and compiled code will compile again."


@dataclasses.dataclass(frozen=True)
class Cure:
    title: str  # empty for a step that only prepares the next
    cost: str = ""
    imports: tuple[str, ...] = ()
    statements: tuple[str, ...] = ()  # plain torch, to run before the cell
    operators: tuple[str, ...] = ()  # to leave to ATen, named like "aten.add.Tensor"
    edits: Edits = dataclasses.field(default_factory=Edits)
    must_agree: tuple[Versions, ...] = ()  # in eager, for the edit to have kept the meaning

    @property
    def is_for_inductor(self) -> bool:
        """It can then be tried on a graph, without Dynamo."""
        return any("torch._inductor" in line for line in self.imports)


def fallback(operators: list[str]) -> Cure:
    names = " and ".join(name.removesuffix(".default") for name in operators)
    if len(operators) > 3:
        names = f"{len(operators)} operators"
    cost = f"Each use of {names} runs unfused, in ATen's own kernel."
    return Cure(f"Let ATen run {names}", cost, (_FALLBACK_IMPORT,), operators=tuple(operators))


@dataclasses.dataclass(frozen=True)
class Plan:
    cures: tuple[Cure, ...] = ()

    def plus(self, cure: Cure) -> Plan:
        return Plan((*self.cures, cure))

    @property
    def title(self) -> str:
        first, *rest = dict.fromkeys(cure.title for cure in self._merged() if cure.title) or [
            "Split a condition"
        ]
        return "; ".join([first, *(title[0].lower() + title[1:] for title in rest)])

    @property
    def code(self) -> str:
        """Exactly what a search runs."""
        cures = self._merged()
        lines = [line for cure in cures for line in (*cure.statements, *_fallback_lines(cure.operators))]
        if not lines:
            return ""
        imports = {"import torch", *(line for cure in cures for line in cure.imports)}
        ordered = sorted(imports, key=lambda line: (line.startswith("from"), line))
        return "\n".join([*ordered, "", *dict.fromkeys(lines), "torch.compiler.reset()", ""])

    @property
    def edits(self) -> Edits:
        edits = [cure.edits for cure in self.cures]
        return Edits(
            tuple({path: text for one in edits for path, text in one.sources}.items()),
            any(one.allows_breaks for one in edits),
            any(one.softens_marks for one in edits),
            tuple(place for one in edits for place in one.disabled),
        )

    def as_workaround(self, proof: Literal["call", "part"], measured: str, sources: Sources) -> Workaround:
        """`measured` says what a run with it showed."""
        cures = sorted(self._merged(), key=lambda cure: not (cure.statements or cure.operators))
        with_code = [cure.cost for cure in cures if cure.statements or cure.operators]
        costs = [*with_code, *([_REACH] if with_code else []), *(cure.cost for cure in cures), measured]
        edits = [edit for path, text in self.edits.sources for edit in _line_edits(path, text, sources)]
        cost = " ".join(filter(None, dict.fromkeys(costs)))
        return Workaround(
            title=self.title,
            code=self.code,
            cost=cost,
            edits=edits,
            proof=proof,
            cells=[],
            replayed=None,
            differs=[],
        )

    def _merged(self) -> list[Cure]:
        operators = [name for cure in self.cures for name in cure.operators]
        return [cure for cure in self.cures if not cure.operators] + (
            [fallback(operators)] if operators else []
        )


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


def renewing_caches(tag: str) -> list[str]:
    return [
        "# Torch's caches do not notice such a change, and would serve the old code.",
        f'torch.compiler.config.cache_key_tag += "+{tag}"',
    ]


def _line_edits(path: str, text: str, sources: Sources) -> Iterator[Edit]:
    """`text` is the file as Python compiles it, and the edits are to what the editor shows."""
    file, name = sources.read(path), sources.add(path)
    old, new = user_code.compiled_lines(path), text.removesuffix("\n").split("\n")
    for kind, start, end, new_start, new_end in difflib.SequenceMatcher(None, old, new, False).get_opcodes():
        if kind == "equal":
            continue
        lines, start, end = new[new_start:new_end], start + file.offset, end + file.offset
        # An edit replaces at least one line, so an insertion takes a neighbour with it.
        if kind == "insert" and end < len(file.lines):
            lines, end = [*lines, file.lines[end]], end + 1
        elif kind == "insert":
            lines, start = [file.lines[start - 1], *lines], start - 1
        yield Edit(file=name, start=start + 1, end=end, text="\n".join(lines))
