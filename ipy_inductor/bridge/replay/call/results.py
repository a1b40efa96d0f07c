"""Make loaded calls, forward and backward, and name all that can be compared afterwards."""

from __future__ import annotations

import itertools
import random
import sys
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import torch
from torch.utils._pytree import tree_map_only

from ipy_inductor.bridge.recording.calls.kept_call import COMPUTED, Arguments, Target
from ipy_inductor.bridge.replay import graph_call, inputs
from ipy_inductor.bridge.replay.compare import Results
from ipy_inductor.bridge.replay.packing import LoadedCalls

_PLAIN = (bool, int, float, str, type(None))
_DEPTH = 6
# Comparing takes several float64 copies, so a large tensor is compared in pieces.
_PIECE = 1 << 22


class Run:
    """One run of the calls, which uses them up. Each `results` are added as soon as they exist."""

    def __init__(self, loaded: LoadedCalls) -> None:
        self._loaded = loaded
        self._names = _names_of_tensors(loaded)
        self._versions = [tensor._version for tensor in loaded.tensors]
        self._outputs: list[torch.Tensor] = []  # the last call's, that require grad
        self.outputs: dict[str, Any] = {}
        self.state: dict[str, Any] = {}  # arguments, parameters, buffers and attributes, afterwards
        self.gradients: dict[str, Any] = {}
        self.changed = 0  # how many tensors it wrote to
        self.is_random = False

    @property
    def results(self) -> Results:
        return dict(_in_pieces({**self.outputs, **self.state, **self.gradients}))

    def forward(
        self, function: Target, count: int, seed: int = 0, after_each: Callable[[], None] = lambda: None
    ) -> None:
        """At least `count` calls; the kept ones are repeated if there are fewer."""
        calls = self._loaded.arguments
        total = max(count, len(calls))
        _seed(seed)
        before = random_states()
        for number, arguments in enumerate(itertools.islice(itertools.cycle(calls), total), 1):
            args, kwargs = _with_history(arguments)
            with graph_call.modes_restored():
                found = dict(_leaves(function(*args, **kwargs), "the output"))
            self.outputs |= {
                f"{name}{f' of call {number}' * (total > 1)}": one for name, one in found.items()
            }
            self._outputs = [one for one in found.values() if torch.is_tensor(one) and one.requires_grad]
            after_each()
        self.is_random = random_states() != before
        self._note_state()

    @property
    def has_backward(self) -> bool:
        return bool(self._outputs and self._leaves())

    def backward(self, *, retain_graph: bool = False) -> None:
        leaves = self._leaves()
        tangents = [graph_call.tangent(*pair) for pair in enumerate(self._outputs)]
        with torch._C._DisableAutocast():
            # Not `autograd.grad`, which reentrant checkpoints refuse.
            torch.autograd.backward(self._outputs, tangents, retain_graph=retain_graph)
        for name, leaf in leaves.items():
            # Compiled code gives zeros where eager gives None.
            self.gradients[f"the gradient of {name}"] = (
                torch.zeros_like(leaf) if leaf.grad is None else leaf.grad
            )

    def _leaves(self) -> dict[str, torch.Tensor]:
        pairs = zip(self._names, self._loaded.tensors, strict=True)
        return {name: tensor for name, tensor in pairs if tensor.requires_grad and tensor.is_leaf}

    def _note_state(self) -> None:
        for name, tensor, version in zip(self._names, self._loaded.tensors, self._versions, strict=True):
            self.state[f"{name}, after the call,"] = tensor.detach()
            self.changed += tensor._version != version
            if tensor.requires_grad and tensor.is_leaf:
                self.state[f"the gradient of {name}, after the call,"], tensor.grad = tensor.grad, None
        known = set(map(id, self._loaded.tensors))
        for path, module in _modules_of(self._loaded):
            for name, value in (*vars(module).items(), *module._buffers.items()):
                is_new_tensor = torch.is_tensor(value) and id(value) not in known
                if not name.startswith("_") and (is_new_tensor or type(value) in (bool, int)):
                    self.state[f"the attribute {path}{name}"] = value


def random_states() -> list[Any]:
    numpy = sys.modules.get("numpy")
    _, key, position, *_ = numpy.random.get_state() if numpy else (None, b"", 0)
    return [*graph_call.random_state(), bytes(key), position, random.getstate()]


def _seed(seed: int) -> None:
    torch.manual_seed(seed)
    random.seed(seed)
    if numpy := sys.modules.get("numpy"):
        numpy.random.seed(seed)


def _with_history(arguments: Arguments) -> Arguments:
    made: dict[int, torch.Tensor] = {}

    def restored(tensor: torch.Tensor) -> torch.Tensor:
        if COMPUTED in vars(tensor) and id(tensor) not in made:
            (made[id(tensor)],) = inputs.with_history([tensor], [0])
            vars(made[id(tensor)]).update(vars(tensor))
        return made.get(id(tensor), tensor)

    mapped: Arguments = tree_map_only(torch.Tensor, restored, arguments)
    return mapped if made else arguments  # mapping makes new containers, and the call may write to the old


def _modules_of(loaded: LoadedCalls) -> Iterator[tuple[str, torch.nn.Module]]:
    """Each with its path, which ends in a dot."""
    roots = {"": getattr(loaded.target, "__self__", loaded.target)}
    roots |= {f"argument {position}": value for position, value in enumerate(loaded.arguments[-1].args)}
    roots |= getattr(loaded.target, "__globals__", {})
    for prefix, root in roots.items():
        if isinstance(root, torch.nn.Module):
            for path, module in root.named_modules(prefix=prefix):
                yield f"{path}." if path else "", module


def _names_of_tensors(loaded: LoadedCalls) -> list[str]:
    names: dict[int, str] = {}
    for path, module in _modules_of(loaded):
        for name, tensor in (*module._parameters.items(), *module._buffers.items()):
            names.setdefault(id(tensor), path + name)
    args, kwargs = loaded.arguments[-1]
    for key, value in (*enumerate(args), *kwargs.items()):
        for name, leaf in _leaves(value, f"argument {key}"):
            names.setdefault(id(leaf), name)
    return [
        names.get(id(tensor), f"a tensor of shape {list(tensor.shape)} (number {position})")
        for position, tensor in enumerate(loaded.tensors)
    ]


def _leaves(value: Any, name: str, depth: int = _DEPTH) -> Iterator[tuple[str, Any]]:
    """Tensors and plain values, in containers and in the fields of other objects."""
    if torch.is_tensor(value) or type(value) in _PLAIN:
        yield name, value
    elif type(value).__module__ == "numpy" and getattr(value, "dtype", None) and value.dtype.kind in "biufc":
        yield name, torch.tensor(value.copy())
    elif depth and isinstance(value, (Mapping, list, tuple)):
        for key, item in value.items() if isinstance(value, Mapping) else enumerate(value):
            yield from _leaves(item, f"{name}[{key!r}]", depth - 1)
    elif depth and not callable(value):
        for key, item in getattr(value, "__dict__", {}).items():
            found = _leaves(item, f"{name}.{key}", depth - 1)
            yield from (pair for pair in found if torch.is_tensor(pair[1]))


def _in_pieces(results: Results) -> Iterator[tuple[str, Any]]:
    for name, value in results.items():
        if not torch.is_tensor(value) or value.layout != torch.strided or value.numel() <= _PIECE:
            yield name, value
            continue
        yield f"the shape of {name}", list(value.shape)
        for number, piece in enumerate(value.detach().reshape(-1).split(_PIECE)):
            yield f"{name} (from element {number * _PIECE:,})", piece
