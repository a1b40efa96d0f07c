"""One real call of a compiled function, against the user's own Python in eager, on copies from before the call."""

from __future__ import annotations

import dataclasses
import itertools
import pickle
import random
import sys
from collections.abc import Sequence
from types import FrameType
from typing import Any

import torch

from ipy_inductor.bridge.carry import Uncarried
from ipy_inductor.bridge.carry.storages import storage_bytes
from ipy_inductor.bridge.isolation import repeatable, replayer
from ipy_inductor.bridge.isolation.replayer import Conditions
from ipy_inductor.bridge.recording.calls.kept_call import Calls, KeptCall, as_given
from ipy_inductor.bridge.replay import arithmetic, chance, effects
from ipy_inductor.bridge.replay.compare import Comparison, Tolerance
from ipy_inductor.bridge.replay.job import ReplayJob, keep_out_of_caches
from ipy_inductor.bridge.replay.outcome import Symptom
from ipy_inductor.bridge.replay.packing import Packed
from ipy_inductor.bridge.replay.reference import comparison_with
from ipy_inductor.bridge.replay.results import Key, Results, in_pieces, is_same, snapshot, values_in
from ipy_inductor.bridge.replay.settings import INDUCTOR
from ipy_inductor.bridge.replay.subjects.call import with_history
from ipy_inductor.bridge.replay.subjects.subject import modes_restored
from ipy_inductor.bridge.replay.subjects.wrappers import Wrappers

from . import hooks

_MAX_STORED = 1000  # values of each list or dict that a hook writes to
_MAX_HOOK_RUNS = 6


@dataclasses.dataclass
class Verdict:
    difference: Symptom | None = None
    skipped: str | None = None  # a clause
    is_rounding: bool = False
    missed_hooks: int = 0  # without this many of the latest, eager gives what the kernel got


def function_of(wrapper: FrameType) -> object:
    """The same for the wrappers that a loop makes anew at each turn."""
    target = as_given(wrapper.f_locals["fn"])
    return getattr(target, "__self__", None) or getattr(target, "__code__", target)


class WholeCall:
    """Make it before the call. Raises Uncarried if that cannot be made again in a worker."""

    def __init__(
        self,
        wrapper: FrameType,
        callers: Sequence[tuple[FrameType, int]],
        conditions: Conditions,
        max_bytes: int,
    ) -> None:
        if torch._C._functorch.get_dynamic_layer_stack_depth() or torch._C._len_torch_dispatch_stack():
            raise Uncarried("it was called under a transform or a dispatch mode")
        if torch.distributed.is_available() and torch.distributed.is_initialized():
            raise Uncarried("a worker is not in the process group")
        call = KeptCall.of(wrapper, callers)
        self.site = call.site
        reached = hooks.reached_by(*call.parts(), call.namespace)
        modules = {name: one for name, one in reached.items() if not torch.is_tensor(one)}
        tensors = {name: one for name, one in reached.items() if torch.is_tensor(one)}
        if any(map(torch.nn.parameter.is_lazy, tensors.values())):
            raise Uncarried("a lazy module makes its weights in the call")
        with repeatable.outside_modes():
            if storage_bytes(tensors.values()) > max_bytes:
                raise Uncarried("the model and the arguments exceed `max_trial_bytes`")
            options = call.compile_arguments.options
            self.is_frozen = bool(options.get("freezing", call.settings.get((INDUCTOR, "freezing"))))
            # Not their versions, which a write through `.data` leaves alone.
            weights = {name: one for name, one in tensors.items() if not name.startswith("argument ")}
            self.fingerprints = {name: _fingerprint(one) for name, one in weights.items() if self.is_frozen}
            # A worker copies these only when it starts, which is after the call.
            self._on_gpus = [(one, _fingerprint(one)) for one in tensors.values() if one.is_cuda]
        self.hooks = hooks.on(modules)
        self._stores = hooks.stores_of(self.hooks)
        self.replayer = replayer.of_calls([call], conditions, beside=(self.hooks, self._stores))

    def judge(self, returned: Any, tolerance: Tolerance) -> Verdict:
        with repeatable.outside_modes():
            results = _observed(returned, self._stores)
            if any(_fingerprint(one) != before for one, before in self._on_gpus):
                return Verdict(skipped="it writes to tensors on a GPU")
        if not (self._stores or any(map(torch.is_tensor, results.values()))):
            return Verdict(skipped="it returns no tensor")
        return self.replayer.run(_InEager(self.replayer.subject.packed, results, tolerance))


def _fingerprint(tensor: torch.Tensor) -> str:
    """As text, so that a NaN equals itself."""
    if type(tensor) not in (torch.Tensor, torch.nn.Parameter) or tensor.is_quantized or tensor.is_meta:
        return ""
    values = tensor.detach().float() if tensor.element_size() == 1 else tensor.detach()
    return repr(values.sum().item())


def _observed(returned: Any, stores: dict[str, Any]) -> Results:
    found = {Key("output", name): one for name, one in values_in(returned, "the output")}
    for name, store in stores.items():
        found[Key("variable", f"the length of {name}")] = len(store)
        found |= {
            Key("variable", at): one for at, one in itertools.islice(values_in(store, name), _MAX_STORED)
        }
    # A float from `item()` has been rounded as a tensor is.
    return {
        key: torch.tensor(one, dtype=torch.float32, device="cpu") if type(one) is float else snapshot(one)
        for key, one in found.items()
    }


def _generators() -> object:
    numpy = sys.modules.get("numpy")
    return chance.torchs_state(), random.getstate(), numpy and pickle.dumps(numpy.random.get_state())


@dataclasses.dataclass
class _InEager(ReplayJob[Verdict]):
    packed: Packed
    results: Results  # the kernel's
    tolerance: Tolerance

    def replay(self) -> Verdict:
        keep_out_of_caches()
        Wrappers()  # compiled functions within it run in eager too
        try:
            comparison = self._comparison(0)
        except Uncarried:
            raise
        except (Exception, SystemExit) as error:
            if refused := effects.refused(error):
                raise refused from None
            return Verdict(skipped=f"in a worker it fails in eager ({Symptom.of(error).text})")
        if refused := effects.refused(None):  # the code may have caught it
            raise refused
        is_random, difference = self._is_random, self._difference(comparison)
        if is_random:
            return Verdict(skipped="it draws random numbers")
        if difference is None:
            return Verdict()
        again = self._run()
        if not all(is_same(one, again.get(key)) for key, one in comparison.eager.items()):
            return Verdict(skipped="two runs in eager differ from each other")
        is_rounding = comparison.is_rounding(self._held_against(comparison))
        return Verdict(difference, is_rounding=is_rounding, missed_hooks=self._missed_hooks())

    def _missed_hooks(self) -> int:
        """Hooks of one function are added together, as a rule, and are taken off together here."""
        registered, _ = self.packed.load().value.beside
        groups = itertools.groupby(registered, lambda hook: hook.definition)
        numbers = list(itertools.accumulate(len(list(group)) for _, group in groups))
        for number in dict.fromkeys([*numbers[:1], 1, *numbers][:_MAX_HOOK_RUNS] if numbers else ()):
            try:
                if self._difference(self._comparison(number)) is None:
                    return number
            except Exception:  # the model needs that hook
                return 0
        return 0

    def _held_against(self, comparison: Comparison) -> Results:
        got = in_pieces(self.results)
        return {key: got.get(key) for key in comparison.eager}

    def _difference(self, comparison: Comparison) -> Symptom | None:
        return comparison.first_difference(self._held_against(comparison))

    def _comparison(self, without: int) -> Comparison:
        return comparison_with(self._run(without), self.tolerance, lambda wide: self._run(without, wide))

    def _run(self, without: int = 0, wide: bool = False) -> Results:
        """`without` is how many of the latest hooks to take off."""
        effects.start_over()
        loaded = self.packed.load()
        calls: Calls = loaded.value
        registered, stores = calls.beside
        for tensor in loaded.tensors if wide else ():
            tensor.data = arithmetic.widened(tensor.data)
        for hook in registered[:without]:
            del hook.table[hook.number]
        args, kwargs = with_history(calls.arguments[0])
        before = _generators()
        with modes_restored():
            returned = calls.target(*args, **kwargs)
        self._is_random = _generators() != before
        return in_pieces(_observed(returned, stores))
