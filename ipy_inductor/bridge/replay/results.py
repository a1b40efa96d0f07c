"""What a run leaves behind to be compared, each value under a key."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterator, Mapping
from typing import Any, Literal, NamedTuple

import torch

_PLAIN = (bool, int, float, str, type(None))
_DEPTH = 6
# Comparing takes several float64 copies, so a large tensor is compared in pieces.
_PIECE = 1 << 22


class Key(NamedTuple):
    # "state" is what was there before the run and may have been written to; a "number" is a variable of Python's.
    kind: Literal["output", "state", "variable", "number", "gradient"]
    name: str  # as a message has it: "output 0", "the gradient of x"


Results = Mapping[Key, Any]


def gradient_of(name: str) -> Key:
    return Key("gradient", f"the gradient of {name}")


def values_in(
    value: Any, name: str, depth: int = _DEPTH, opens: Callable[[Any], bool] = lambda one: not callable(one)
) -> Iterator[tuple[str, Any]]:
    """Tensors and plain values in containers, and tensors in the fields of the objects that it `opens`."""
    if torch.is_tensor(value) or type(value) in _PLAIN:
        yield name, value
    elif (tensor := from_numpy(value)) is not None:
        yield name, tensor
    elif depth and isinstance(value, (Mapping, list, tuple)):
        for key, item in value.items() if isinstance(value, Mapping) else enumerate(value):
            yield from values_in(item, f"{name}[{key!r}]", depth - 1, opens)
    elif depth and opens(value):
        for key, item in getattr(value, "__dict__", {}).items():
            found = values_in(item, f"{name}.{key}", depth - 1, opens)
            yield from (pair for pair in found if torch.is_tensor(pair[1]))


def containers_in(value: Any, name: str, depth: int = _DEPTH) -> Iterator[tuple[str, str]]:
    """Each with its kind. Those of a subclass count as Python's own."""
    for kind in (Mapping, list, tuple) if depth else ():
        if isinstance(value, kind):
            yield name, kind.__name__.lower()
            for key, item in value.items() if isinstance(value, Mapping) else enumerate(value):
                yield from containers_in(item, f"{name}[{key!r}]", depth - 1)


def from_numpy(value: Any) -> torch.Tensor | None:
    is_array = type(value).__module__ == "numpy" and not isinstance(value, type) and hasattr(value, "dtype")
    if is_array and value.dtype.kind in "biufc":
        with contextlib.suppress(TypeError, ValueError):  # a dtype or a byte order that torch lacks
            return torch.tensor(value.copy(), device="cpu")
    return None


def is_numpy_scalar(value: Any) -> bool:
    return any((one.__module__, one.__name__) == ("numpy", "generic") for one in type(value).__mro__)


def snapshot(value: Any) -> Any:
    """Later code may write to a result, and a CUDA graph's next replay does."""
    if not torch.is_tensor(value):
        return value
    with torch.utils._python_dispatch._disable_current_modes():
        return value.detach().clone()


def in_pieces(results: Results) -> dict[Key, Any]:
    pieces: dict[Key, Any] = {}
    for key, value in results.items():
        if torch.is_tensor(value) and value.is_nested:
            value = torch.cat([one.reshape(-1) for one in value.detach().unbind()])
        if not torch.is_tensor(value) or value.layout != torch.strided or value.numel() <= _PIECE:
            pieces[key] = value
            continue
        pieces[Key(key.kind, f"the shape of {key.name}")] = list(value.shape)
        for number, piece in enumerate(value.detach().reshape(-1).split(_PIECE)):
            pieces[Key(key.kind, f"{key.name} (from element {number * _PIECE:,})")] = piece
    return pieces


def is_same(before: Any, after: Any) -> bool:
    """To the bit, so that a NaN equals itself."""
    if not (torch.is_tensor(before) and torch.is_tensor(after)):
        return type(before) is type(after) and bool(before == after)
    with torch.utils._python_dispatch._disable_current_modes(), contextlib.suppress(RuntimeError):
        return before.dtype == after.dtype and bool(torch.equal(_bits(before), _bits(after)))
    return False


def _bits(tensor: torch.Tensor) -> torch.Tensor:
    integers = {1: torch.int8, 2: torch.int16, 4: torch.int32, 8: torch.int64}
    is_float = tensor.is_floating_point()
    return tensor.detach().resolve_neg().view(integers[tensor.element_size()]) if is_float else tensor
