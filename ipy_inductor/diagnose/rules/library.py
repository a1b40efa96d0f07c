"""Advice for a line that the user cannot rewrite, because it is a library's."""

from __future__ import annotations

import dataclasses
import re

from ipy_inductor.diagnose import switches
from ipy_inductor.diagnose.evidence import Evidence, Place

from .rule import Cause, at

_PACKAGE = re.compile(r"-packages[\\/](\w+)")


def for_the_user(cause: Cause, evidence: Evidence) -> Cause:
    """Takes the place of advice to rewrite the line, if that is in a library."""
    line = evidence.unknown_from or (evidence.stack[-1] if evidence.stack else None)
    if evidence.stage != "trace" or line is None:
        return cause
    if not switches.is_library(line):
        return dataclasses.replace(cause, also=[*cause.also, at(line)]) if evidence.unknown_from else cause
    package = _package(line)
    switch = switches.behind(line, [*filter(None, [evidence.users_call]), *evidence.stack])
    if switch is None:
        hint = (
            f"The line is in {package}, not in your code. Look for an option of the library's that avoids it, or "
            "compile the modules around it, or keep its function out of Dynamo with `torch.compiler.disable`."
        )
        if evidence.is_export:
            hint = f"The line is in {package}, not in your code. Look for an option of the library's that avoids it."
        return dataclasses.replace(cause, hints=[hint], also=[*cause.also, at(line)])
    names = {**cause.names, "switch": switch.name}
    if switch.value is None:
        reason, action = f"`{switch.name}` is not passed", f"Pass `{switch.name}` in your call"
    else:
        names["switch_value"] = switch.value
        reason, action = (
            f"`{switch.name}={switch.value}`",
            f"Give `{switch.name}` another value, but only if your model works with that",
        )
    return dataclasses.replace(
        cause,
        hints=[f"{action}: {package} runs the line that cannot be traced when `{switch.condition}`."],
        origins=[at(switch.place), at(line), *cause.origins],
        detail=f"reached because {reason}" if switch.value is None else f"reached because of {reason}",
        names=names,
    )


def _package(line: Place) -> str:
    installed = _PACKAGE.search(line[0])
    return f"`{installed[1]}`" if installed else "a library"
