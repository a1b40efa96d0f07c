"""Read and rewrite the text inside JSON-ready data."""

from __future__ import annotations

import math
import re
from collections.abc import Callable, Iterator
from typing import Any, TypeVar, cast

T = TypeVar("T")

_SURROGATE = re.compile("[\ud800-\udfff]")


def map_strings(data: T, change: Callable[[str], str]) -> T:
    """Copy `data` with `change` applied to every string, keys included."""

    def visit(value: Any) -> Any:
        if isinstance(value, str):
            return change(value)
        if isinstance(value, dict):
            return {visit(key): visit(item) for key, item in value.items()}
        if isinstance(value, (list, tuple)):
            return [visit(item) for item in value]
        if isinstance(value, float) and not math.isfinite(value):
            return str(value)  # an option such as `--timeout inf`, which JSON has no number for
        return value

    return cast(T, visit(data))


def strings_in(data: Any) -> Iterator[str]:
    """Every string among the values of `data`."""
    pending = [data]
    while pending:
        value = pending.pop()
        if isinstance(value, str):
            yield value
        elif isinstance(value, (dict, list, tuple)):
            pending.extend(value.values() if isinstance(value, dict) else value)


def encodable(text: str) -> str:
    """Replace lone surrogates, which undecodable file names and output leave behind, and UTF-8 refuses."""
    return text if text.isascii() else _SURROGATE.sub("\ufffd", text)
