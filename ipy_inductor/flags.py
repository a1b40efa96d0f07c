"""The options as flags, for the magics, the command and pytest alike."""

from __future__ import annotations

import argparse
from collections.abc import Callable, Iterable, Mapping
from typing import Any

from .options import OPTIONS, Options, flag_of

AddFlag = Callable[..., object]  # as `ArgumentParser.add_argument`


def add_flags(add_flag: AddFlag, names: Iterable[str], prefix: str = "", *, negatable: bool = True) -> None:
    """A flag that is not given parses as None."""
    for name in names:
        option, flag = OPTIONS[name], flag_of(prefix + name)
        if option.kind is bool:
            action = argparse.BooleanOptionalAction if negatable else "store_true"
            add_flag(flag, action=action, default=None, help=option.help)
        else:
            metavar = None if option.choices else option.metavar or name.upper()
            add_flag(
                flag, type=option.kind, choices=option.choices or None, metavar=metavar, help=option.help
            )


def with_flags(defaults: Options, parsed: Mapping[str, Any]) -> Options:
    """The text of a ValueError starts with a flag, less its first dashes."""
    given = {name: value for name, value in parsed.items() if value is not None}
    try:
        options = defaults.given(**given)
    except ValueError as error:
        name, _, rest = str(error).partition(" ")
        raise ValueError(f"{name.replace('_', '-')} {rest}") from None
    if not options.checks and given.keys() & {"rtol", "atol"}:
        raise ValueError("rtol and --atol need --check")
    return options
