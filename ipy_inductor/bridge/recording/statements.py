"""The statements of a cell or a script, which a replay runs one at a time."""

from __future__ import annotations

import ast
from collections.abc import Callable
from typing import NamedTuple


class Statement(NamedTuple):
    """One of the outermost."""

    path: str
    node: ast.stmt
    run: Callable[[], None]  # again, on the variables as they are then
