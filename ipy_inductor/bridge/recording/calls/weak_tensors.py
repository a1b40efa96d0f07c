"""Hold weakly the user's tensors that a graph has as attributes, as that of an optimizer's step has."""

from __future__ import annotations

import weakref
from collections.abc import Iterator, Mapping

import torch

from ipy_inductor.bridge.carry import Uncarried


def loosen(module: torch.nn.Module) -> bool:
    """Whether it has any such tensor."""
    tables = {name: vars(module)[name] for name in ("_parameters", "_buffers")}
    found = {
        name: _Table(table)
        for name, table in tables.items()
        if type(table) is dict and any(map(_is_users, table.values()))
    }
    vars(module).update(found)
    return bool(found)


def _is_users(tensor: torch.Tensor | None) -> bool:
    """Dynamo marks an optimizer's state so. Any other buffer may be a constant that only the graph has."""
    return isinstance(tensor, torch.nn.Parameter) or hasattr(tensor, "_dynamo_static_input_type")


class _Table(Mapping[str, torch.Tensor | None]):
    """Its copies are plain dicts."""

    def __init__(self, tensors: Mapping[str, torch.Tensor | None]) -> None:
        self._entries = {name: weakref.ref(one) if _is_users(one) else one for name, one in tensors.items()}

    def __getitem__(self, name: str) -> torch.Tensor | None:
        entry = self._entries[name]
        if not isinstance(entry, weakref.ref):
            return entry
        if (tensor := entry()) is None:
            raise Uncarried("the tensors that its graph works on have been deleted")
        return tensor

    def __iter__(self) -> Iterator[str]:
        return iter(self._entries)

    def __len__(self) -> int:
        return len(self._entries)

    def __reduce__(self) -> tuple[type, tuple[object]]:
        return dict, (dict(self),)
