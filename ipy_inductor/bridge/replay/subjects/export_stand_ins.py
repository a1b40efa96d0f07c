"""What export and AOTInductor give in an eager run: objects that can be used as theirs are, and call the model."""

from __future__ import annotations

import copy
import itertools
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import torch

Call = Callable[..., Any]


def copy_of(model: torch.nn.Module, sharing: Iterable[torch.Tensor] = ()) -> torch.nn.Module:
    """A later `model.train()` does not reach an exported program, and new weights do not reach a file."""
    try:
        return copy.deepcopy(model, {id(one): one for one in sharing})
    except Exception:  # it holds a lock, say
        return model


def with_same_tensors(model: torch.nn.Module) -> torch.nn.Module:
    return copy_of(model, itertools.chain(model.parameters(), model.buffers()))


class _Absent:
    """A graph, or a part of one. It can be printed and walked, and has nothing in it."""

    def __getattr__(self, name: str) -> _Absent:
        if name.startswith("_"):
            raise AttributeError(name)
        return self

    def __call__(self, *args: Any, **kwargs: Any) -> _Absent:
        return self

    def __getitem__(self, key: Any) -> _Absent:
        return self

    def __iter__(self) -> Iterator[Any]:
        return iter(())

    def __len__(self) -> int:
        return 0


class EagerModule(torch.nn.Module):
    """For `program.module()`. It has no public field, which would be looked for in the real one and compared."""

    training = False
    graph = code = print_readable = _Absent()

    def __init__(self, model: torch.nn.Module) -> None:
        super().__init__()
        del self.training
        self._model = model

    def forward(self, *args: Any, **kwargs: Any) -> Any:
        return self._model(*args, **kwargs)


class EagerProgram(_Absent):
    def __init__(self, model: torch.nn.Module, examples: Any, observe: Callable[[Any], None]) -> None:
        self._model, self._examples, self._observe = model, examples, observe

    @property
    def example_inputs(self) -> Any:
        return self._examples

    @property
    def state_dict(self) -> dict[str, Any]:
        return dict(self._model.state_dict(keep_vars=True))

    def module(self, *args: Any, **kwargs: Any) -> torch.nn.Module:
        # Of a class of its own, as each of fx's modules is.
        module: EagerModule = type("GraphModule", (EagerModule,), {})(self._model)
        self._observe(module)
        return module

    def run_decompositions(self, *args: Any, **kwargs: Any) -> EagerProgram:
        return self


class EagerPackage(_Absent):
    def __init__(self, call: Call) -> None:
        self._call = call

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        return self._call(*args, **kwargs)
