"""One run of a call, a cell or a script, eager or compiled, and what it leaves to be compared."""

from __future__ import annotations

import abc
import collections
import contextlib
import time
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import torch
from torch._dynamo.eval_frame import OptimizedModule

from ipy_inductor.bridge.recording.calls.kept_call import Arguments
from ipy_inductor.bridge.recording.statements import Statement
from ipy_inductor.bridge.replay import arithmetic, chance
from ipy_inductor.bridge.replay.outcome import Called
from ipy_inductor.bridge.replay.paths import reachable
from ipy_inductor.bridge.replay.results import (
    Key,
    Results,
    containers_in,
    from_numpy,
    gradient_of,
    is_numpy_scalar,
    snapshot,
    values_in,
)
from ipy_inductor.bridge.replay.variant import FEW_CALLS

from .subject import Run, modes_restored, requires_grad
from .whole import Whole
from .wrappers import Wrapper

_MAX_KEPT_BYTES = 512 << 20  # of the outputs of one run's calls; the first call's are always kept


class Enough(BaseException):
    """Ends a loop that has shown what is asked. No `except Exception` of the user's stops it."""


class WholeRun(Run):
    """`tensors` are all that were there before, in the same order for each run."""

    def __init__(self, subject: Whole, tensors: list[torch.Tensor], *, compiled: bool, wide: bool) -> None:
        super().__init__()
        self._subject, self.tensors, self._compiled, self._wide = subject, tensors, compiled, wide
        if wide:
            arithmetic.widen_in_place(tensors)
        self._versions = [_version(tensor) for tensor in tensors]
        self._numbers: collections.Counter[int] = collections.Counter()  # of calls, in the present statement
        self._kept_bytes = 0
        self._last: Wrapper | None = None
        self._first_called: float | None = None
        self._is_in_call = False
        self.cuts_loops = True
        self.on_statement: Callable[[Statement | None], None] = lambda statement: None
        self.before_call: Callable[[Wrapper, Arguments], None] = lambda wrapper, given: None

    @abc.abstractmethod
    def execute(self) -> None:
        """Run the user's code."""

    @abc.abstractmethod
    def variables(self) -> Mapping[str, Any]:
        """The names from which its tensors and its wrappers are reached."""

    def forward(self) -> None:
        subject = self._subject
        subject.wrappers.on_call, subject.wrappers.compiles = self._call, self._compiled
        is_steady = subject.variant.randomness == "steady" and not self._compiled
        names = self._names_of_tensors()
        try:
            with contextlib.ExitStack() as stack:
                stack.enter_context(modes_restored())
                stack.enter_context(chance.NoDropout() if is_steady else contextlib.nullcontext())
                stack.enter_context(subject.compiling() if self._compiled else contextlib.nullcontext())
                exported = stack.enter_context(subject.exports.running())
                self.execute()
        finally:
            if self._compiled:
                self._note_wrappers()
        if self._first_called and not (self._compiled or subject.outcome.loop_seconds):
            subject.outcome.loop_seconds = time.monotonic() - self._first_called
        if subject.variant.compiler == "inductor":
            self._note_state(names)
            if self._compiled:
                subject.other_sizes.after_compiled(self, exported)
            else:
                subject.other_sizes.after_eager(self, exported, wide=self._wide)

    @contextlib.contextmanager
    def statement(self, statement: Statement | None = None) -> Iterator[None]:
        """A loop in the block may be cut short."""
        self.on_statement(statement)
        self._numbers.clear()
        self._subject.last_compile = 0
        subject = self._subject
        before = subject.work.done
        try:
            with (
                subject.work if subject.variant.measures_work and self._compiled else contextlib.nullcontext()
            ):
                yield
        except Enough:
            self.was_cut = True
        if self._numbers:
            subject.outcome.work += subject.work.done - before

    def results_for(self, expected: Results) -> Results:
        """What is missing is None. Python's numbers include times, so they count only where no call's output does."""
        has_outputs = any(key.kind == "output" for key in expected)
        found = {}
        for key, want in expected.items():
            if key.kind == "gradient" and key not in self.results and torch.is_tensor(want):
                found[key] = torch.zeros_like(want)
            elif not (key.kind == "number" and has_outputs):
                found[key] = self.results.get(key)
        return found

    def release(self) -> None:
        super().release()
        self._last = None

    def _call(self, wrapper: Wrapper, given: Arguments) -> Any:
        if wrapper.role == "exporting":
            return wrapper.compiled()
        subject, outcome, is_exported = self._subject, self._subject.outcome, wrapper.role == "exported"
        self.before_call(wrapper, given)
        wrapper.was_called = True
        self._numbers[wrapper.identity] = subject.call_number = self._numbers[wrapper.identity] + 1
        if self.cuts_loops and self._has_had_enough():
            raise Enough
        if subject.call_number == 1 and subject.variant.compiler == "inductor" and not is_exported:
            self._watch_gradients(wrapper, given)
        if self._compiled and not is_exported and (wrapper is not self._last or subject.call_number == 1):
            outcome.called = self._described(wrapper)
        self._last = self._last if is_exported else wrapper
        self._first_called = self._first_called or time.monotonic()
        self.calls.append(wrapper.name)
        before = chance.torchs_state()
        dropout = None if self._compiled else subject.dropout
        was_in_call, self._is_in_call = self._is_in_call, True
        try:
            with dropout.around_call() if dropout else contextlib.nullcontext():
                result = (wrapper.compiled if self._compiled else wrapper.eager)(*given.args, **given.kwargs)
        finally:
            self._is_in_call = was_in_call
        self.is_random |= chance.torchs_state() != before
        if self._compiled:
            outcome.graphs_after.append(outcome.graphs)
        self._note_outputs(result)
        if is_exported:  # one that was saved has weights of its own, and a package has no backward
            self.outputs = []
        return result

    def _has_had_enough(self) -> bool:
        subject, variant = self._subject, self._subject.variant
        if variant.reference:
            return subject.call_number > variant.calls
        is_quiet = time.monotonic() - subject.compiled_at > variant.quiet_seconds
        return is_quiet and subject.call_number > max(
            variant.calls, 2 * subject.last_compile + FEW_CALLS // 2
        )

    def _note_outputs(self, result: Any) -> None:
        found = dict(values_in(result, "the output"))
        self.outputs = [one for one in found.values() if requires_grad(one)]
        if self._subject.variant.compiler == "inductor" and self._kept_bytes <= _MAX_KEPT_BYTES:
            which = f" of call {len(self.calls)}" if len(self.calls) > 1 else ""
            self.results |= {Key("output", f"{name}{which}"): snapshot(one) for name, one in found.items()}
            if self._subject.variant.compares_containers:
                kinds = containers_in(result, "the output")
                self.results |= {Key("output", f"the type of {name}{which}"): kind for name, kind in kinds}
            self._kept_bytes += sum(_size(one) for one in found.values() if torch.is_tensor(one))
            self.counts["output"] += sum(one is not None for one in found.values())

    def _watch_gradients(self, wrapper: Wrapper, given: Arguments) -> None:
        """An optimizer's step would hide a wrong gradient, and then clear it."""
        arguments = {f"argument {key}": one for key, one in (*enumerate(given.args), *given.kwargs.items())}
        roots = {**self.variables(), wrapper.name: wrapper.target, **arguments}
        named = [(one.name, one.value) for one in reachable(roots)]
        named += [(_nameless(position, one), one) for position, one in enumerate(self.tensors)]
        known = set(map(id, self.leaves.values()))
        for name, leaf in named:
            if requires_grad(leaf) and leaf.is_leaf and id(leaf) not in known and name not in self.leaves:
                known.add(id(leaf))
                self.leaves[name] = leaf
                leaf.register_hook(torch.compiler.disable(lambda one, name=name: self._seen(name, one)))

    def _seen(self, name: str, gradient: torch.Tensor | None) -> None:
        if (
            self._is_in_call and _is_for_autograd_grad()
        ):  # a value like any other, of which a graph tells no hook
            return
        self.outputs = []  # the code has run its own backward
        if gradient is not None and gradient_of(name) not in self.results:
            self.results[gradient_of(name)] = snapshot(gradient)
            self.counts["gradient"] += 1

    def _names_of_tensors(self) -> list[str]:
        names: dict[int, str] = {}
        for one in reachable(self.variables()):
            names.setdefault(id(one.value), one.name)
        return [names.get(id(one)) or _nameless(position, one) for position, one in enumerate(self.tensors)]

    def _note_state(self, names: list[str]) -> None:
        afterwards = "after the call" if self._subject.replayed == "call" else "at the end"
        for name, tensor, version in zip(names, self.tensors, self._versions, strict=True):
            self.results[Key("state", f"{name}, {afterwards},")] = tensor.detach()
            self.counts["changed tensor"] += _version(tensor) != version
        known = set(map(id, self.tensors))
        for one in reachable(self.variables()):
            if is_numpy_scalar(one.value) and issubclass(type(one.holder), torch.nn.Module):
                one = one._replace(value=one.value.item())  # as a workaround may have made it
            name, value = f"{one.name}, {afterwards},", one.value
            if issubclass(type(value), torch.Tensor) or (value := from_numpy(value)) is not None:
                if id(value) not in known and not value.is_meta:
                    self.results[Key("variable", name)] = self._to_compare(value)
                    self.counts["variable"] += 1
            elif type(one.value) in (bool, int) and issubclass(type(one.holder), torch.nn.Module):
                if type(one.holder) is not OptimizedModule:
                    self.results[Key("variable", name)] = one.value
            elif type(one.value) is float and (one.holder is None or type(one.holder) in (list, tuple)):
                self.results[Key("number", name)] = torch.tensor(one.value, dtype=torch.float32, device="cpu")

    def _to_compare(self, variable: torch.Tensor) -> torch.Tensor:
        return variable.detach()

    def _described(self, wrapper: Wrapper) -> Called:
        return Called(
            wrapper.name, wrapper.fullgraph, wrapper.made_at, wrapper.keywords, self._subject.site()
        )

    def _note_wrappers(self) -> None:
        subject, outcome = self._subject, self._subject.outcome
        outcome.was_cut, outcome.last_call = self.was_cut, subject.call_number
        unused = [
            one
            for one in subject.wrappers.made
            if not one.was_called and isinstance(one.target, torch.nn.Module)
        ]
        outcome.never_called = list(map(self._described, unused))
        for wrapper, called in (
            (self._last, outcome.called),
            *zip(unused, outcome.never_called, strict=True),
        ):
            if wrapper and called:
                called.expression, called.made_by = expression_of(wrapper, self.variables())


def expression_of(wrapper: Wrapper, variables: Mapping[str, Any]) -> tuple[str | None, Any]:
    for one in reachable(variables):
        if type(one.value) is OptimizedModule and vars(one.value).get("forward") is wrapper.observed:
            return one.expression, "module"
        if one.value is wrapper.observed:
            in_place = one.expression.removesuffix("._compiled_call_impl")
            return in_place, "function" if in_place == one.expression else "method"
    return None, "module" if isinstance(wrapper.target, torch.nn.Module) else "function"


def _is_for_autograd_grad() -> bool:
    """In a leaf's hook. The engine refuses this question under `autograd.grad`, and answers it under `backward`."""
    try:
        torch._C._will_engine_execute_node(torch._C._current_autograd_node())
    except RuntimeError:
        return True
    return False


def _nameless(position: int, tensor: torch.Tensor) -> str:
    return f"a tensor of {tensor.ndim} dimensions (number {position})"


def _version(tensor: torch.Tensor) -> int:
    return 0 if tensor.is_inference() else int(tensor._version)


def _size(tensor: torch.Tensor) -> int:
    """As if it were float32, so that a run in float64 keeps as many."""
    return 4 * int(tensor.numel())
