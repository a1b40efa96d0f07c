"""For a fault with no known cause: find the layer of the compiler that has it, and flip the switches that it read."""

from __future__ import annotations

import dataclasses
import itertools
import re
from collections.abc import Iterator
from typing import NamedTuple

from ipy_inductor.bridge.replay import settings
from ipy_inductor.bridge.replay.change import Change
from ipy_inductor.bridge.replay.outcome import Flag, Outcome
from ipy_inductor.bridge.replay.settings import DYNAMO, FUNCTORCH, INDUCTOR
from ipy_inductor.bridge.replay.variant import Backend
from ipy_inductor.remedy.plans import Cure, Rank

from .settings import ROUNDING, SWITCHES
from .situation import Situation

_MAX_FLAGS = 12
# By the words of their names. These are about watching the compiler, or about how long it takes.
_BESIDE_THE_POINT = re.compile(
    r"debug|verbose|\blog|_log|^trace\.|dump|print|cache|profil|bench|autotun|tuning|repro|metric|record|test|"
    r"provenance|comment|annotat|kernel_names|fbcode|aot_inductor|precompile|_pgo|gc_|track"
)
# These would hide the error, stop compiling, or change what the program does.
_NEVER = re.compile(
    r"suppress|^disable$|unsafe|error|raise|fail|assert|check|verify|strict|freez|cudagraph|fast_math|random|rng|"
    r"side_effects|fallback_by_default|dynamic_shapes|compiled_autograd"
)
_NEVER_ON = re.compile(r"skip|ignore|assume")
_NEVER_OFF = re.compile(r"guard|^use_\w+_passes$")  # the user's own passes run among those


class _Layer(NamedTuple):
    name: str
    backend: Backend
    modules: tuple[str, ...]  # with its settings


_LAYERS = (
    _Layer("Dynamo", "eager", (DYNAMO,)),
    _Layer("AOTAutograd", "aot_eager", (FUNCTORCH,)),
    _Layer("a decomposition or the partitioner", "aot_eager_decomp_partition", (FUNCTORCH, INDUCTOR)),
    _Layer("Inductor", "inductor", (INDUCTOR,)),
)


def flip_switches(situation: Situation) -> Iterator[Cure]:
    """Only the first that cures the layer is proposed, since the next step is a full compile."""
    if situation.rule or not (situation.is_fatal and situation.outcome.symptom):
        return
    for layer in _LAYERS[: 1 if situation.is_tracing else None]:
        outcome = _attempt(situation, layer, None)
        if outcome is None or not outcome.is_conclusive:
            return
        # Another failure belongs to the backend that stands in, which is less used than Inductor.
        if outcome.symptom == situation.outcome.symptom:
            cures = (_flipped(flag, layer) for flag in candidates(outcome.flags, layer.modules, situation))
            tried = ((cure, _attempt(situation, layer, cure)) for cure in cures)
            yield from itertools.islice((cure for cure, one in tried if _is_cured(one, situation)), 1)
            return


def candidates(flags: list[Flag], modules: tuple[str, ...], situation: Situation) -> list[Flag]:
    """The latest read first: a compile fails soon after the choice that led it there."""
    tried = {(one.module, one.key) for one in (*SWITCHES, ROUNDING) if situation.part}
    return [
        flag
        for flag in flags[::-1]
        if flag.module in modules
        and (flag.module, flag.key) not in tried
        and _may_flip(flag)
        and settings.has_default(situation.state, flag.module, flag.key)
        and f".{flag.key} = " not in situation.plan.code
    ][:_MAX_FLAGS]


def _may_flip(flag: Flag) -> bool:
    patterns = (_BESIDE_THE_POINT, _NEVER, _NEVER_OFF if flag.value else _NEVER_ON)
    return not (flag.key.startswith("_") or any(pattern.search(flag.key) for pattern in patterns))


def _flipped(flag: Flag, layer: _Layer) -> Cure:
    return Cure(
        f"Change a setting that the failing compile reads ({flag.key} = {not flag.value})",
        f"The fault first shows in {layer.name}. This setting was found by trial, and its cost was not measured.",
        (f"import {flag.module}",),
        (f"{flag.module}.{flag.key} = {not flag.value}",),
        rank=Rank.GENERAL,
        is_for_inductor=layer.backend != "eager",
    )


def _is_cured(outcome: Outcome | None, situation: Situation) -> bool:
    return outcome is not None and outcome.passed and (outcome.graphs > 0 or situation.part is not None)


def _attempt(situation: Situation, layer: _Layer, cure: Cure | None) -> Outcome | None:
    """With the compiler as far as that layer, on the smallest subject that shows the fault."""
    draft = (situation.plan.plus(cure) if cure else situation.plan).draft
    doing = (
        f"trying in {layer.name}: {cure.statements[0]}" if cure else f"looking for the fault in {layer.name}"
    )
    if part := situation.part:
        part.bench.clock.doing = doing
        variant = dataclasses.replace(
            part.bench.variant, change=Change(draft.code), backend=layer.backend, list_flags=cure is None
        )
        return part.replayer.attempt(dataclasses.replace(variant, randomness=part.baseline.randomness))
    if not (wholes := situation.wholes):
        return None
    wholes.announce(doing)
    variant = dataclasses.replace(wholes.variant(draft), backend=layer.backend, list_flags=cure is None)
    if situation.is_tracing:
        variant = dataclasses.replace(variant, compiler="dynamo", reference=False)
    return wholes.replayer(draft).attempt(
        dataclasses.replace(variant, randomness=situation.outcome.randomness)
    )
