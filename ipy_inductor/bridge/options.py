"""What a capture was asked to do."""

from __future__ import annotations

import dataclasses
import math

ISOLATIONS = ("auto", "require", "off")
TRIALS = ("first", "always", "off")


@dataclasses.dataclass(frozen=True)
class Options:
    isolation: str = "auto"
    timeout: float | None = None
    trial: str = "first"
    logs: str | None = None
    fresh: bool = False
    check: bool = False
    rtol: float | None = None
    atol: float | None = None
    max_trial_bytes: int = 1 << 30

    def __post_init__(self) -> None:
        for name, choices in (("isolation", ISOLATIONS), ("trial", TRIALS)):
            if getattr(self, name) not in choices:
                raise ValueError(f"{name} must be one of {', '.join(choices)}, not {getattr(self, name)!r}")
        for name in ("timeout", "rtol", "atol", "max_trial_bytes"):
            value = getattr(self, name)
            if value is not None and not (isinstance(value, (int, float)) and 0 <= value < math.inf):
                raise ValueError(f"{name} must be a finite number that is not negative, not {value!r}")
        if self.timeout == 0:
            raise ValueError("timeout must be more than 0 seconds")
        if self.check and self.isolation == "off":
            raise ValueError("check needs a worker, so it cannot be combined with isolation off")
