"""What the timed work is like, as far as that decides which settings are worth trying."""

from __future__ import annotations

import dataclasses
from collections.abc import Iterable

import torch

from ipy_inductor.bridge.recording.layers import EqualLayers, equal_layers
from ipy_inductor.bridge.replay.outcome import Called
from ipy_inductor.bridge.replay.paths import reachable
from ipy_inductor.bridge.replay.subjects.whole_run import WholeRun, expression_of
from ipy_inductor.diagnose.evidence import Place
from ipy_inductor.worker.messages import Event

from .packages import is_package
from .steady import Seen, Steady
from .stopwatch import Function


@dataclasses.dataclass
class Traits(Event):
    function: Function  # that takes the most time
    called: Called  # that function
    is_loop: bool
    start: Place | None  # of the first statement of the steady work
    sites: list[tuple[Place, ...]]  # of the calls of all compiled functions
    other_shapes: dict[Function, int]
    has_backward: bool
    records_gradients: bool
    in_grad_mode: bool
    in_autocast: bool
    on_gpu: bool
    is_package: bool
    has_model: bool  # that the function runs
    model: str | None  # an expression for it
    has_convolutions: bool
    layers: list[EqualLayers]


def of(steady: Steady, run: WholeRun, function: Function, has_backward: bool) -> Traits:
    main, everything = steady.seen[function], steady.seen.values()
    wrapper = main.wrapper
    site = main.sites[-1] if main.sites else ()
    called = Called(wrapper.name, wrapper.fullgraph, wrapper.made_at, wrapper.keywords, site)
    called.expression, called.made_by = expression_of(wrapper, run.variables())
    named = [one for one in reachable(run.variables()) if issubclass(type(one.value), torch.nn.Module)]
    model = _model_of(main, [one.value for one in named])
    first = steady.statements[0] if steady.statements else None
    return Traits(
        function=function,
        called=called,
        is_loop=steady.is_loop,
        start=(first.path, first.node.lineno, "<module>") if first else None,
        sites=[site for one in everything for site in one.sites if site],
        other_shapes={key: max(len(one.shapes) - 1, 0) for key, one in steady.seen.items()},
        has_backward=has_backward,
        records_gradients=any(one.records_gradients for one in everything),
        in_grad_mode=any(one.in_grad_mode for one in everything),
        in_autocast=any(one.in_autocast for one in everything),
        on_gpu=any(one.is_cuda for one in run.tensors) or (not run.tensors and torch.cuda.is_initialized()),
        is_package=is_package(wrapper),
        has_model=model is not None,
        model=next((one.expression for one in named if one.value is model), None),
        has_convolutions=model is not None
        and any(isinstance(one, torch.nn.Conv2d) for one in model.modules()),
        layers=equal_layers(model) if model is not None else [],
    )


def _model_of(seen: Seen, models: Iterable[torch.nn.Module]) -> torch.nn.Module | None:
    """For a plain function, the largest that is within reach."""
    if seen.wrapper.model is not None:
        return seen.wrapper.model
    plain = (one for one in models if not isinstance(one, torch._dynamo.OptimizedModule))
    return max(plain, key=lambda one: len(list(one.modules())), default=None)
