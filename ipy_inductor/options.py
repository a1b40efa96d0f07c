"""Every option of a capture, declared once. Flags, `%config`, `capture()` and the rerun derive from this."""

from __future__ import annotations

import dataclasses
import math
import shlex
from collections.abc import Mapping
from typing import Any, NamedTuple, TypeVar

Value = TypeVar("Value")


class Option(NamedTuple):
    kind: type
    help: str
    choices: tuple[str, ...] = ()
    metavar: str | None = None
    has_flag: bool = True  # otherwise it is only a setting


def _option(default: Value, option: Option) -> Value:
    return dataclasses.field(default=default, metadata={"option": option})


@dataclasses.dataclass(frozen=True)
class Options:
    isolation: str = _option(
        "auto",
        Option(
            str,
            "auto: compile in the kernel, with a reason, what cannot go to a worker; require: raise instead; "
            "off: never use a worker, so that a debugger sees the compiler's locals",
            ("auto", "require", "off"),
        ),
    )
    timeout: float | None = _option(None, Option(float, "stop a stage that takes longer", metavar="SECONDS"))
    trial: str = _option(
        "first",
        Option(str, "which calls of a compiled graph run in a worker first", ("first", "always", "off")),
    )
    logs: str | None = _option(None, Option(str, "TORCH_LOGS syntax, into the report", metavar="SPEC"))
    fresh: bool = _option(False, Option(bool, "compile again, past all caches"))
    check: bool = _option(False, Option(bool, "compare each graph with eager"))
    check_every: int | None = _option(
        None, Option(int, "--check every Nth call too, and find the first NaN or infinity", metavar="N")
    )
    rtol: float | None = _option(None, Option(float, "relative tolerance for --check"))
    atol: float | None = _option(None, Option(float, "absolute tolerance for --check"))
    allow_effects: bool = _option(
        False, Option(bool, "let replays write files, use the network and start processes")
    )
    max_trial_bytes: int = _option(
        1 << 30, Option(int, "a graph with larger inputs runs without a trial", has_flag=False)
    )
    trial_custom_ops: bool = _option(
        False, Option(bool, "let trials run custom operators, which then run twice", has_flag=False)
    )

    def __post_init__(self) -> None:
        for name, option in OPTIONS.items():
            value = getattr(self, name)
            if option.choices and value not in option.choices:
                raise ValueError(f"{name} must be one of {', '.join(option.choices)}, not {value!r}")
            is_number = option.kind in (int, float) and value is not None
            if is_number and not (isinstance(value, (int, float)) and 0 <= value < math.inf):
                raise ValueError(f"{name} must be a finite number that is not negative, not {value!r}")
        if self.timeout == 0:
            raise ValueError("timeout must be more than 0 seconds")
        if self.check_every is not None and (type(self.check_every) is not int or not self.check_every):
            raise ValueError(f"check_every must be a whole number above 0, not {self.check_every!r}")
        if self.checks and self.isolation == "off":
            raise ValueError("check needs a worker, so it cannot be combined with isolation off")

    @property
    def checks(self) -> bool:
        return self.check or self.check_every is not None

    @property
    def has_trials(self) -> bool:
        """A check runs the code in the kernel, so it needs the trial before it."""
        return self.isolation != "off" and (self.trial != "off" or self.checks)

    def given(self, **values: Any) -> Options:
        """With these values. To turn `check` off also undoes a default for `check_every`."""
        if values.get("check") is False:
            values.setdefault("check_every", None)
        return dataclasses.replace(self, **values)


OPTIONS: dict[str, Option] = {field.name: field.metadata["option"] for field in dataclasses.fields(Options)}


def flag_of(name: str) -> str:
    return f"--{name.replace('_', '-')}"


def as_flags(values: Mapping[str, str | float | None]) -> str:
    """The text that gives these options. Those that have no flag, or no value, are left out."""
    words = []
    for name, option in OPTIONS.items():
        value = values.get(name)
        if value is None or not option.has_flag:
            continue
        if option.kind is bool:
            words.append(flag_of(name if value else f"no_{name}"))
        else:
            words += [flag_of(name), str(value).removesuffix(".0") if option.kind is float else str(value)]
    return shlex.join(words)
