"""What every job that runs the user's work again does first."""

from __future__ import annotations

import abc
import dataclasses
from collections.abc import Callable

from torch._functorch import config as functorch_config
from torch._inductor import config

from ipy_inductor.bridge import patch_points
from ipy_inductor.bridge.carry import Uncarried
from ipy_inductor.bridge.carry.pickling import Serializer
from ipy_inductor.bridge.jobs.base import TorchJob
from ipy_inductor.bridge.patching import Patch
from ipy_inductor.worker import link
from ipy_inductor.worker.messages import Result

from . import effects
from .outcome import Refusal


class Disallowed(Uncarried):
    """Ends a job that has no outcome in which to tell of a refusal."""

    def __init__(self, refusal: Refusal) -> None:
        super().__init__(refusal)
        self.refusal = refusal

    def __str__(self) -> str:
        return f"your code {self.refusal.what}, which a search may do only with `--allow-effects`"


@dataclasses.dataclass
class ReplayJob(TorchJob[Result]):
    contents = "the graph or an input"
    runs_operators = True

    allow_effects: bool = dataclasses.field(default=False, init=False)  # the replayer sets it

    @abc.abstractmethod
    def replay(self) -> Result: ...

    @property
    def leaves_worker_clean(self) -> bool:
        """Then that worker is neither confined nor replaced."""
        return False

    def first_step(self) -> Callable[[], None] | None:
        return None if self.allow_effects or self.leaves_worker_clean else effects.as_first_step()

    def perform(self, serializer: Serializer) -> Result:
        if not self.leaves_worker_clean:
            link.retire()
        try:
            return self.replay()
        except effects.Refused as refused:
            raise Disallowed(Refusal(refused.what, refused.place)) from None


def keep_out_of_caches(*, read: bool = False) -> None:
    """Their keys leave out lowerings and fallbacks, so the kernel could be served an experiment's code."""
    if not read:
        config.fx_graph_cache = functorch_config.enable_autograd_cache = False
    config.fx_graph_remote_cache = functorch_config.enable_remote_autograd_cache = False
    for point in (patch_points.SAVE_GRAPH, patch_points.SAVE_AUTOGRAD):
        Patch(point, lambda *args, **kwargs: None).apply()
    config.trace.enabled = False
