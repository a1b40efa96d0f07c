"""The flags that the command and the plugin share. Pytest loads this in every run, so it imports little."""

from __future__ import annotations

import dataclasses
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

from ipy_inductor.flags import AddFlag, add_flags, with_flags
from ipy_inductor.options import OPTIONS, Options, flag_of

if TYPE_CHECKING:
    from ipy_inductor.report.record import Goal

    from .own_fix import OwnFix

PYTESTS_PREFIX = "inductor_"

_REMEDIES = {
    "fix": "search for a workaround; this runs your code again, with its writes diverted",
    "minimize": "shrink a failure to a standalone script, and print it",
    "with_data": "write your tensors' values into that script",
}


@dataclasses.dataclass(frozen=True)
class Wanted:
    options: Options
    fix: bool
    minimize: bool
    with_data: bool
    budget: float | None
    own_fix: OwnFix | None
    # Only the command has these, since pytest shows nothing for a test that passes.
    profile: bool = False
    tune: bool = False
    goal: Goal | None = None
    lossy: bool = False

    @property
    def searches(self) -> bool:
        return self.restarts or self.minimize

    @property
    def restarts(self) -> bool:
        """Whether a search is to start the program again."""
        return self.fix or self.own_fix is not None or self.profile or self.tune


def add_all(add_flag: AddFlag, prefix: str = "") -> None:
    """Settings get a flag too, since there is no `%config`."""
    add_flags(add_flag, OPTIONS, prefix, negatable=False)
    for name, words in _REMEDIES.items():
        add_flag(flag_of(prefix + name), action="store_true", help=words)
    add_flag(
        flag_of(f"{prefix}try"),
        metavar="FILE",
        help="prove a fix of your own: Python to run first, or a unified diff",
    )
    add_flag(
        flag_of(f"{prefix}budget"), type=float, metavar="SECONDS", help="stop each search after this long"
    )


def read(values: Mapping[str, Any], prefix: str = "") -> Wanted:
    """From what argparse has parsed. The text of a ValueError starts with a flag's name, less its dashes."""
    from ipy_inductor.remedy.search import check_budget

    options = with_flags(Options(), {name: values[prefix + name] for name in OPTIONS})
    asked = {name: values[prefix + name] for name in (*_REMEDIES, "budget")}
    wanted = Wanted(options, own_fix=_own_fix(values[f"{prefix}try"]), **asked)
    if wanted.fix and wanted.own_fix:
        raise ValueError("try and --fix exclude each other")
    check_budget(wanted.budget)
    if wanted.with_data and not wanted.minimize:
        raise ValueError("with-data needs --minimize")
    return wanted


def _own_fix(name: str | None) -> OwnFix | None:
    from .own_fix import OwnFix

    try:
        return None if name is None else OwnFix.read(name)
    except ValueError as error:
        raise ValueError(f"try cannot use {name}: {error}") from None


def names(prefix: str) -> list[str]:
    """Under which argparse keeps the values."""
    return [prefix + name for name in (*OPTIONS, *_REMEDIES, "try", "budget")]


def given(values: Mapping[str, Any], prefix: str) -> str | None:
    """One of these flags that was given, if any."""
    found = (name for name in names(prefix) if values[name] is not None and values[name] is not False)
    return next(map(flag_of, found), None)
