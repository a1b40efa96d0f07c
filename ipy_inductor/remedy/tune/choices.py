"""What an expert would try next, for each goal, given what the work is like. Likeliest to pay first."""

from __future__ import annotations

import dataclasses
from collections.abc import Iterator

import torch

from ipy_inductor.bridge.profiling.traits import Traits
from ipy_inductor.bridge.replay.regions import BY_FORWARD
from ipy_inductor.bridge.replay.settings import DYNAMO, FUNCTORCH, INDUCTOR
from ipy_inductor.remedy.cures.settings import Setting
from ipy_inductor.remedy.cures.situation import Situation
from ipy_inductor.remedy.plans import Cure
from ipy_inductor.report.record import Goal

_MAX_STATIC_SHAPES = 6  # within torch's limit on recompiles
_MEMORY_BUDGETS = (0.5, 0.1)


@dataclasses.dataclass(frozen=True)
class Choice:
    cure: Cure  # its words, and any statements. The edits below are made once choices are combined
    keywords: tuple[tuple[str, str | None], ...] = ()  # of `torch.compile`
    around: str = ""  # a context manager for the calls
    before: str = ""  # a statement for before them, in which `{0}` is the model
    regions: tuple[str, ...] = ()  # to compile in place of the model
    stand_in: str = ""  # does the same for a replayed call, which runs none of the edited statements
    needs: tuple[Choice, ...] = ()
    group: str = ""  # choices of one group rule each other out
    is_lossy: bool = False


NO_GRADIENTS = Choice(
    Cure(
        "Record no gradients",
        differs=("The results no longer require grad, so no backward can start from them.",),
    ),
    around="torch.no_grad()",
    stand_in="torch.set_grad_enabled(False)",
)
NOT_COMPILED = Choice(Cure("Do not compile this"), keywords=(("disable", "True"),))

_FREEZING = Setting(INDUCTOR, "freezing", True, "Freeze the weights", "Torch keeps a packed copy of them")
_FROZEN = "Frozen weights cannot be updated: compiled code under `no_grad` keeps those that it first saw."
_BOUND = (
    "Each layer's `forward` is bound to that very layer, so make any `copy.deepcopy` or pickle of the model before "
    "these lines. `state_dict()` is unchanged."
)
_CPP_WRAPPER = Setting(INDUCTOR, "cpp_wrapper", True, "Call the kernels from C++", "Compiling takes longer")


def for_goal(goal: Goal, traits: Traits, situation: Situation, *, lossy: bool) -> list[Choice]:
    found = [NO_GRADIENTS] if traits.records_gradients and not traits.has_backward else []
    if goal == "compile-time":
        return [*_for_compile_time(traits), *found]
    if goal == "memory":
        return [*found, *_for_memory(traits, situation), *(_autocast(traits) if lossy else ())]
    return [*found, *_for_speed(traits, situation, lossy)]


def _for_speed(traits: Traits, situation: Situation, lossy: bool) -> Iterator[Choice]:
    if traits.has_model and not traits.has_backward:
        for cure in _FREEZING(situation):
            needs = (NO_GRADIENTS,) if traits.in_grad_mode else ()
            yield Choice(dataclasses.replace(cure, differs=(_FROZEN,)), needs=needs)
    if lossy:
        yield from _tf32(traits, situation)
        yield from _autocast(traits)
    has_mode = "options" in traits.called.keywords
    if traits.on_gpu and not has_mode:
        overwritten = "A call's outputs are overwritten by the next call; clone those that you keep."
        yield _mode("reduce-overhead", "Replay CUDA graphs", "They hold on to their memory.", (overwritten,))
    if traits.has_convolutions:
        cure = Cure("Store convolutions' weights channels last", "Results can come in that layout too.")
        yield Choice(cure, before="{0}.to(memory_format=torch.channels_last)")
    is_dynamic = traits.called.keywords.get("dynamic")
    if is_dynamic == "True" or (0 < _other_shapes(traits) <= _MAX_STATIC_SHAPES and is_dynamic is None):
        cure = Cure(
            "Compile for each size (dynamic=False)", "Each new size compiles again, up to torch's limit."
        )
        stand_in = f"{DYNAMO}.automatic_dynamic_shapes = False" if is_dynamic is None else ""
        yield Choice(cure, keywords=(("dynamic", "False"),), stand_in=stand_in)
    yield from map(Choice, _CPP_WRAPPER(situation))
    if has_mode:
        yield _default_mode()
    else:
        yield _mode("max-autotune-no-cudagraphs", "Autotune the kernels", "Compiling takes far longer.", ())


def _for_compile_time(traits: Traits) -> Iterator[Choice]:
    if traits.layers:
        differs = (_BOUND,) if any(one.are_torchs for one in traits.layers) else ()
        cure = Cure(
            "Compile the repeated layers one by one (regional compilation)",
            "Layers of the same structure share one compile. What lies between them runs in eager.",
            differs=differs,
        )
        regions = tuple(
            f"{one.path}.*{BY_FORWARD if one.are_torchs else ''}".lstrip(".") for one in traits.layers
        )
        yield Choice(cure, regions=regions, group="layers")
        cure = Cure(
            "Mark the repeated layers with nested_compile_region",
            "The model stays one graph, but nothing is fused across layers. It applies to every layer of that class.",
        )
        forwards = (f'type({{0}}.get_submodule("{one.example}")).forward' for one in traits.layers)
        marks = "\n".join(f"{one} = torch.compiler.nested_compile_region({one})" for one in forwards)
        yield Choice(cure, before=marks, group="layers")
    if _other_shapes(traits) and traits.called.keywords.get("dynamic") != "True":
        cure = Cure(
            "Compile for any size from the start (dynamic=True)", "Kernels are not specialised to sizes."
        )
        yield Choice(
            cure, keywords=(("dynamic", "True"),), stand_in=f"{DYNAMO}.assume_static_by_default = False"
        )
    if "options" in traits.called.keywords:
        yield _default_mode()


def _for_memory(traits: Traits, situation: Situation) -> Iterator[Choice]:
    for share in _MEMORY_BUDGETS if traits.has_backward else ():
        title, cost = "Save fewer tensors for the backward", "The backward computes the others again"
        for cure in Setting(FUNCTORCH, "activation_memory_budget", share, title, cost)(situation):
            yield Choice(cure, group="activation memory")


def _autocast(traits: Traits) -> Iterator[Choice]:
    if not traits.in_autocast:
        context = f'torch.autocast("{"cuda" if traits.on_gpu else "cpu"}", torch.bfloat16)'
        differs = ("Matrix products and convolutions have about three digits, and results can be bfloat16.",)
        cure = Cure("Compute in bfloat16", differs=differs)
        yield Choice(cure, around=context, stand_in=f"{context}.__enter__()", is_lossy=True)


def _tf32(traits: Traits, situation: Situation) -> Iterator[Choice]:
    if traits.on_gpu and situation.state.process.modes.matmul_precision == "highest":
        cure = Cure(
            "Multiply matrices in TF32",
            statements=('torch.set_float32_matmul_precision("high")',),
            differs=("Products of float32 matrices have about three digits, in eager too.",),
        )
        yield Choice(cure, is_lossy=True)


def _mode(mode: str, title: str, cost: str, differs: tuple[str, ...]) -> Choice:
    options = torch._inductor.list_mode_options(mode)
    return Choice(
        Cure(f'{title} (mode="{mode}")', cost, differs=differs),
        keywords=(("mode", f'"{mode}"'),),
        stand_in="\n".join(f"{INDUCTOR}.{key} = {value!r}" for key, value in options.items()),
        group="mode",
    )


def _default_mode() -> Choice:
    return Choice(Cure("Use the default mode"), keywords=(("mode", None), ("options", None)), group="mode")


def _other_shapes(traits: Traits) -> int:
    return traits.other_shapes.get(traits.function, 0)
