"""Which of the internals that we rely on this torch has."""

from __future__ import annotations

import re

from ipy_inductor.bridge import patch_points

SUPPORTED = "2.11 to 2.16"


def is_supported(version: str) -> bool:
    match = re.match(r"2\.(\d+)", version)
    return match is not None and 11 <= int(match[1]) <= 16


def missing() -> list[str]:
    """Imports Dynamo and Inductor."""
    lost = {point.feature: f"no {point}" for point in patch_points.all_points() if not point.probe()}
    try:
        from ipy_inductor.bridge.isolation import compile  # noqa: F401
    except Exception as error:
        lost["Isolation"] = str(error)
    return [f"{feature} is off ({why})" for feature, why in lost.items()]
