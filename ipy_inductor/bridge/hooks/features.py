"""Which of the internals that we rely on this torch has."""

from __future__ import annotations

import importlib
import re

from ipy_inductor.bridge import hooks
from ipy_inductor.bridge.recording import line_map

from . import calls, fresh

SUPPORTED = "2.11 to 2.16"


def is_supported(version: str) -> bool:
    match = re.match(r"2\.(\d+)", version)
    return match is not None and 11 <= int(match[1]) <= 16


def missing() -> list[str]:
    """Imports Dynamo and Inductor."""
    lost = {}
    for group in (hooks.PATCHES, calls.EVERY_CALL, fresh.PATCHES, line_map.PATCHES):
        for patch in group.patches:
            try:
                importlib.import_module(patch.module)
                patch.resolve()
            except (ImportError, AttributeError, KeyError):
                lost[patch.feature] = f"no {patch.module}.{patch.name}"
    try:
        importlib.import_module("ipy_inductor.bridge.isolation.compile")
    except Exception as error:
        lost["Isolation"] = str(error)
    return [f"{feature} is off ({why})" for feature, why in lost.items()]
